# Reproduce the paper and evaluate its claims. Run with `snakemake --cores all`.

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(workflow.current_basedir, "workflow")))

from hermix.pipeline.resources import request_memory, request_runtime
from hermix.pipeline.workflow_config import WorkflowConfig

workflow_config = WorkflowConfig(workflow, config)


rule all:
    input:
        "results/report.html",
        "results/claims.csv",
        lambda _: expand("results/mixtures/{name}{type}", name=mixture_files, type=[".nc", ".csv"]),


rule paper:
    input:
        "results/paper.html",
        "results/claims.csv",


rule extended:
    input:
        "results/extended.html",
        rules.all.input,


rule speed:
    input:
        "results/speed.md",
        "results/figures/speed.png",


include: "workflow/rules/common.smk"
include: "workflow/rules/entropy.smk"
include: "workflow/rules/radar.smk"
include: "workflow/rules/robustness.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/on_request.smk"
include: "workflow/rules/ensemble.smk"
include: "workflow/rules/problems.smk"


# Each rule declares its `settings`. This adds its log, its conda environment, and the check that
# reruns a job whose settings, code, library versions or user's files have changed.
workflow_config.configure_rules()
