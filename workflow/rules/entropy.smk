# The entropy studies: the paper's two benchmarks, convergence, and the user's mixtures.


rule parzen:
    output:
        "results/parzen.nc",
    priority: 2  # Compile the estimators' kernels early, while a trial job compiles the radar's.
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(5),
    params:
        settings=workflow_config.select_settings("seed", "parzen"),
    script:
        "../scripts/run_parzen_sweep.py"


rule planar:
    output:
        "results/planar.nc",
    priority: 1
    resources:
        mem_mb=request_memory(800),
        runtime=request_runtime(5),
    params:
        settings=workflow_config.select_settings("planar"),
    script:
        "../scripts/run_planar_sweep.py"


rule convergence:
    output:
        "results/convergence.nc",
    threads: 2
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(10),
    params:
        settings=workflow_config.select_settings("seed", "convergence"),
    script:
        "../scripts/run_convergence_study.py"


rule mixture:
    output:
        "results/mixtures/{mixture}.nc",
        "results/mixtures/{mixture}.csv",
        "results/mixtures/previews/{mixture}.nc",
    wildcard_constraints:
        mixture="[^/]+",
    threads: 2
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(10),
    params:
        settings=lambda wildcards: {
            "seed": workflow_config.settings.seed,
            "tol": workflow_config.settings.mixtures.tol,
            "mixture": mixture_files[wildcards.mixture],
        },
    script:
        "../scripts/run_mixture_study.py"
