from _job import Job

from hermix.settings.radar import Scenario
from hermix.studies.radar.replications import run_replication

job = Job(snakemake)
scenario, replication = Scenario(**job.settings["scenario"]), int(snakemake.wildcards.replication)
job.write_outputs(
    run_replication(scenario, job.settings["seed"], job.settings["clusters"], replication)
)
