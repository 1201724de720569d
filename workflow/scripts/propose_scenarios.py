from _job import Job

from hermix.settings.ensemble import Ensemble
from hermix.studies.ensemble.population import merge_generations
from hermix.studies.ensemble.prior import SCENARIO_SPACE
from hermix.studies.ensemble.proposal import propose_candidates

job = Job(snakemake)
population = merge_generations(job.iterate_inputs("population"))
generation, settings = int(snakemake.wildcards.generation), Ensemble(**job.settings["ensemble"])
job.write_outputs(
    propose_candidates(SCENARIO_SPACE, population, generation, job.settings["seed"], settings)
)
