# The input and resource functions of ensemble.smk.


def list_fit_files(generation_count):
    return expand(FIT_PATTERN, generation=range(1, generation_count + 1), **ensemble_parts)


def estimate_ensemble_runtime(scenario_count):
    """Return the minutes to request for a job's share of `scenario_count` scenarios."""
    trial_cluster_count = scenario_count * ensemble_settings["clusters"] / ensemble_config.jobs
    return 10 + int(trial_cluster_count / 20)  # One core simulates 200 clusters a minute.
