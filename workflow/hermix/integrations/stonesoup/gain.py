"""The expected entropy reduction of one track, for a batch of actions of several sensors."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag
from stonesoup.types.state import ParticleState

import hermix
from hermix._typing import Array
from hermix.integrations.stonesoup.observations import Measurement, Observation
from hermix.integrations.stonesoup.states import PredictedTrack

type Outcome = tuple[list[Measurement], Array]
"""The measurements that are made together, and their probability (A or 1, K) per component."""


def compute_gain(track: PredictedTrack, observations: Sequence[Observation], tol: float) -> Array:
    """Return the expected entropy reduction for each action, shape (A,) or (1,).

    An outcome is the set of sensors that detect the target. It reweights the components, and
    those sensors then make one joint measurement, so that redundant sensors count once.
    """
    outcomes, gains = _list_outcomes(track, observations), np.zeros(1)
    if len(track.weights) > 1:
        return track.existence * _compute_mixture_gain(track.belief, outcomes, tol)
    is_particles = isinstance(track.belief, ParticleState)
    compute = _compute_particle_gain if is_particles else _compute_kalman_gain
    for measurements, probabilities in outcomes:
        if measurements:
            gains = gains + probabilities[:, 0] * compute(measurements)
    return track.existence * gains


def _list_outcomes(track: PredictedTrack, observations: Sequence[Observation]) -> list[Outcome]:
    outcomes: list[Outcome] = [([], np.ones((1, *track.samples.shape[:2]), dtype=bool))]
    for measurement, is_detected in observations:
        if is_detected.any():
            outcomes = [
                (measurements + added, joint_mask)
                for measurements, mask in outcomes
                for added, added_mask in (([], ~is_detected), ([measurement], is_detected))
                if (joint_mask := mask & added_mask).any()
            ]
    return [
        (measurements, mask.sum(axis=-1, dtype=np.int32) / mask.shape[-1])
        for measurements, mask in outcomes
    ]


def _compute_kalman_gain(measurements: Sequence[Measurement]) -> Array:
    information = np.eye(measurements[0].information.shape[-1])
    for measurement in measurements:
        information = information + measurement.information
    return np.asarray(np.linalg.slogdet(information).logabsdet / 2)


def _compute_particle_gain(measurements: Sequence[Measurement]) -> Array:
    """Return the mean KL divergence of the updated weights from equal weights."""
    logs = np.sum(
        [item.simulate_log_likelihoods(seed) for seed, item in enumerate(measurements)], 0
    )
    logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -100)  # Also removes -inf.
    totals = (likelihoods := np.exp(logs)).sum(axis=1)
    divergences = np.vecdot(likelihoods, logs) / totals - np.log(totals / logs.shape[1])
    return np.array([divergences.mean()])


def _compute_mixture_gain(
    belief: hermix.GaussianMixture, outcomes: Sequence[Outcome], tol: float
) -> Array:
    gains = np.zeros(max(len(probabilities) for _, probabilities in outcomes))
    if is_reweighted := len(outcomes) > 1:
        tol /= 3  # The prior, the reweighted belief and the measurement.
        gains += hermix.entropy(belief, tol=tol).value
    for measurements, probabilities in outcomes:
        joint_weights = np.broadcast_to(probabilities, (len(gains), belief.n_components))
        joint_weights = joint_weights * belief.weights
        outcome_probabilities = joint_weights.sum(axis=1)
        is_possible = outcome_probabilities > 0
        conditional, indices, gain = belief, np.zeros(1, dtype=int), np.zeros(1)
        if is_reweighted:  # Many actions give equal weights, and share one computation.
            weights = joint_weights[is_possible] / outcome_probabilities[is_possible, None]
            weights, indices = np.unique(weights, axis=0, return_inverse=True)
            conditional = hermix.GaussianMixture(weights, belief.means, belief.covariances)
            gain = -hermix.entropy(conditional, tol=tol).value
        if measurements:
            gain = (
                gain
                + hermix.estimate_information_gain(
                    conditional,
                    np.concatenate([item.jacobians for item in measurements], axis=1),
                    block_diag(*(item.noise for item in measurements)),
                    tol=tol,
                    predicted=np.concatenate([item.predicted for item in measurements], axis=1),
                ).value
            )
        gains[is_possible] += outcome_probabilities[is_possible] * gain[indices]
    return gains
