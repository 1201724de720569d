"""Imported first by every script, to configure the process before any numerical library loads."""

import gc
import os
import sys
from pathlib import Path

# dask uses the job's threads, and a threaded BLAS could change the order of summation.
os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", HDF5_USE_FILE_LOCKING="FALSE")
# This directory holds `benchmarks` and, in a checkout, `hermix`.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
gc.disable()  # Collection during imports takes a fifth of a short job. Job enables it again.

from hermix.pipeline.job import Job as Job
