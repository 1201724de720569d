from _job import Job

from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.studies.radar.trials import run_trials

job = Job(snakemake)
policy, wildcards = job.settings.get("policy"), snakemake.wildcards
policies = {wildcards.group: job.load_plugin(policy)} if policy else POLICIES
clusters = range(int(wildcards.first), int(wildcards.last) + 1)
job.write_outputs(
    run_trials(Scenario(**job.settings["scenario"]), policies, job.settings["seed"], clusters)
)
