"""Random generators that depend only on the root seed, the study and the trial cluster."""

import zlib

import numpy as np


def create_rng(seed: int, study: str, *indices: int) -> np.random.Generator:
    """Return the generator of `study`, or of the part of it that `indices` identify.

    The string `study` is part of the seed, so changing it changes every result of that study.
    """
    spawn_key = zlib.crc32(study.encode()), *indices
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
