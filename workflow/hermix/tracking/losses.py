"""Objectives that are the expected loss of the posterior, such as its position error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.validation import validate_coordinates
from hermix.tracking.ensemble import Ensemble
from hermix.tracking.objectives import EntropyChange
from hermix.tracking.sampling import sample_belief
from hermix.tracking.validation import validate_result
lazy from hermix.tracking.protocols import SensorModel

_SAMPLE_COUNT = 512


def compute_rms_error(means: Array, covariances: Array) -> Array:
    """Return the root-mean-square error of the mean, which is the root of the total variance."""
    return np.sqrt(np.einsum("...ii", covariances))


@dataclass(frozen=True)
class ExpectedLoss:
    """The expected change in a loss of the belief's mean and covariance.

    The expectation is over two outcomes, a detection and a miss, from samples of the belief. After
    a detection the covariance is that of the best linear estimator's error. False alarms are
    ignored.

    Parameters
    ----------
    function : callable
        From means (..., d) and covariances (..., d, d) to losses (...). By default, the
        root-mean-square error.
    coordinates : sequence of int, optional
        The d state coordinates that `function` receives. By default, all.

    Examples
    --------
    A measurement with 100 m of noise on each axis reduces a far larger error to about 141 m.

    >>> from hermix.problems.search import SearchSensor
    >>> class WideSensor(SearchSensor):
    ...     def compute_detection_probability(self, states, sensor_states):
    ...         return 1.0
    >>> belief = GaussianMixture([[1]], [[[0, 0]]], [[[[9e6, 0], [0, 16e6]]]])
    >>> ExpectedLoss().evaluate_actions(WideSensor(), belief, np.zeros((1, 1, 2))).round()
    array([[-4859.]])
    """

    function: Callable[[Array, Array], Array] = compute_rms_error
    coordinates: Sequence[int] | None = None

    def evaluate_actions(
        self, sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
    ) -> Array:
        """Return shape (tracks, actions), for `sensor_states` of shape (tracks, actions, s)."""
        states, _ = sample_belief(belief, _SAMPLE_COUNT, np.random.default_rng(0))
        ensemble = Ensemble(states.mT[:, None].copy(), [1], self.list_coordinates(belief))
        return self.evaluate_plans(sensor, ensemble, sensor_states[:, :, None])[..., 0]

    def evaluate_plans(
        self, sensor: SensorModel, ensemble: Ensemble, sensor_states: Array
    ) -> Array:
        """Return shape (tracks, plans, checkpoints), for (tracks, plans, revisits, s)."""
        probabilities, means, covariances = ensemble.estimate_posteriors(sensor, sensor_states)
        losses = np.einsum("...o,...o", probabilities, self._call_function(means, covariances))
        return losses - self.compute_prior_losses(ensemble)[:, None, : losses.shape[-1]]

    def compute_prior_losses(self, ensemble: Ensemble) -> Array:
        """Return the losses without any measurement, shape (tracks, checkpoints)."""
        return self._call_function(ensemble.prior_means, ensemble.prior_covariances)

    def list_coordinates(self, belief: GaussianMixture) -> list[int]:
        """Return `coordinates`, validated for the dimension of `belief`."""
        coordinates = range(belief.dimension) if self.coordinates is None else self.coordinates
        return list(validate_coordinates(coordinates, belief.dimension))

    def _call_function(self, means: Array, covariances: Array) -> Array:
        name = f"the objective {getattr(self.function, '__name__', 'function')}"
        try:
            losses = self.function(means, covariances)
        except (ValueError, IndexError, TypeError) as error:
            shapes = f"means {means.shape} and covariances {covariances.shape}"
            raise ValueError(f"{name} failed on {shapes}: {error}") from error
        return validate_result(name, losses, (), means.shape[:-1])


def create_objective(objective: Any, position: Sequence[int] | None = None) -> Any:
    """Return the objective that the `objective` key of a problem selects.

    Parameters
    ----------
    objective : {"information_gain", "position_error"}, callable or objective
        A function is that of an `ExpectedLoss` on the whole state. An object or a class with the
        method `evaluate_actions` is an objective itself.
    position : sequence of int, optional
        The state coordinates of the position error. By default, all.

    Returns
    -------
    Objective

    Raises
    ------
    ValueError
        If `objective` is none of these.

    Examples
    --------
    >>> create_objective("position_error", (0, 1)).coordinates
    (0, 1)
    """
    if hasattr(objective, "evaluate_actions"):
        return objective() if isinstance(objective, type) else objective
    if callable(objective):
        return ExpectedLoss(objective)
    if objective == "information_gain":
        return EntropyChange()
    if objective == "position_error":
        return ExpectedLoss(compute_rms_error, position)
    raise ValueError(
        "objective must be information_gain, position_error, a function of means and covariances, "
        f"or an object with evaluate_actions; got {objective!r:.60}"
    )
