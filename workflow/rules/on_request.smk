# Studies outside the default target.


rule actions:
    output:
        "results/actions.nc",
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(30),
    params:
        settings=workflow_config.select_settings("seed", "actions"),
    script:
        "../scripts/run_action_study.py"


rule calibrate:
    output:
        "results/calibration.yaml",
    threads: 2
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(60),
    params:
        settings=radar_plan.get_scenario_settings("paper")
        | workflow_config.select_settings("calibration"),
    script:
        "../scripts/calibrate_scenario.py"


rule measure_speed:
    output:
        "results/speed.nc",
        "results/speed.md",
    localrule: True
    threads: os.cpu_count()  # Snakemake caps it at --cores, so no other job runs concurrently.
    params:
        settings=workflow_config.select_settings("seed", "speed"),
    script:
        "../scripts/measure_speed.py"
