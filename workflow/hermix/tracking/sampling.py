"""Samples of a batch of beliefs, and of their future states.

All tracks share their random numbers, so a track's samples do not depend on the batch.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.optimisation.optimiser import generate_samples
lazy from hermix.tracking.protocols import Tracker

_POINT_VARIANCE = 1e-6  # Of a sample that `Tracker.predict` propagates, relative to the belief's.


class Samples(NamedTuple):
    """Equally weighted states of each track, and the component that each belongs to."""

    states: Array  # (tracks, samples, n)
    component_indices: Array  # (tracks, samples)


def sample_belief(belief: GaussianMixture, sample_count: int, rng: np.random.Generator) -> Samples:
    """Draw antithetic pairs of low-discrepancy points, stratified over the components."""
    pair_count, dimension = sample_count // 2, belief.dimension
    if pair_count >= 2 * dimension:
        normals = ndtri((generate_samples(pair_count, dimension) + rng.random(dimension)) % 1)
    else:
        normals = rng.standard_normal((pair_count, dimension))
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    normals = (
        np.sqrt(max(pair_count, dimension)) * left @ right
    )  # Their covariance is the identity.
    uniforms = (np.arange(pair_count) + rng.random()) / pair_count
    indices = _select_components(belief.weights[:, None], uniforms)
    means, offsets = _transform_normals(belief, np.arange(len(indices))[:, None], indices, normals)
    states = np.concatenate([means + offsets, means - offsets], axis=-1)
    return Samples(states.reshape(len(states), -1, dimension), indices.repeat(2, axis=1))


def sample_trajectories(
    tracker: Tracker,
    belief: GaussianMixture,
    samples: Samples,
    revisit_count: int,
    rng: np.random.Generator,
) -> Array:
    """Propagate `samples` of `belief`, giving shape (tracks, revisits, n, samples)."""
    track_count, sample_count, dimension = samples.states.shape
    trajectories = np.empty((track_count, revisit_count, dimension, sample_count))
    trajectories[:, 0] = samples.states.mT
    for index in range(1, revisit_count):
        if hasattr(tracker, "sample_motion"):
            samples = Samples(*tracker.sample_motion(*samples, rng))
        else:
            samples = _sample_prediction(tracker, belief, samples, rng)
        trajectories[:, index] = samples.states.mT
    return trajectories


def _sample_prediction(
    tracker: Tracker, belief: GaussianMixture, samples: Samples, rng: np.random.Generator
) -> Samples:
    """Draw successors from `tracker.predict` of a narrow belief about each of `samples`."""
    (states, indices), count = samples, belief.n_components
    predicted = tracker.predict(
        GaussianMixture(
            np.eye(count)[indices.ravel() % count],
            states.reshape(-1, 1, belief.dimension).repeat(count, axis=1),
            _POINT_VARIANCE * belief.covariances.repeat(states.shape[1], axis=0),
        )
    )
    rows = np.arange(indices.size).reshape(indices.shape)
    indices = _select_components(predicted.weights[rows], rng.random(states.shape[1:2]))
    means, offsets = _transform_normals(
        predicted, rows, indices, rng.standard_normal(states.shape[1:])
    )
    return Samples(means + offsets, indices)


def _select_components(weights: Array, uniforms: Array) -> Array:
    return (weights.cumsum(axis=-1)[..., :-1] <= uniforms[:, None]).sum(axis=-1)


def _transform_normals(
    belief: GaussianMixture, rows: Array, indices: Array, normals: Array
) -> tuple[Array, Array]:
    """Return the means of the indexed components, and `normals` scaled by their factors."""
    offsets = np.einsum("tsij,sj->tsi", belief.cholesky[rows, indices], normals)
    return belief.means[rows, indices], offsets
