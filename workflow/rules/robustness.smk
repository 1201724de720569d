# Results that span scenarios.


rule gather_sweep:
    input:
        points=lambda wildcards: list_interval_files(radar_plan.list_sweep_points(wildcards.sweep)),
    output:
        "results/sweeps/{sweep}.nc",
    localrule: True
    params:
        settings=lambda wildcards: radar_plan.get_sweep_settings(wildcards.sweep),
    script:
        "../scripts/gather_sweep.py"


rule build_robustness_map:
    input:
        scenarios=lambda wildcards: [
            f"results/radar/{scenario}.nc"
            for scenario in radar_plan.list_scenarios(wildcards.page)
        ],
    output:
        "results/robustness/{page}.nc",
    localrule: True
    params:
        settings=lambda wildcards: radar_plan.get_interval_settings("paper")
        | {"scenarios": radar_plan.list_scenarios(wildcards.page)},
    script:
        "../scripts/build_robustness_map.py"
