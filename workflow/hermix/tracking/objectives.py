"""The objectives that a problem can give its policies. Each is in nats, and is minimised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.measures.posterior import ModelBatch, PosteriorEntropyEvaluator
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.validation import validate_coordinates
from hermix.tracking.gain import compute_information_gain
from hermix.tracking.protocols import SensorModel
from hermix.tracking.screening import ScreenedBelief

_MAX_PAIR_COUNT = 2**16  # Of components and actions in one pass, which bounds its memory.

_create_evaluator = lru_cache(maxsize=16)(PosteriorEntropyEvaluator)


@dataclass(frozen=True)
class EntropyChange:
    """The expected change in the belief's entropy: the information gain, negated.

    The detection probability varies within each component. The value is repeatable, and within 5%
    or 0.003 nats for a field of view down to a twentieth of the belief's width. The noise is taken
    at each component's mean, and false alarms are ignored. `hermix.estimate_information_gain`
    computes the same gain to a tolerance, for a linear sensor.
    """

    def evaluate_actions(
        self, sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
    ) -> Array:
        """Return shape (tracks, actions), for `sensor_states` of shape (tracks, actions, s)."""
        return self.evaluate_screened(ScreenedBelief(sensor, belief), sensor_states)

    def evaluate_screened(
        self, belief: ScreenedBelief, sensor_states: Array, best_gains: Array | None = None
    ) -> Array:
        """Do the same for a belief that is set up once; see `compute_information_gain`."""
        values = np.empty(sensor_states.shape[:2])
        block_size = max(_MAX_PAIR_COUNT // len(belief.weights), 1)
        for actions in iterate_blocks(values.shape[1], block_size):
            states = sensor_states[:, actions]
            values[:, actions] = -compute_information_gain(belief, states, best_gains)
        return values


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
