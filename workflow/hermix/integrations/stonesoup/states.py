"""Conversion and prediction of Stone Soup's Gaussian states, mixtures and particles."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from stonesoup.predictor import Predictor
from stonesoup.types.array import StateVectors
from stonesoup.types.mixture import GaussianMixture
from stonesoup.types.numeric import Probability
from stonesoup.types.state import (
    ASDGaussianState,
    BernoulliParticleState,
    GaussianState,
    InformationState,
    ParticleState,
    State,
    StateMutableSequence,
    WeightedGaussianState,
)

import hermix
from hermix._typing import Array

_GAUSSIAN_TYPES = GaussianState, InformationState, ASDGaussianState
_PARTICLE_COUNT = 512  # Among which a measurement's likelihood is compared.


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
    components, weights = list_components(state)
    if isinstance(components[0], ParticleState):
        raise ValueError(
            "state must be Gaussian, not particles. After resampling, their kernel density "
            "estimate is hermix.GaussianMixture.from_samples(state.state_vector.T, bandwidth)."
        )
    return _build_mixture(components, weights)


class PredictedTrack(NamedTuple):
    """A track at the time of the measurement."""

    belief: hermix.GaussianMixture | ParticleState  # Particles are resampled to equal weights.
    weights: Array  # (K,) of the components. Particles count as one component.
    samples: Array  # (K, N, n), with which each component's detection probability is estimated.
    existence: float  # The probability that the target exists, or the expected number of targets.
    metadata: Mapping[Any, Any]


def list_tracks(tracks: Any) -> list[Any]:
    """Return the targets: `tracks` is a collection, a GM-PHD intensity, or one state or track."""
    is_single = isinstance(tracks, (State, StateMutableSequence))  # A mixture is a State too.
    return [tracks] if is_single and not isinstance(tracks, GaussianMixture) else list(tracks)


def list_components(state: Any) -> tuple[Sequence[Any], Sequence[float]]:
    """Return the Gaussian or particle states that make up `state`, and their relative weights."""
    if isinstance(state, (StateMutableSequence, GaussianMixture)) and len(state) == 0:
        raise ValueError(f"state must not be an empty {type(state).__name__}")
    if isinstance(state, StateMutableSequence):
        return list_components(state.state)
    if isinstance(state, GaussianMixture):
        # A Probability stores its logarithm, and so may be too small for a float.
        weights = [Probability(component.weight) for component in state.components]
        max_weight = max(weights) if max(weights) > 0 else 1
        return state.components, [float(weight / max_weight) for weight in weights]
    if not isinstance(state, (*_GAUSSIAN_TYPES, ParticleState)):
        raise ValueError(
            "state must be a Stone Soup Gaussian state, mixture or particle state, or a track of "
            f"them, not {type(state).__name__}"
        )
    return [state], [1.0]


def predict_components(predictor: Predictor | None, track: Any, timestamp: datetime) -> list[Any]:
    """Predict each component of the track's latest state, so that a mixture remains one."""
    components, _ = list_components(track)
    if predictor is None:
        return list(components)
    return [predictor.predict(component, timestamp=timestamp) for component in components]


def predict_track(
    predictor: Predictor | None, track: Any, timestamp: datetime, sample_count: int
) -> PredictedTrack:
    """Predict `track` to `timestamp`, and draw `sample_count` samples of each component."""
    state = track.state if isinstance(track, StateMutableSequence) and len(track) else track
    predictions = predict_components(predictor, state, timestamp)
    existence = float(state.weight) if isinstance(state, WeightedGaussianState) else 1.0
    if isinstance(predictions[0], BernoulliParticleState):
        existence = float(predictions[0].existence_probability)
    elif isinstance(predictions[0], ParticleState) and predictions[0].log_weight is not None:
        existence = np.exp(predictions[0].log_weight).sum()  # 1, except in a PHD filter.
    # Without a predictor the states are the caller's, who may modify them, so nothing is cached.
    sample = _sample_belief.__wrapped__ if predictor is None else _sample_belief
    belief = sample(tuple(predictions), tuple(list_components(state)[1]), sample_count)
    return PredictedTrack(*belief, existence, getattr(track, "metadata", {}))


@lru_cache  # Stone Soup's managers call a reward once per action, and its predictors cache results.
def _sample_belief(
    components: tuple[Any, ...], weights: tuple[float, ...], sample_count: int
) -> tuple[hermix.GaussianMixture | ParticleState, Array, Array]:
    if isinstance(components[0], ParticleState):
        vectors = StateVectors(_resample_particles(components[0], _PARTICLE_COUNT).T)
        particles = ParticleState(vectors, log_weight=np.zeros(_PARTICLE_COUNT))
        return particles, np.ones(1), _resample_particles(components[0], sample_count)[None]
    belief = _build_mixture(components, weights)
    nodes = _get_sobol_nodes(sample_count, belief.dimension)
    return belief, belief.weights, belief.means[:, None] + nodes @ belief.cholesky.mT


def _resample_particles(state: ParticleState, count: int) -> Array:
    """Return `count` state vectors (count, n) by systematic resampling with a fixed offset."""
    log_weights = np.zeros(len(state)) if state.log_weight is None else state.log_weight
    indices = np.searchsorted(softmax(log_weights).cumsum(), (np.arange(count) + 0.5) / count)
    return np.asarray(state.state_vector[:, indices], dtype=float).T


def _build_mixture(components: Sequence[Any], weights: Sequence[float]) -> hermix.GaussianMixture:
    means = [np.asarray(component.mean, dtype=float).ravel() for component in components]
    covariances = [np.asarray(component.covar, dtype=float) for component in components]
    return hermix.GaussianMixture(weights, means, covariances)


@cache
def _get_sobol_nodes(sample_count: int, dimension: int) -> Array:
    return hermix.SobolRule(sample_count).nodes_and_weights(dimension)[0]
