"""A truth model that replays recorded trajectories."""

from dataclasses import dataclass

import numpy as np

from hermix._typing import Array
from hermix.tracking.protocols import TruthModel


@dataclass(frozen=True)
class RecordedTruth(TruthModel):
    """Recorded trajectories, of which each trial draws one uniformly.

    Parameters
    ----------
    trajectories : ndarray, shape (recordings, revisits + 1, targets, n)

    Examples
    --------
    >>> RecordedTruth(np.zeros((7, 11, 1, 4))).sample_states(np.random.default_rng(0)).shape
    (11, 4)
    """

    trajectories: Array

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw one recording. The axis of targets is dropped if it has length 1."""
        states = self.trajectories[rng.integers(len(self.trajectories))]
        return states[:, 0] if states.shape[1] == 1 else states
