# The built-in sensing problems, and your own: tuning, trials, intervals, figures and a page.

from hermix.pipeline.problem_plan import ProblemPlan, estimate_problem_runtime

PROBLEM_FIGURES = "problem_trial", "problem_errors"
PROBLEM_TABLES = "metrics", "differences", "tuning"

problem_plan = ProblemPlan(workflow_config)


wildcard_constraints:
    problem="[^/]+",


rule problems:
    input:
        "results/problems.html",


rule tune_policies:
    output:
        "results/problems/tuning/{problem}/{group}/{first}-{last}.nc",
    resources:
        mem_mb=request_memory(1500),
        runtime=request_runtime(estimate_problem_runtime),
    params:
        settings=lambda wildcards: problem_plan.get_tuning_settings(
            wildcards.problem, wildcards.group
        ),
    script:
        "../scripts/tune_policies.py"


rule simulate_problem:
    input:
        tuning=lambda wildcards: problem_plan.list_files(
            "tuning", wildcards.problem, wildcards.group
        ),
    output:
        "results/problems/trials/{problem}/{group}/{first}-{last}.nc",
    resources:
        mem_mb=request_memory(1500),
        runtime=request_runtime(estimate_problem_runtime),
    params:
        settings=lambda wildcards: problem_plan.get_trial_settings(
            wildcards.problem, wildcards.group
        ),
    script:
        "../scripts/simulate_problem.py"


rule compare_policies:
    input:
        tuning=lambda wildcards: problem_plan.list_files("tuning", wildcards.problem),
        trials=lambda wildcards: problem_plan.list_files("trials", wildcards.problem),
    output:
        "results/problems/{problem}.nc",
    localrule: True
    params:
        settings=lambda wildcards: problem_plan.get_comparison_settings(wildcards.problem),
    script:
        "../scripts/compare_policies.py"


rule plot_problem:
    input:
        problem=rules.compare_policies.output[0],
    output:
        declare_figures(*PROBLEM_FIGURES, subject="{problem}"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule render_problem_page:
    input:
        problems=[f"results/problems/{name}.nc" for name in problem_plan.names],
        images=[
            get_figure_path(figure, name)
            for name in problem_plan.names
            for figure in PROBLEM_FIGURES
        ],
    output:
        "results/problems.html",
        list_table_files(
            "problems_summary",
            *(
                f"problem_{name}_{table}"
                for name in problem_plan.names
                for table in PROBLEM_TABLES
            ),
        ),
    localrule: True
    params:
        settings=problem_plan.get_shared_settings()
        | {"names": problem_plan.names, "captions": read_captions(*PROBLEM_FIGURES)},
    script:
        "../scripts/render_problem_page.py"
