# The built-in sensing problems, and your own: trials, intervals, figures and a page.

from hermix.pipeline.problem_plan import build_problem_settings

PROBLEM_FIGURES = "problem_trial", "problem_errors"
PROBLEM_TABLES = "metrics", "differences", "tuning"

problem_settings = build_problem_settings(workflow_config)


wildcard_constraints:
    problem="[^/]+",


rule problems:
    input:
        "results/problems.html",


rule simulate_problem:
    output:
        "results/problems/trials/{problem}.nc",
    threads: 2
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(10 + workflow_config.settings.problems.trials // 2),
    params:
        settings=lambda wildcards: problem_settings[wildcards.problem],
    script:
        "../scripts/simulate_problem.py"


rule compare_policies:
    input:
        trials=rules.simulate_problem.output[0],
    output:
        "results/problems/{problem}.nc",
    localrule: True
    params:
        settings=lambda wildcards: problem_settings[wildcards.problem]
        | workflow_config.select_settings("bootstrap"),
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
        problems=[f"results/problems/{name}.nc" for name in problem_settings],
        images=[
            get_figure_path(figure, name)
            for name in problem_settings
            for figure in PROBLEM_FIGURES
        ],
    output:
        "results/problems.html",
        list_table_files(
            "problems_summary",
            *(f"problem_{name}_{table}" for name in problem_settings for table in PROBLEM_TABLES),
        ),
    localrule: True
    params:
        settings=workflow_config.select_settings("seed", "bootstrap")
        | workflow_config.settings.problems.model_dump(include={"trials", "tuning_trials"})
        | {"names": list(problem_settings), "captions": read_captions(*PROBLEM_FIGURES)},
    script:
        "../scripts/render_problem_page.py"
