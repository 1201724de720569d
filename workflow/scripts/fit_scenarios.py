from _job import Job

from hermix.settings.radar import Scenario
from hermix.studies.ensemble.fitting import TaylorFit

job = Job(snakemake)
settings, wildcards = job.settings, snakemake.wildcards
fit = TaylorFit(
    Scenario(**settings["scenario"]),
    settings["seed"],
    settings["clusters"],
    settings["ensemble"]["tolerance"],
)
candidate_slice = slice(int(wildcards.part) - 1, None, int(wildcards.part_count))
job.write_outputs(
    fit.simulate_candidates(job.read_input("candidates").isel(candidate=candidate_slice))
)
