from _job import Job

from hermix.settings.radar import Scenario
from hermix.studies.ensemble.population import select_accepted
from hermix.studies.ensemble.prediction import predict_metrics

job = Job(snakemake)
candidate_slice = slice(
    int(snakemake.wildcards.part) - 1, None, int(snakemake.wildcards.part_count)
)
accepted = select_accepted(job.read_input("population")).isel(candidate=candidate_slice)
base = Scenario(**job.settings["scenario"])
job.write_outputs(predict_metrics(accepted, base, job.settings["seed"], job.settings["clusters"]))
