from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.claims import format_claims_csv, tabulate_claims
from hermix.studies.entropy.claims import evaluate_parzen_claims, evaluate_planar_claims
from hermix.studies.radar.claims import evaluate_counts, evaluate_replications

job = Job(snakemake)
seed, bootstrap = job.settings["seed"], Bootstrap(**job.settings["bootstrap"])
claims = tabulate_claims(
    [
        *evaluate_parzen_claims(job.read_input("parzen")),
        *evaluate_planar_claims(job.read_input("planar")),
        *evaluate_replications(job.read_input("pooled"), seed, bootstrap),
        evaluate_counts(job.read_input("first_replication")),
    ]
)
job.write_outputs(claims, format_claims_csv(claims))
