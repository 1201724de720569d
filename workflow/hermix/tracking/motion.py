"""Motion over one revisit: linear or nonlinear models, and the matrices of planar motion."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_finite_array
from hermix.tracking.validation import validate_result

type Transition = ArrayLike | Callable[[Array], Array]
"""A matrix of shape (n, n), or a function from states (..., n) to those one revisit later."""


class MotionModel:
    """A transition with additive Gaussian process noise.

    Attributes
    ----------
    matrix : ndarray of shape (n, n), or None if the transition is a function
    process_noise : ndarray, shape (n, n)
    """

    def __init__(self, transition: Transition, process_noise: ArrayLike) -> None:
        self._transition = transition
        self.process_noise = validate_finite_array("process_noise", process_noise)
        self.matrix = (
            None if callable(transition) else validate_finite_array("transition", transition)
        )
        shape = (self.process_noise if self.matrix is None else self.matrix).shape
        if len(shape) != 2 or shape[0] != shape[1] or self.process_noise.shape != shape:
            raise ValueError(
                f"transition and process_noise must both have shape (n, n); got "
                f"{'a function' if self.matrix is None else shape} and {self.process_noise.shape}"
            )
        # Process noise is often singular, so it has no Cholesky factor.
        eigenvalues, eigenvectors = np.linalg.eigh(self.process_noise)
        self._noise_factor = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))

    def propagate_states(self, states: Array) -> Array:
        """Return the noise-free successors of `states`, shape (..., n)."""
        if not callable(self._transition):
            return states @ np.asarray(self.matrix).T
        result = self._transition(states)
        return validate_result("transition", result, (), states.shape)

    def sample_states(self, states: Array, normals: Array) -> Array:
        """Return the successors of `states` under the noise that standard `normals` give."""
        return self.propagate_states(states) + normals @ self._noise_factor.T

    def predict_moments(self, means: Array, factors: Array) -> tuple[Array, Array]:
        """Propagate Gaussians with Cholesky `factors`, by the cubature rule of 2n points."""
        offsets = math.sqrt(means.shape[-1]) * np.concatenate([factors, -factors], axis=-1)
        states = self.propagate_states((means[..., None] + offsets).mT)
        means = states.mean(axis=-2)
        deviations = states - means[..., None, :]
        return means, deviations.mT @ deviations / states.shape[-2] + self.process_noise


def build_transition_matrix(turn_rate: ArrayLike, duration: float) -> Array:
    """Build the transition matrix of a coordinated turn, for states (x, y, vx, vy).

    Parameters
    ----------
    turn_rate : array_like, shape (...)
        In °/s, anticlockwise. A rate of 0 gives constant velocity.
    duration : float
        In s.

    Returns
    -------
    ndarray, shape (..., 4, 4)

    Examples
    --------
    >>> build_transition_matrix(0, 2.0) @ [0, 0, 3, 1]
    array([6., 2., 3., 1.])
    """
    angle = np.radians(turn_rate) * duration
    along_track = duration * np.sinc(angle / np.pi)
    cross_track = duration * np.sin(angle / 2) * np.sinc(angle / (2 * np.pi))
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros_like(angle)
    rows = [
        [zero + 1, zero, along_track, -cross_track],
        [zero, zero + 1, cross_track, along_track],
        [zero, zero, cos, -sin],
        [zero, zero, sin, cos],
    ]
    return np.ascontiguousarray(np.moveaxis(np.array(rows), (0, 1), (-2, -1)))


def build_noise_gain_matrix(duration: float) -> Array:
    """Build the matrix G that maps a constant acceleration to a change of state.

    White acceleration of standard deviation σ has process noise σ² G Gᵀ.

    Parameters
    ----------
    duration : float
        In s.

    Returns
    -------
    ndarray, shape (4, 2)

    Examples
    --------
    >>> build_noise_gain_matrix(4.0) @ [1, 0]
    array([8., 0., 4., 0.])
    """
    return np.kron([[duration**2 / 2], [duration]], np.eye(2))
