"""The quasi-Monte Carlo program that an expert would write in NumPy, and its stopping rule.

Scrambled Sobol nodes lie under each component, the densities are matrix products, and the
component's own squared radius is a control variate. Eight replicates double until 3.5 standard
errors are within the tolerance. `sobol_measures` has the integrands.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from benchmarks.numpy_peers import LOG_2PI
from hermix._typing import Array

# Weights (K,), means (K, d), and covariances (K, d, d) or variances (K, d).
type MixtureArrays = tuple[Array, Array, Array]

REPLICATE_COUNT = 8
STANDARD_ERROR_COUNT = 3.5
_MONTE_CARLO_QUANTILE = 2.807  # Standard errors that contain 99.5% of estimates.
_FIRST_POINT_COUNT = 8  # Per replicate in the first round, over all components.
_CHUNK_ELEMENTS = 2**16  # Of the largest temporary, which then stays in cache.
_MIN_CHUNK_POINTS = 256  # Shorter matrix products are inefficient.
_MAX_NODE_ELEMENTS = 2**24
_MIN_FITTED_ROUNDS = 4
_SOBOL_BITS = 30


class Replicates(NamedTuple):
    """The result of one round."""

    estimates: Array  # (control variate settings, outputs, replicates)
    variance: float  # Of one plain Monte Carlo sample, for the noisiest output.


class SobolPeer(NamedTuple):
    """An estimator of standard normal nodes, shape (strata, dimension, replicates × nodes)."""

    shape: tuple[int, ...]  # The strata and the dimension.
    estimate: Callable[[Array], Replicates]


class LastRound(NamedTuple):
    """The round at which `refine_estimate` stopped."""

    nodes: Array
    value: Array
    error: float
    growth: float  # The factor on `nodes` that the tolerance still needs; 1 if it is met.
    monte_carlo_point_count: float  # With which plain Monte Carlo meets it in 99.5% of runs.


def draw_nodes(
    rng: np.random.Generator, stratum_count: int, dimension: int, node_count: int
) -> Array:
    """Draw one scrambled sequence for each replicate, with a digital shift for each stratum."""
    sequences = [
        qmc.Sobol(dimension, bits=_SOBOL_BITS, rng=rng).random(node_count).T
        for _ in range(REPLICATE_COUNT)
    ]
    digits = (np.stack(sequences, axis=1) * 2**_SOBOL_BITS).astype(np.uint32)
    shifts = rng.integers(2**_SOBOL_BITS, size=(stratum_count, *digits.shape[:2], 1), dtype="u4")
    return ndtri(((digits ^ shifts) + 0.5) / 2**_SOBOL_BITS).reshape(stratum_count, dimension, -1)


def refine_estimate(
    peer: SobolPeer, rng: np.random.Generator, tolerance: float, timeout: float
) -> LastRound:
    """Double the nodes until the best control variate setting meets `tolerance` on every output.

    After a round that takes `timeout` seconds, the remaining growth is extrapolated at the rate of
    convergence so far.
    """
    stratum_count, dimension = peer.shape
    node_count, errors = 2 ** (_FIRST_POINT_COUNT // stratum_count // 2).bit_length(), []
    while True:
        nodes = draw_nodes(rng, stratum_count, dimension, node_count)
        start = time.process_time()
        replicates = peer.estimate(nodes)
        is_last = time.process_time() - start > timeout or nodes.size > _MAX_NODE_ELEMENTS / 2
        deviations = replicates.estimates.std(axis=-1, ddof=1).max(axis=-1)
        errors.append(STANDARD_ERROR_COUNT * deviations.min() / REPLICATE_COUNT**0.5)
        if errors[-1] <= tolerance or (is_last and len(errors) >= _MIN_FITTED_ROUNDS):
            value = replicates.estimates[deviations.argmin()].mean(axis=-1)
            growth = 1.0
            if errors[-1] > tolerance:
                slope = np.polyfit(range(len(errors)), np.log2(errors), 1)[0]
                growth = (errors[-1] / tolerance) ** (1 / np.clip(-slope, 0.5, 1))
            point_count = replicates.variance * (_MONTE_CARLO_QUANTILE / tolerance) ** 2
            return LastRound(nodes, value, errors[-1], growth, point_count)
        node_count *= 2


def build_log_densities(weights: Array, means: Array, covariances: Array) -> Callable[..., Array]:
    """Return a function from points (d, N) to the weighted components' log-densities (K, N)."""
    count, dimension = means.shape
    if covariances.ndim == 2:
        linear = means / covariances
        constant = (linear * means + np.log(covariances) + LOG_2PI).sum(axis=1) / 2
        matrix = np.column_stack([-0.5 / covariances, linear, np.log(weights) - constant])
        return lambda x: matrix @ np.concatenate([x * x, x, np.ones_like(x[:1])])
    inverses = np.linalg.inv(np.linalg.cholesky(covariances))
    log_peaks = np.log(weights) + np.log(inverses.diagonal(0, 1, 2)).sum(axis=1)
    log_peaks -= dimension * LOG_2PI / 2
    maps = np.concatenate([inverses, -inverses @ means[..., None]], axis=2) * 0.5**0.5
    if dimension <= count:  # The monomials are then fewer than the whitened coordinates.
        rows, columns = np.triu_indices(dimension + 1)
        matrix = (maps.mT @ maps)[:, rows, columns] * np.where(rows == columns, -1, -2)
        matrix[:, -1] += log_peaks

    def compute_log_densities(points: Array) -> Array:
        points = np.concatenate([points, np.ones_like(points[:1])])
        if dimension <= count:
            return matrix @ (points[rows] * points[columns])
        whitened = (maps.reshape(-1, dimension + 1) @ points).reshape(count, dimension, -1)
        return log_peaks[:, None] - np.einsum("kin,kin->kn", whitened, whitened)

    return compute_log_densities


def build_log_density(*arrays: Array) -> Callable[[Array], Array]:
    """Return a function from points (d, N) to the mixture's log-density (N,)."""
    compute_log_densities = build_log_densities(*arrays)

    def compute_log_density(points: Array) -> Array:
        logs = compute_log_densities(points)
        logs -= (largest := logs.max(axis=0))
        return np.log(np.exp(logs, out=logs).sum(axis=0)) + largest

    return compute_log_density


def integrate_components(
    arrays: MixtureArrays,
    nodes: Array,
    integrand: Callable[[Array], Array],
    radius_coefficient: float = 0.0,
) -> Replicates:
    """Average `integrand`, from points (d, N) to (N,) or (outputs, N), under the mixture.

    The points are ordered by component. The squared radius is subtracted with `radius_coefficient`,
    and in a second estimate with each component's least-squares coefficient.
    """
    weights, means, covariances = arrays
    count, dimension = means.shape
    is_diagonal = covariances.ndim == 2
    factors = np.sqrt(covariances)[..., None] if is_diagonal else np.linalg.cholesky(covariances)
    width = max(count, dimension) if is_diagonal else count * dimension
    step = -(-max(_CHUNK_ELEMENTS // width, _MIN_CHUNK_POINTS) // count)
    chunks = []
    for first in range(0, nodes.shape[-1], step):
        chunk = nodes[..., first : first + step]
        points = (factors * chunk if is_diagonal else factors @ chunk) + means[..., None]
        values = integrand(points.swapaxes(0, 1).reshape(dimension, -1))
        chunks.append(values.reshape(-1, count, chunk.shape[-1]))
    radii = np.einsum("kin,kin->kn", nodes, nodes) - dimension
    return summarise_terms(weights, np.concatenate(chunks, axis=-1), radii, radius_coefficient)


def summarise_terms(
    weights: Array, terms: Array, radii: Array, radius_coefficient: float
) -> Replicates:
    """Combine terms (outputs, strata, N) with the centred squared radii (strata, N)."""
    term_means, radius_means = (
        array.reshape(*array.shape[:-1], REPLICATE_COUNT, -1).mean(axis=-1)
        for array in (terms, radii)
    )
    centres, size = term_means.mean(axis=-1), terms.shape[-1]
    fitted = (np.vecdot(terms, radii) - centres * radii.sum(axis=-1)) / np.vecdot(radii, radii)
    estimates = [
        weights @ (term_means - coefficient * radius_means)
        for coefficient in (radius_coefficient, fitted[..., None])
    ]
    variances = np.vecdot(terms, terms) @ weights / size - (centres @ weights) ** 2
    return Replicates(np.array(estimates), variances.max())
