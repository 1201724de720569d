"""Analytic bounds on the entropy (§8), with Kolchinsky and Tracey's pairwise ones."""

from dataclasses import dataclass

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.kernels.gaussian.bounds import fill_bounds
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import (
    convert_to_full,
    get_packed_components,
    has_diagonal_rows,
    whiten_tied,
)

MAX_COMPONENTS = 20_000
MAX_DENSE_DIMENSION = 32
"""Above this, a structured mixture's mergers keep only their variances, and need no matrix."""


@dataclass(frozen=True)
class Bounds:
    """Bounds on the entropy, in nats, each with the batch's shape.

    Attributes
    ----------
    jensen, bhattacharyya : ndarray
        Lower bounds, from Jensen's inequality and from pairwise Bhattacharyya distances.
    basic, kullback_leibler : ndarray
        Upper bounds, from ignoring all overlap and from pairwise divergences.
    refined : ndarray
        An upper bound: the minimum of the basic bound while components are merged in pairs.
    single_gaussian : ndarray
        An upper bound: the entropy of the Gaussian with the mixture's covariance.
    """

    jensen: Array
    bhattacharyya: Array
    kullback_leibler: Array
    basic: Array
    refined: Array
    single_gaussian: Array

    @property
    def lower(self) -> Array:
        """The greatest lower bound."""
        return np.maximum(self.jensen, self.bhattacharyya)

    @property
    def upper(self) -> Array:
        """The smallest upper bound."""
        return np.minimum(self.refined, self.kullback_leibler)


def entropy_bounds(g: GaussianMixture) -> Bounds:
    """Bound the entropy from both sides, in closed form and in time quadratic in K.

    Parameters
    ----------
    g : GaussianMixture
        With at most 20,000 components.

    Returns
    -------
    Bounds
        For a tied, diagonal or spherical mixture in more than 32 dimensions, `refined` merges by
        variances alone, so it can be looser than for the same mixture with full matrices.

    Raises
    ------
    ValueError
        If `g` has too many components.

    References
    ----------
    Huber, Bailey, Durrant-Whyte and Hanebeck, "On entropy approximation for Gaussian mixture
    random vectors", IEEE MFI, 2008.

    Kolchinsky and Tracey, "Estimating mixture entropy with pairwise distances", Entropy
    19(7), 2017.

    Examples
    --------
    >>> bounds = entropy_bounds(GaussianMixture([1, 1], [-2, 2], [1, 1]))
    >>> print(f"{bounds.lower:.3f} to {bounds.upper:.3f}")
    1.985 to 2.112
    """
    g, log_determinants = whiten_tied(g)
    if g.n_components > MAX_COMPONENTS:
        raise ValueError(
            f"g.n_components ({g.n_components}) must be at most {MAX_COMPONENTS} for the bounds; "
            f"hermix.entropy accepts large kernel density estimates"
        )
    g = convert_to_full(g) if g.dimension <= MAX_DENSE_DIMENSION else g
    packed = get_packed_components(g)
    out = np.empty((6, len(packed)))
    pair_time_ns = 100 + (30 * g.dimension if has_diagonal_rows(g) else g.dimension**3)
    time_ns = len(packed) * g.n_components**2 * pair_time_ns
    run_parallel(fill_bounds, len(packed), time_ns, packed, g.dimension, out, is_cancellable=True)
    return Bounds(*(out.reshape(6, *g.batch_shape) + log_determinants))
