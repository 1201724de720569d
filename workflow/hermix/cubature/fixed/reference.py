"""The paper's reference: adaptive integration of -g log g, independent of Gauss–Hermite rules."""

import itertools

import numpy as np
from scipy.integrate import cubature

from hermix._typing import Array
from hermix._validation import validate_positive_float
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.kernels.gaussian.components import LOG_ZERO
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.parameters import validate_mixture

_MAX_DIMENSION = 2
_RADIUS = 9.0  # In standard deviations. The mass beyond it is under 1e-18.
_MAX_PANEL_COUNT = 20_000


def reference_entropy(g: GaussianMixture, tol: float = 1e-9) -> Estimate:
    """Integrate the entropy by adaptive cubature, in one or two dimensions.

    It is slow, and exists to check the other methods.

    Parameters
    ----------
    g : GaussianMixture
    tol : float
        The absolute error allowed, in nats.

    Returns
    -------
    Estimate

    Raises
    ------
    ValueError
        If `g` has more than two dimensions, or needs more than 20,000 panels.
    ToleranceError
        If the cubature does not reach `tol`.

    Examples
    --------
    >>> print(f"{reference_entropy(GaussianMixture([1, 1], [-2, 2], [1, 1])).value:.9f}")
    2.051658727
    """
    tol = validate_positive_float("tol", tol)
    if validate_mixture("g", g).dimension > _MAX_DIMENSION:
        raise ValueError(
            f"g.dimension ({g.dimension}) must be at most {_MAX_DIMENSION} for the reference"
        )
    results = np.empty((2, *g.batch_shape))
    for index in np.ndindex(g.batch_shape):
        results[:, *index] = _integrate_panels(g[index], tol)
    return check_tolerance(Estimate(*results, method="adaptive_panels"), tol, "raise tol")


def _integrate_panels(g: GaussianMixture, tol: float) -> Array:
    """Return the entropy of one mixture and its error."""
    is_used = g.weights > 0
    means = g.means[is_used]
    g = GaussianMixture.from_cholesky(g.weights[is_used], means - means[0], g.cholesky[is_used])

    def evaluate_integrand(points: Array) -> Array:
        log_density = np.maximum(g.log_density(points), LOG_ZERO)
        return -np.exp(log_density) * log_density

    intervals = [list(itertools.pairwise(_list_edges(g, axis))) for axis in range(g.dimension)]
    panel_count = np.prod([len(axis_intervals) for axis_intervals in intervals])
    if panel_count > _MAX_PANEL_COUNT:
        raise ValueError(
            f"g has components so thin that the reference needs over {_MAX_PANEL_COUNT} panels; "
            f"use hermix.entropy"
        )
    total = np.zeros(2)
    for panel in itertools.product(*intervals):
        lower, upper = zip(*panel, strict=True)
        result = cubature(evaluate_integrand, lower, upper, rtol=0, atol=tol / panel_count)
        total += result.estimate, result.error
    return total


def _list_edges(g: GaussianMixture, axis: int) -> list[float]:
    """Partition an axis so finely that the first cubature rule resolves every component."""
    centres, radii = g.means[:, axis], _RADIUS * np.sqrt(g.covariances[:, axis, axis])
    max_widths = _RADIUS / np.linalg.norm(np.linalg.inv(g.cholesky)[:, :, axis], axis=1)
    lower, upper = centres - radii, centres + radii
    edges = [float(lower.min())]
    while (is_pending := upper > edges[-1]).any() and len(edges) <= _MAX_PANEL_COUNT + 1:
        candidates = np.maximum(lower, edges[-1] + max_widths)
        edges.append(candidates[is_pending].min())
    return edges
