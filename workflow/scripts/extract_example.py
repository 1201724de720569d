from _job import Job

from hermix.settings.radar import Scenario
from hermix.studies.radar.example import extract_example_trial

job = Job(snakemake)
scenario = Scenario(**job.settings["scenario"])
job.write_outputs(
    extract_example_trial(scenario, job.settings["seed"], job.iterate_inputs("trials"))
)
