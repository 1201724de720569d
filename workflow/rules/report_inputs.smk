# The inputs and settings of the report's pages and tables.

SHARED_TABLES = [
    "verdicts",
    "pooled_metrics",
    "track_loss_taylor",
    "track_loss_predicted",
    "coverage",
    "settings",
]
SHARED_TABLE_INPUTS = {
    "claims": "results/claims.nc",
    "pooled": "results/pooled/intervals.nc",
    "coverage": "results/pooled/coverage.nc",
}

report_settings = workflow_config.select_settings("seed", "parzen", "planar", "radar", "bootstrap")


def get_page_inputs(wildcards):
    page = wildcards.page
    scenarios = radar_plan.list_named_scenarios(page)
    inputs = SHARED_TABLE_INPUTS | {
        "tables": list_table_files(
            *SHARED_TABLES,
            *(f"metrics_{scenario}" for scenario in scenarios),
            *(f"mixture_{mixture}" for mixture in list_mixtures(page)),
        ),
        "intervals": list_interval_files(scenarios),
        "mixtures": [f"results/mixtures/previews/{name}.nc" for name in list_mixtures(page)],
    }
    names = "forest parzen_sweep planar_sweep planar_bounds planar_mixtures surfaces track".split()
    figures = [(name, "") for name in names]
    figures += [(name, scenario) for name in ("detection", "differences") for scenario in scenarios]
    figures += [("sweep", sweep) for sweep in radar_plan.list_sweeps(page)]
    figures += [("mixture", mixture) for mixture in list_mixtures(page)]
    if page != "paper":
        inputs["robustness"] = f"results/robustness/{page}.nc"
        inputs["convergence"] = "results/convergence.nc"
        figures += [("robustness", page), ("convergence", ""), ("diagnostic", "")]
    if page == "extended":
        figures += [("actions", "")]
    return inputs | {"images": [get_figure_path(*figure) for figure in figures]}


def get_page_settings(wildcards):
    page = wildcards.page
    return report_settings | {
        "page": page,
        "scenarios": radar_plan.list_named_scenarios(page),
        "sweeps": radar_plan.list_sweeps(page),
        "mixtures": list_mixtures(page),
        "captions": read_captions("*"),
    }
