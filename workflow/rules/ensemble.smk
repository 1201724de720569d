# The ensemble of scenarios that agree with the paper's values for Taylor.
# A generation is one proposal and a fan-out of simulations. Once the effective sample size is
# reached, the remaining generations are empty.

from hermix.settings.ensemble import SAMPLED_KEYS

FIT_PATTERN = "results/ensemble/generation-{generation}/fit-{part}-of-{part_count}.nc"
PREDICTION_PATTERN = "results/ensemble/predictions/{part}-of-{part_count}.nc"
ENSEMBLE_FIGURES = "ensemble_predictions", "ensemble_posteriors", "ensemble_sensitivity"
ENSEMBLE_TABLES = "predictions", "claims", "baseline", "settings", "generations"

ensemble_config = workflow_config.settings.ensemble
ensemble_parts = {"part": range(1, ensemble_config.jobs + 1), "part_count": ensemble_config.jobs}
ensemble_settings = workflow_config.select_settings("seed") | {
    "scenario": {
        key: value
        for key, value in radar_plan.get_scenario_settings("paper")["scenario"].items()
        if key not in SAMPLED_KEYS
    },
    "clusters": workflow_config.settings.radar.clusters,
    "ensemble": ensemble_config.model_dump(exclude={"generations", "jobs"}),
}


include: "ensemble_functions.smk"


wildcard_constraints:
    generation="[0-9]+",
    part="[0-9]+",
    part_count="[0-9]+",


rule ensemble:
    input:
        "results/ensemble.html",
        "results/ensemble.csv",


rule propose_scenarios:
    input:
        population=lambda wildcards: list_fit_files(int(wildcards.generation) - 1),
    output:
        "results/ensemble/generation-{generation}/candidates.nc",
    localrule: True
    params:
        settings=ensemble_settings,
    script:
        "../scripts/propose_scenarios.py"


rule fit_scenarios:
    input:
        candidates=rules.propose_scenarios.output[0],
    output:
        FIT_PATTERN,
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(estimate_ensemble_runtime(ensemble_config.candidates)),
    params:
        settings=ensemble_settings,
    script:
        "../scripts/fit_scenarios.py"


rule pool_scenarios:
    input:
        population=list_fit_files(ensemble_config.generations),
    output:
        "results/ensemble/population.nc",
    localrule: True
    params:
        settings=ensemble_settings | {"generations": ensemble_config.generations},
    script:
        "../scripts/pool_scenarios.py"


rule predict_scenarios:
    input:
        population=rules.pool_scenarios.output[0],
    output:
        PREDICTION_PATTERN,
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(
            estimate_ensemble_runtime(4 * ensemble_config.effective_sample_size)
        ),
    params:
        settings=ensemble_settings,
    script:
        "../scripts/predict_scenarios.py"


rule summarise_ensemble:
    input:
        population=rules.pool_scenarios.output[0],
        predictions=expand(PREDICTION_PATTERN, **ensemble_parts),
    output:
        "results/ensemble.nc",
        "results/ensemble.csv",
    localrule: True
    params:
        settings=ensemble_settings | workflow_config.select_settings("bootstrap"),
    script:
        "../scripts/summarise_ensemble.py"


rule plot_ensemble:
    input:
        ensemble="results/ensemble.nc",
    output:
        declare_figures(*ENSEMBLE_FIGURES),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule render_ensemble_page:
    input:
        ensemble="results/ensemble.nc",
        images=[get_figure_path(name) for name in ENSEMBLE_FIGURES],
    output:
        "results/ensemble.html",
        list_table_files(*(f"ensemble_{name}" for name in ENSEMBLE_TABLES)),
    localrule: True
    params:
        settings=ensemble_settings
        | workflow_config.select_settings("bootstrap")
        | {"captions": read_captions(*ENSEMBLE_FIGURES)},
    script:
        "../scripts/render_ensemble_page.py"
