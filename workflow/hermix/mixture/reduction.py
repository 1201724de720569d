"""Reduce the number of components by merging pairs."""

import numpy as np

from hermix._parallel import run_parallel
from hermix._validation import ignore_underflow, validate_integer
from hermix.kernels.gaussian.layout import WEIGHT, unpack_cholesky_factors, unpack_means
from hermix.kernels.gaussian.merging import reduce_mixtures
from hermix.mixture.covariance import FullCovariance
from hermix.mixture.packing import convert_to_full, get_packed_components
from hermix.mixture.parameters import MixtureParameters, build_mixture

MAX_MERGED_COMPONENTS = 20_000


@ignore_underflow
def reduce_components[Mixture: MixtureParameters](g: Mixture, max_components: int) -> Mixture:
    """Merge pairs of components, cheapest first, until at most `max_components` remain.

    The cost is Runnalls's upper bound on the KL divergence that a merger adds. The mixture's mean
    and covariance do not change. The time is quadratic in the number of positive weights.

    Parameters
    ----------
    max_components : int

    Returns
    -------
    GaussianMixture
        `g` itself if it is small enough. Otherwise it has `max_components` full components, padded
        with zero weights where a mixture had fewer positive weights than that.

    Raises
    ------
    ValueError
        If `max_components` is not a positive integer, a merged variance overflows, or there are
        more than 20,000 components.

    References
    ----------
    Runnalls, "Kullback–Leibler approach to Gaussian mixture reduction", IEEE Transactions on
    Aerospace and Electronic Systems 43(3), 2007.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> g = GaussianMixture([1, 1, 2], [-0.5, 0.5, 9], [1, 1, 1])
    >>> reduced = g.reduce_components(2)
    >>> reduced.means.ravel(), reduced.covariances.ravel()
    (array([0., 9.]), array([1.25, 1.  ]))
    """
    component_count, dimension = g.n_components, g.dimension
    target_count = validate_integer("max_components", max_components, minimum=1)
    if component_count <= target_count:
        return g
    if component_count > MAX_MERGED_COMPONENTS:
        raise ValueError(
            f"g.n_components ({component_count}) must be at most {MAX_MERGED_COMPONENTS}"
        )
    packed = get_packed_components(convert_to_full(g))
    out = np.empty((len(packed), target_count, packed.shape[2]))
    time_ns = len(packed) * component_count**2 * (10 + dimension**3 / 2)
    arguments = packed, dimension, out
    if not all(run_parallel(reduce_mixtures, len(out), time_ns, *arguments, is_cancellable=True)):
        raise ValueError(
            f"max_components={target_count} needs a merger whose variance overflows; raise "
            f"max_components"
        )
    rows = out.reshape(g.batch_shape + out.shape[1:])
    covariance = FullCovariance.from_factors(unpack_cholesky_factors(rows, dimension))
    return build_mixture(type(g), rows[..., WEIGHT], unpack_means(rows, dimension), covariance)
