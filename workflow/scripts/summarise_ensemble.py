from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.ensemble.summary import format_ensemble_csv, summarise_ensemble

job = Job(snakemake)
ensemble = summarise_ensemble(
    job.read_input("population"),
    job.iterate_inputs("predictions"),
    job.settings["seed"],
    Bootstrap(**job.settings["bootstrap"]),
)
job.write_outputs(ensemble, format_ensemble_csv(ensemble))
