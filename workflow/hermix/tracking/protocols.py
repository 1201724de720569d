"""The four roles in a sensing problem: truth model, sensor, tracker and policy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.surrogates.polynomial import Surrogate
from hermix.tracking.measurement import MeasurementPrediction, predict_numerically
lazy from hermix.tracking.step import Step

type Policy = Callable[[Step], ArrayLike | Surrogate]
"""Returns actions u of shape (trials, a), or a surrogate whose minimum over the box is taken."""


class TruthModel(Protocol):
    """The true motion of the targets, which does not depend on the policy."""

    @abstractmethod
    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw one trial's true states: the initial state, then one for each revisit.

        The shape is (revisits + 1, n) for one target, or (revisits + 1, targets, n).
        """


class SensorModel(Protocol):
    """A controllable sensor. Subclass it to inherit the optional members.

    A *sensor state*, of shape (..., s), holds whatever the measurement depends on, such as the
    pointing direction or the platform's position. By default it is the action itself. Arguments
    have equally many leading axes, which broadcast; index them as ``states[..., 0]``. A result
    may have length 1 on any leading axis, or no leading axes if it is constant.

    Attributes
    ----------
    lower, upper : sequence of float, shape (a,)
        The box of admissible actions.
    periodic_actions : sequence of bool, shape (a,), optional
        Whether each action axis is an angle whose period is ``upper - lower``.
    measurement_periods : sequence of float, shape (m,), optional
        The period of each angular measurement coordinate, and 0 for the others.
    initial_state : sequence of float, shape (s,), optional
        The sensor state before the first revisit. By default, the centre of the box.
    false_alarm_rate : float, optional
        The mean number of false alarms for each track at each revisit.
    """

    lower: Sequence[float]
    upper: Sequence[float]
    periodic_actions: Sequence[bool] = ()
    measurement_periods: Sequence[float] = ()
    initial_state: Sequence[float] = ()
    false_alarm_rate: float = 0.0

    @abstractmethod
    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the noise-free measurements, shape (..., m), of `states`, shape (..., n)."""

    @abstractmethod
    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the covariance of the Gaussian measurement noise, shape (..., m, m)."""

    def compute_detection_probability(self, states: Array, sensor_states: Array) -> Array:
        """Return the probability of detecting each state, shape (...). The default is 1."""
        return np.ones(())

    def compute_cost(self, sensor_states: Array) -> Array:
        """Return the cost in nats, shape (...), of the sensor states after an action.

        It is added to the objective once for each trial. The default is 0.
        """
        return np.zeros(())

    def apply_action(self, u: Array, sensor_states: Array) -> Array:
        """Return the sensor states, (..., s), in which the measurement after `u` is made.

        `u` has shape (..., a), and `sensor_states` are those of the previous revisit. Planners
        call it for actions that are never taken, so it must have no side effect. The default
        is `u`.
        """
        return u

    def compute_pointing_action(self, measurements: Array, sensor_states: Array) -> Array:
        """Return the actions, (..., a), that centre the sensor on `measurements`, (..., m).

        The default is `measurements`. In `sensor_states`, the coordinates that no action affects,
        such as a clock, have the values of the coming measurement. The others have their values
        from before the action.
        """
        return measurements

    def compute_false_alarm_bounds(self, sensor_states: Array) -> tuple[Array, Array]:
        """Return the corners, each (..., m), of the box in which false alarms are uniform."""
        raise ValueError(
            f"{type(self).__name__} has false_alarm_rate={self.false_alarm_rate}, so it must "
            "define compute_false_alarm_bounds(sensor_states)"
        )

    def prepare_state(
        self, sensor_states: Array, belief: GaussianMixture, previous_belief: GaussianMixture
    ) -> Array:
        """Return the sensor states, shape (trials, s), to which this revisit's actions apply.

        Override it to make actions relative to the predicted `belief` or the `previous_belief`.
        """
        return sensor_states

    def predict_measurement(
        self, belief: GaussianMixture, sensor_states: Array
    ) -> MeasurementPrediction:
        """Linearise the sensor about each component, for sensor states (tracks, actions, s).

        The default is numerical. Override it to supply closed forms.
        """
        return predict_numerically(self, belief, sensor_states)


class Tracker(Protocol):
    """A recursive filter whose beliefs are Gaussian mixtures with batch shape (tracks,).

    Planners call its methods for outcomes that never occur, so they must have no side effect.

    A tracker may also define ``sample_motion(states, component_indices, rng)``, as the included
    trackers do. The rollout policy then calls it in place of `predict` on each sample, which is
    slower. It returns `states`, (tracks, samples, n), and the indices of their components,
    (tracks, samples), one revisit later. All tracks must share each random number.
    """

    @abstractmethod
    def initialise_belief(self, state: Array, rng: np.random.Generator) -> GaussianMixture:
        """Draw the prior, a single mixture, of a target whose true initial state is `state`."""

    @abstractmethod
    def predict(self, belief: GaussianMixture) -> GaussianMixture:
        """Propagate `belief` to the next revisit."""

    @abstractmethod
    def update(
        self,
        belief: GaussianMixture,
        measurements: Array,
        sensor: SensorModel,
        sensor_states: Array,
    ) -> GaussianMixture:
        """Condition `belief` on one revisit, made with `sensor_states` of shape (tracks, s).

        `measurements` has shape (tracks, returns, m). Unused rows are NaN and come last, so a
        track whose first row is NaN had neither a detection nor a false alarm.
        """
