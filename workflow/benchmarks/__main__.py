"""Run the benchmark without Snakemake: `PYTHONPATH=workflow python -m benchmarks [NAME ...]`."""

import argparse
import logging
import os
import sys

os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # Before NumPy is imported.

from benchmarks.suite import run_benchmarks
from benchmarks.tables import format_markdown

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help="benchmarks, modules of rows/, or all")
parser.add_argument("--effort", type=float, default=1.0, help="factor on sizes and durations")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
logging.basicConfig(format="%(asctime)s %(message)s")
logging.getLogger("hermix").setLevel(logging.INFO)
study = run_benchmarks(arguments.seed, arguments.effort, arguments.names)
print(format_markdown(study))
sys.exit(bool(study.failed_benchmarks))
