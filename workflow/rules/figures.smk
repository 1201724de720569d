# Figures. Each is plotted from its rule's named inputs.


rule plot_entropy:
    input:
        parzen="results/parzen.nc",
        planar="results/planar.nc",
    output:
        declare_figures("parzen_sweep", "planar_sweep", "planar_bounds", "planar_mixtures"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_example:
    input:
        example="results/example.nc",
    output:
        declare_figures("surfaces", "track"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_claims:
    input:
        claims="results/claims.nc",
    output:
        declare_figures("forest"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_scenario:
    input:
        intervals="results/intervals/{scenario}.nc",
    output:
        declare_figures("detection", "differences", subject="{scenario}"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_sweep:
    input:
        sweep="results/sweeps/{sweep}.nc",
    output:
        declare_figures("sweep", subject="{sweep}"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_robustness:
    input:
        robustness="results/robustness/{page}.nc",
    output:
        declare_figures("robustness", subject="{page}"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_convergence:
    input:
        convergence="results/convergence.nc",
    output:
        declare_figures("convergence", "diagnostic"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_mixture:
    input:
        mixture="results/mixtures/previews/{mixture}.nc",
    output:
        declare_figures("mixture", subject="{mixture}"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_actions:
    input:
        actions="results/actions.nc",
    output:
        declare_figures("actions"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"


rule plot_speed:
    input:
        speed="results/speed.nc",
    output:
        declare_figures("speed"),
    localrule: True
    params:
        settings=workflow_config.select_settings("figures"),
    script:
        "../scripts/plot_figures.py"
