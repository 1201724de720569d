"""Truth models that replay recorded trajectories."""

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
    description : str
        A sentence on their source, for a page.

    Examples
    --------
    >>> RecordedTruth(np.zeros((7, 11, 1, 4))).sample_states(np.random.default_rng(0)).shape
    (11, 4)
    """

    trajectories: Array
    description: str = ""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw one recording. The axis of targets is dropped if it has length 1."""
        states = self.trajectories[rng.integers(len(self.trajectories))]
        return states[:, 0] if states.shape[1] == 1 else states


@dataclass(frozen=True)
class WindowedTruth(TruthModel):
    """Tracks that come and go. Each trial draws a time window, and targets present throughout it.

    Parameters
    ----------
    states : ndarray, shape (samples, n)
        Every track at every revisit of its life, one track after another.
    windows : ndarray of int, shape (windows, 2)
        The range of `first_samples` that belongs to each window.
    first_samples : ndarray of int
        For each window, the index in `states` at which each of its targets enters it.
    revisit_count, target_count : int
        The size of a trial. Every window has at least `target_count` targets.
    description : str
        A sentence on the source, for a page.

    Examples
    --------
    >>> truth = WindowedTruth(np.arange(9.0)[:, None], np.array([[0, 2]]), np.array([1, 5]), 2, 2)
    >>> truth.sample_states(np.random.default_rng(0)).squeeze().tolist()
    [[1.0, 5.0], [2.0, 6.0], [3.0, 7.0]]
    """

    states: Array
    windows: Array
    first_samples: Array
    revisit_count: int
    target_count: int
    description: str = ""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw a window and its targets uniformly. One target gets no axis of targets."""
        start, stop = self.windows[rng.integers(len(self.windows))]
        indices = np.sort(rng.choice(self.first_samples[start:stop], self.target_count, False))
        states = self.states[np.arange(self.revisit_count + 1)[:, None] + indices]
        return states[:, 0] if self.target_count == 1 else states
