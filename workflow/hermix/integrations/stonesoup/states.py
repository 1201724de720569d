"""Conversion and prediction of Stone Soup's Gaussian states and mixtures."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
from stonesoup.predictor import Predictor
from stonesoup.types.mixture import GaussianMixture
from stonesoup.types.numeric import Probability
from stonesoup.types.state import (
    ASDGaussianState,
    GaussianState,
    InformationState,
    StateMutableSequence,
)

import hermix

_GAUSSIAN_TYPES = GaussianState, InformationState, ASDGaussianState


def convert_state(state: Any) -> hermix.GaussianMixture:
    """Convert a Stone Soup Gaussian state or mixture to a hermix mixture.

    Parameters
    ----------
    state : GaussianState, GaussianMixture or Track
        Square-root, information and accumulated-state forms are accepted, as are predictions and
        updates. A track stands for its latest state. Weights are normalised, and angles become
        floats in radians.

    Returns
    -------
    hermix.GaussianMixture
        With components on the first axis, whereas Stone Soup's arrays have them on the last.

    Raises
    ------
    ValueError
        If `state` is empty or not Gaussian, or has an invalid weight or covariance.

    Examples
    --------
    >>> mixture = convert_state(GaussianState([1, 2], np.diag([4, 9])))
    >>> mixture.means, round(float(hermix.entropy(mixture).value), 3)
    (array([[1., 2.]]), 4.63)
    """
    components, weights = _list_components(state)
    return _build_mixture(components, weights)


def predict_belief(predictor: Predictor, track: Any, timestamp: datetime) -> hermix.GaussianMixture:
    """Predict each component of the track's latest state, so that a mixture remains one."""
    components, weights = _list_components(track)
    predictions = [predictor.predict(component, timestamp=timestamp) for component in components]
    return _build_cached_mixture(tuple(predictions), tuple(weights))


def _list_components(state: Any) -> tuple[Sequence[Any], Sequence[float]]:
    """Return the Gaussian components of `state`, and their relative weights."""
    if isinstance(state, (StateMutableSequence, GaussianMixture)) and len(state) == 0:
        raise ValueError(f"state must not be an empty {type(state).__name__}")
    if isinstance(state, StateMutableSequence):
        return _list_components(state.state)
    if isinstance(state, GaussianMixture):
        # A Probability stores its logarithm, and so may be too small for a float.
        weights = [Probability(component.weight) for component in state.components]
        max_weight = max(weights) if max(weights) > 0 else 1
        return state.components, [float(weight / max_weight) for weight in weights]
    if not isinstance(state, _GAUSSIAN_TYPES):
        raise ValueError(
            "state must be a Stone Soup Gaussian state or mixture, or a track of them, not "
            f"{type(state).__name__}. For particles, use hermix.GaussianMixture.from_samples."
        )
    return [state], [1.0]


def _build_mixture(components: Sequence[Any], weights: Sequence[float]) -> hermix.GaussianMixture:
    means = [np.asarray(component.mean, dtype=float).ravel() for component in components]
    covariances = [np.asarray(component.covar, dtype=float) for component in components]
    return hermix.GaussianMixture(weights, means, covariances)


# Stone Soup's managers call a reward once per action, and its predictors cache their results.
_build_cached_mixture = lru_cache(_build_mixture)
