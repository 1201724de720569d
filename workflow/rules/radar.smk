# The radar benchmark in any one scenario: trials, then metrics, then intervals.
# The `paper` scenario is also replicated. Its own run is the first replication.

REPLICATION_PATTERN = "results/replications/{replication}.nc"

replication_count = workflow_config.settings.radar.replications
replication_settings = radar_plan.get_scenario_settings("paper") | {
    "clusters": workflow_config.settings.radar.clusters
}
pooled_settings = radar_plan.get_interval_settings("paper") | {"replications": replication_count}


rule trials:
    output:
        TRIAL_PATTERN,
    # Compiling uses one core. In a first run, one trial job compiles the radar's kernels while
    # `parzen` and then `planar` compile the estimators'. The other jobs then find them cached.
    priority: lambda wildcards: 2 * (wildcards.scenario == "paper" and wildcards.first == "1")
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(radar_plan.estimate_trial_runtime),
    params:
        settings=lambda wildcards: radar_plan.get_trial_settings(
            wildcards.scenario, wildcards.group
        ),
    script:
        "../scripts/run_trials.py"


rule compute_metrics:
    input:
        trials=lambda wildcards: list_trial_files(wildcards.scenario, radar_plan.list_batches()),
    output:
        "results/radar/{scenario}.nc",
    localrule: True
    params:
        settings=lambda wildcards: radar_plan.get_metric_settings(wildcards.scenario),
    script:
        "../scripts/compute_metrics.py"


rule compute_intervals:
    input:
        metrics="results/radar/{scenario}.nc",
    output:
        "results/intervals/{scenario}.nc",
    localrule: True
    params:
        settings=lambda wildcards: radar_plan.get_interval_settings(wildcards.scenario),
    script:
        "../scripts/compute_intervals.py"


rule run_replication:
    output:
        REPLICATION_PATTERN,
    wildcard_constraints:
        replication="[0-9]+",
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(radar_plan.estimate_replication_runtime()),
    params:
        settings=replication_settings,
    script:
        "../scripts/run_replication.py"


rule merge_replications:
    input:
        replications=[
            "results/radar/paper.nc",
            *expand(REPLICATION_PATTERN, replication=range(2, replication_count + 1)),
        ],
    output:
        "results/pooled/metrics.nc",
        "results/pooled/intervals.nc",
        "results/pooled/coverage.nc",
    localrule: True
    params:
        settings=pooled_settings,
    script:
        "../scripts/merge_replications.py"


rule extract_example:
    input:
        trials=list_trial_files("paper", radar_plan.list_batches()[:1]),
    output:
        "results/example.nc",
    localrule: True
    params:
        settings=radar_plan.get_scenario_settings("paper")
        | {"groups": radar_plan.list_policy_groups()},
    script:
        "../scripts/extract_example.py"
