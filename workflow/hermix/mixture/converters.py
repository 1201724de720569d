"""Mixtures from samples and from other libraries: the `from_*` methods of `GaussianMixture`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermix._validation import validate_finite_array
from hermix.mixture.parameters import MixtureParameters
from hermix.mixture.validation import validate_dimension

_BANDWIDTH_LIMITS = 1e-150, 1e150  # The square of each is still a normal float.


def convert_sklearn[Mixture: MixtureParameters](cls: type[Mixture], model: Any) -> Mixture:
    """Convert a fitted scikit-learn mixture or Gaussian `KernelDensity`.

    A `BayesianGaussianMixture` gives its posterior-mean weights and means, with `covariances_`,
    which is the inverse of the posterior-mean precision. Its own `score_samples` is a variational
    expectation of the log-density, which does not integrate to one, so it differs from
    `log_density`.

    Parameters
    ----------
    model : GaussianMixture, BayesianGaussianMixture or KernelDensity of scikit-learn

    Returns
    -------
    GaussianMixture
        With the model's covariance type, which is "tied" for a `KernelDensity`.

    Raises
    ------
    ValueError
        If the model is not fitted, or its kernel is not Gaussian with the Euclidean metric.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> from sklearn.neighbors import KernelDensity
    >>> GaussianMixture.from_sklearn(KernelDensity(bandwidth=0.5).fit([[0, 0], [1, 2]]))
    GaussianMixture(n_components=2, dimension=2, covariance_type='tied')
    """
    if hasattr(model, "covariances_"):
        return cls(model.weights_, model.means_, model.covariances_, model.covariance_type)
    if not hasattr(model, "bandwidth_"):
        raise ValueError(
            f"model must be a scikit-learn mixture or KernelDensity after its fit(), not "
            f"{model!r:.60}"
        )
    if model.kernel != "gaussian" or model.metric not in ("euclidean", "l2"):
        raise ValueError(
            f"model must have kernel='gaussian' and metric='euclidean', not "
            f"kernel={model.kernel!r} and metric={model.metric!r}"
        )
    tree = model.tree_
    return convert_samples(cls, tree.data, model.bandwidth_, weights=tree.sample_weight)


def convert_kde[Mixture: MixtureParameters](cls: type[Mixture], kde: Any) -> Mixture:
    """Convert a SciPy kernel density estimate, with its weights and bandwidth.

    Parameters
    ----------
    kde : scipy.stats.gaussian_kde

    Returns
    -------
    GaussianMixture
        With covariance type "tied".

    Raises
    ------
    ValueError
        If `kde` is of another type.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> from scipy.stats import gaussian_kde
    >>> GaussianMixture.from_kde(gaussian_kde([0.0, 1.0, 3.0])).n_components
    3
    """
    if not hasattr(kde, "dataset"):
        raise ValueError(f"kde must be a scipy.stats.gaussian_kde, not {type(kde).__name__}")
    return cls(kde.weights, kde.dataset.T, kde.covariance, "tied")


def convert_samples[Mixture: MixtureParameters](
    cls: type[Mixture],
    samples: ArrayLike,
    bandwidth: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Mixture:
    """Build a kernel density estimate, with one Gaussian component at each sample.

    Parameters
    ----------
    samples : array_like, shape (..., n, d), or (n,) in one dimension
    bandwidth : float or array_like, shape (d,)
        The components' standard deviation, in the samples' units.
    weights : array_like, shape (..., n), optional

    Returns
    -------
    GaussianMixture
        With covariance type "tied".

    Raises
    ------
    ValueError
        If a sample is not finite, or `bandwidth` is not positive.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> GaussianMixture.from_samples([0, 1, 5], bandwidth=0.5).mean
    array([2.])
    """
    points = validate_finite_array("samples", samples)
    points = points if points.ndim > 1 else points.reshape(-1, 1)
    sample_count, dimension = points.shape[-2:]
    deviations = validate_finite_array("bandwidth", bandwidth)
    low, high = _BANDWIDTH_LIMITS
    is_in_range = (low <= deviations) & (deviations <= high)
    if deviations.shape not in ((), (dimension,)) or not is_in_range.all():
        raise ValueError(
            f"bandwidth must be one standard deviation from {low} to {high}, or one for each "
            f"of the {dimension} coordinates, not {bandwidth!r}"
        )
    validate_dimension(sample_count, dimension)
    weights = np.ones(sample_count) if weights is None else weights
    return cls(weights, points, deviations**2 * np.eye(dimension), "tied")
