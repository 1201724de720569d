"""The Taylor baselines (§4): expand log g about the mean of each component."""

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix._validation import validate_integer
from hermix.kernels.cubature.taylor import expand_simd_centres, expand_simd_mixtures
from hermix.kernels.gaussian.components import can_fit_in_lanes
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, has_diagonal_rows, whiten_tied
from hermix.mixture.splitting import MAX_SPLITS, split_widest_components

# From Huber et al.'s table. The four components then have a total variance of 0.9273, which is why
# the split estimate is biased low.
_SPLIT_VARIANCE_RATIO = 0.51751260421**2


def taylor_entropy(g: GaussianMixture, order: int = 2, splits: int = 0) -> Array:
    """Estimate the entropy from a Taylor expansion of log g, with no error control.

    Parameters
    ----------
    g : GaussianMixture
    order : {0, 2}
    splits : int
        How many times to first replace the widest component by four narrower ones. The original
        mixture stays inside the logarithm.

    Returns
    -------
    ndarray
        The estimate in nats, with the batch's shape.

    Raises
    ------
    ValueError
        If `order` is not 0 or 2, or `splits` is not an integer from 0 to 10,000.

    References
    ----------
    Huber, Bailey, Durrant-Whyte and Hanebeck, "On entropy approximation for Gaussian mixture
    random vectors", IEEE MFI, 2008.

    Examples
    --------
    >>> g = GaussianMixture([1, 1], [-2, 2], [1, 1])
    >>> print(f"{taylor_entropy(g, order=0):.4f} {taylor_entropy(g, order=2):.4f}")
    1.6118 2.1091
    """
    if order not in (0, 2):
        raise ValueError(f"order must be 0 or 2, not {order!r}")
    splits = validate_integer("splits", splits, minimum=0, maximum=MAX_SPLITS)
    # Whitening would change which component is the widest.
    g, log_determinants = (g, 0.0) if splits else whiten_tied(g)
    split = split_widest_components(g, splits, _SPLIT_VARIANCE_RATIO) if splits else g
    mixtures, centres = get_packed_components(g), get_packed_components(split)
    batch_size, centre_count, _ = centres.shape
    is_diagonal = has_diagonal_rows(g)
    density_count = g.n_components * (1 + order * (1 if is_diagonal else g.dimension))
    centre_time_ns = density_count * estimate_density_time_ns(g.dimension, is_diagonal)
    if centre_count < min(batch_size, LANE_COUNT) and can_fit_in_lanes(mixtures):
        kernel, out = expand_simd_mixtures, np.empty((batch_size, 1))
        item_count, term_count = -(-batch_size // LANE_COUNT), batch_size * centre_count
    else:
        kernel, out = expand_simd_centres, np.empty((batch_size, -(-centre_count // LANE_COUNT)))
        item_count, term_count = out.size, out.size * LANE_COUNT
    arguments = mixtures, centres, g.dimension, int(order), out
    run_parallel(kernel, item_count, term_count * centre_time_ns, *arguments)
    totals = out if out.shape[1] == 1 else out.sum(axis=1)
    return totals.reshape(g.batch_shape)[()] + log_determinants
