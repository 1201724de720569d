from _job import Job

from hermix.settings.ensemble import Ensemble
from hermix.studies.ensemble.population import check_sample_size, merge_generations

job = Job(snakemake)
population = merge_generations(job.iterate_inputs("population"))
settings = Ensemble(**job.settings["ensemble"], generations=job.settings["generations"])
check_sample_size(population, settings)
job.write_outputs(population)
