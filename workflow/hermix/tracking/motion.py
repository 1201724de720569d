"""Matrices of planar motion, for states (x, y, vx, vy)."""

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array


def build_transition_matrix(turn_rate: ArrayLike, duration: float) -> Array:
    """Build the transition matrix of a coordinated turn.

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
