# The verdicts, the tables, and the pages that show them.


include: "report_inputs.smk"


rule evaluate_claims:
    input:
        parzen="results/parzen.nc",
        planar="results/planar.nc",
        pooled="results/pooled/metrics.nc",
        first_replication="results/radar/paper.nc",
    output:
        "results/claims.nc",
        report("results/claims.csv", category="Verdicts"),
    localrule: True
    params:
        settings=pooled_settings | workflow_config.select_settings("parzen", "planar"),
    script:
        "../scripts/evaluate_claims.py"


rule export_shared_tables:
    input:
        **SHARED_TABLE_INPUTS,
    output:
        list_table_files(*SHARED_TABLES),
    localrule: True
    params:
        settings=report_settings,
    script:
        "../scripts/export_shared_tables.py"


rule export_metric_table:
    input:
        intervals="results/intervals/{scenario}.nc",
    output:
        list_table_files("metrics_{scenario}"),
    localrule: True
    params:
        settings={},
    script:
        "../scripts/export_metric_table.py"


rule export_mixture_table:
    input:
        mixture="results/mixtures/previews/{mixture}.nc",
    output:
        list_table_files("mixture_{mixture}"),
    localrule: True
    params:
        settings={},
    script:
        "../scripts/export_mixture_table.py"


rule render_page:
    input:
        unpack(get_page_inputs),
    output:
        "results/{page}.html",
    localrule: True
    params:
        settings=get_page_settings,
    script:
        "../scripts/render_page.py"
