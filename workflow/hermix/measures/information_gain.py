"""The information gain of a sensing action: the mutual information of the state and the outcome."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.planner import MAX_EVALUATIONS, validate_budget
from hermix.measures.detection import DetectionFunction, integrate_detection_gain
from hermix.measures.linear_sensor import validate_detection, validate_sensor
from hermix.measures.posterior import integrate_posterior_entropy
from hermix.mixture.gaussian_mixture import GaussianMixture


def estimate_information_gain(
    belief: GaussianMixture,
    jacobian: ArrayLike,
    noise: ArrayLike,
    detection_probability: ArrayLike | DetectionFunction = 1.0,
    tol: float = 1e-3,
    *,
    predicted: ArrayLike | None = None,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the expected reduction in the belief's entropy from an action, to within `tol`.

    The outcome is a miss, or a measurement z = predicted_k + jacobian_k (x - μ_k) + noise under
    hypothesis k. Leading axes broadcast, so one call scores many actions.

    Parameters
    ----------
    belief : GaussianMixture
        K hypotheses over n states.
    jacobian : array_like, shape (m, n) or (..., K, m, n)
    noise : array_like, shape (m, m) or (..., K, m, m)
        The covariance of the measurement noise.
    detection_probability : float, array_like of shape (..., K), or callable
        One probability per hypothesis, or a deterministic function of the state, which may be
        discontinuous. The function receives N states for each belief and sensor, shape
        (*batch, N, n), and returns probabilities of shape (*batch, N). It may broadcast further:
        a result of shape (A, N) for states (N, n) scores A actions.
    tol : float
        The absolute error allowed, in nats.
    predicted : array_like, shape (..., K, m), optional
        Each hypothesis's mean measurement, for a linearised sensor. By default, jacobian · μ.
    max_evaluations : float
        The approximate limit on component densities evaluated for one action. One state passed to
        a function counts as 200, or as 200 + K where its densities are needed.

    Returns
    -------
    Estimate
        In nats, with the broadcast batch shape.

    Raises
    ------
    ValueError
        If an argument is invalid, or the function returns a value outside [0, 1].
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Examples
    --------
    With a field of view narrower than the belief, a miss is informative too.

    >>> belief = GaussianMixture([1], [0], [100])
    >>> def detect_target(states):
    ...     return 0.95 * np.exp(-states[..., 0] ** 2 / 50)
    >>> print(f"{estimate_information_gain(belief, [[1]], [[100]], detect_target).value:.3f}")
    0.335
    """
    sensor = validate_sensor(belief, jacobian, noise, predicted)
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    if callable(detection_probability):
        total = integrate_detection_gain(
            belief, sensor, detection_probability, tol, max_evaluations
        )
    else:
        change = integrate_posterior_entropy(
            belief,
            sensor,
            validate_detection(detection_probability, sensor),
            axes=list(range(belief.dimension)),
            tol=tol,
            max_evaluations=max_evaluations,
            prior_coefficient=-1,
        )
        total = replace(change, value=-change.value)
    return check_tolerance(replace(total, value=np.maximum(total.value, 0)), tol)
