"""The objectives that a problem can give its policies. Each is in nats, and is minimised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hermix._typing import Array
from hermix.cubature.fixed.gauss_hermite import quadrature_entropy
from hermix.cubature.fixed.rules import SobolRule, TensorRule
from hermix.measures.posterior import ModelBatch, PosteriorEntropyEvaluator
from hermix.mixture.gaussian_mixture import GaussianMixture, validate_coordinates
from hermix.tracking.measurement import (
    MeasurementMoments,
    compute_measurement_moments,
    iterate_chunks,
)
from hermix.tracking.nodes import MIN_PROBABILITY
from hermix.tracking.protocols import SensorModel

# The rule for the measurement's entropy, by its dimension m.
_TENSOR_RULES = {1: TensorRule(7), 2: TensorRule(3), 3: TensorRule(3), 4: TensorRule(3)}
_SOBOL_RULE = SobolRule(128)

_create_evaluator = lru_cache(maxsize=16)(PosteriorEntropyEvaluator)


@dataclass(frozen=True)
class EntropyChange:
    """The expected change in the belief's entropy: the information gain, negated.

    The gain is the entropy of the outcome minus its entropy given the state, so its cost does not
    grow exponentially with the state dimension. The detection probability varies within each
    component, whose measurement given a detection is matched by one Gaussian. The noise is taken
    at the component's mean, and false alarms are ignored. The rules are fixed, so that the value
    is fast and repeatable; `hermix.estimate_information_gain` has error control.
    """

    def evaluate_actions(
        self, sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
    ) -> Array:
        """Return shape (tracks, actions), for `sensor_states` of shape (tracks, actions, s)."""
        values = np.empty(sensor_states.shape[:2])
        for chunk in iterate_chunks(belief, sensor_states):
            moments = compute_measurement_moments(sensor, belief, sensor_states, chunk)
            values[chunk] = -_compute_information_gain(belief.weights[chunk, None], moments)
        return values


def _compute_information_gain(weights: Array, moments: MeasurementMoments) -> Array:
    """Return I(state; detected) + P(detected) · I(state; measurement | detected)."""
    detection_weights = weights * moments.detection_probabilities
    probability = detection_weights.sum(axis=-1)
    # Single precision is 4x faster here, and its error is far below that of the nodes.
    node_entropies = _compute_binary_entropy(moments.node_probabilities.astype(np.float32))
    conditional_entropy = (weights * node_entropies.mean(axis=-1)).sum(axis=-1)
    detection_gain = _compute_binary_entropy(probability) - conditional_entropy
    dimension = moments.offsets.shape[-1]
    measurement_entropy = quadrature_entropy(
        GaussianMixture(
            detection_weights, moments.offsets, moments.covariances + moments.noise_covariances
        ),
        _TENSOR_RULES.get(dimension, _SOBOL_RULE),
        telescoped=True,
    )
    log_determinants = np.linalg.slogdet(2 * math.pi * math.e * moments.noise_covariances)[1]
    noise_entropy = (detection_weights * log_determinants).sum(axis=-1) / 2
    return detection_gain + probability * measurement_entropy - noise_entropy


def _compute_binary_entropy(probabilities: Array) -> Array:
    complements = np.abs(1 - probabilities)  # Rounding can take a sum of probabilities above 1.
    return -(
        probabilities * np.log(probabilities + MIN_PROBABILITY)
        + complements * np.log(complements + MIN_PROBABILITY)
    )


@dataclass(frozen=True)
class PosteriorEntropy:
    """The paper's objective: the fixed rule of `hermix.expected_posterior_entropy`.

    The sensor is linearised about each component, which has one detection probability. The cost
    is cubic in the number of components, and exponential in the number of `coordinates`.

    Parameters
    ----------
    coordinates : sequence of int, optional
        The state coordinates whose entropy is measured. By default, all.
    order, measurement_order : int
        Gauss–Hermite nodes per axis, for each entropy and for the average over measurements.
    telescoped : bool
        Use the telescoped estimator, which stays accurate for components of mixed scales.
    """

    coordinates: Sequence[int] | None = None
    order: int = 3
    measurement_order: int = 3
    telescoped: bool = True

    def evaluate_actions(
        self, sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
    ) -> Array:
        """Return shape (tracks, actions), for `sensor_states` of shape (tracks, actions, s)."""
        prediction = sensor.predict_measurement(belief, sensor_states)
        coordinates = range(belief.dimension) if self.coordinates is None else self.coordinates
        evaluator = _create_evaluator(
            tuple(validate_coordinates(coordinates, belief.dimension)),
            measurement_dimension=prediction.offsets.shape[-1],
            component_count=belief.n_components,
            order=self.order,
            measurement_order=self.measurement_order,
            telescoped=self.telescoped,
        )
        models = ModelBatch(
            weights=belief.weights[:, None],
            means=belief.means[:, None],
            covariances=belief.covariances[:, None],
            jacobians=prediction.jacobians,
            predicted=prediction.offsets,
            noises=prediction.noise_covariances,
        )
        return evaluator(models, prediction.detection_probabilities)
