from _job import Job

from hermix.settings.radar import Scenario
from hermix.settings.studies import Calibration
from hermix.studies.radar.calibration import calibrate_scenario

job = Job(snakemake)
scenario, search = Scenario(**job.settings["scenario"]), Calibration(**job.settings["calibration"])
job.write_outputs(calibrate_scenario(scenario, job.settings["seed"], search))
