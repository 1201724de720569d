"""Measures of kernel density estimates and other large mixtures: the choice of algorithm.

Up to three dimensions, one lattice integrates any large mixture. Otherwise, mixtures whose
components share a covariance are sampled. A measure is None where neither algorithm applies.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix.cubature.kde_components import Components, close_gaps, has_equal_covariances
from hermix.cubature.lattice.kde_lattice import LatticeIntegrand, integrate_on_lattice
from hermix.cubature.monte_carlo import kde_sampling
from hermix.cubature.monte_carlo.kde_sampling import LogDensity, sample_expectation
from hermix.kernels.cubature import lattice
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.pairing import broadcast_indices

MIN_COMPONENTS = 256

type _Result = tuple[float, float] | None

_MARGINAL_TOLERANCE_FRACTION = 0.05  # For a marginal on a lattice, where accuracy is cheap.


def _evaluate_js_integrand(log_p: Array, log_q: Array) -> Array:
    log_mean = np.logaddexp(log_p, log_q) - math.log(2)
    return (np.exp(log_p) * (log_p - log_mean) + np.exp(log_q) * (log_q - log_mean)) / 2


_ENTROPY = LatticeIntegrand(lambda log_p: -np.exp(log_p) * log_p, is_entropy=True)
_KL = LatticeIntegrand(lambda log_p, log_q: np.exp(log_p) * (log_p - log_q), is_divergence=True)
_JS = LatticeIntegrand(_evaluate_js_integrand)


def integrate_batch(
    integrate: Callable[..., _Result],
    mixtures: Sequence[GaussianMixture],
    batch_shape: Shape,
    indices: Array,
) -> Array:
    """Apply `integrate` to the `Components` of `mixtures` at each flat index of their batch.

    Return values and errors, shape (2, indices). Both are NaN where no algorithm applies.
    """
    results = np.full((2, len(indices)), math.nan)
    if max(g.n_components for g in mixtures) < MIN_COMPONENTS:
        return results
    flat_indices = [broadcast_indices(g, batch_shape)[indices] for g in mixtures]
    for block in iterate_blocks(len(indices), 1):
        selection = [index[block.start] for index in flat_indices]
        members = [
            g[np.unravel_index(index, g.batch_shape)] if g.batch_shape else g
            for g, index in zip(mixtures, selection, strict=True)
        ]
        dimension = members[0].dimension
        if dimension > lattice.MAX_DIMENSION and not (
            dimension <= kde_sampling.MAX_DIMENSION and has_equal_covariances(members[0])
        ):
            continue
        # Factors from `from_cholesky` can be too ill-conditioned to recover from their products.
        with suppress(np.linalg.LinAlgError):
            result = integrate(*map(Components.from_mixture, members))
            results[:, block.start] = result or math.nan
    return results


def integrate_entropy(g: Components, tol: float, max_evaluations: float) -> _Result:
    """Return H(g) and its error."""
    (g,) = close_gaps([g], tol)
    return _run_first_applicable(
        [g],
        partial(integrate_on_lattice, _ENTROPY, [g], tol, max_evaluations),
        partial(sample_expectation, g, _list_densities(g), operator.neg, tol, max_evaluations),
    )


def integrate_kl_divergence(
    p: Components, q: Components, tol: float, max_evaluations: float
) -> _Result:
    """Return KL(p ‖ q) and its error."""
    arguments = p, _list_densities(p, q), operator.sub, tol, max_evaluations
    return _run_first_applicable(
        [p],
        partial(integrate_on_lattice, _KL, [p, q], tol, max_evaluations),
        partial(sample_expectation, *arguments, is_relative=True),
    )


def integrate_js_divergence(
    p: Components, q: Components, tol: float, max_evaluations: float
) -> _Result:
    """Return the Jensen–Shannon divergence and its error."""
    p, q = close_gaps([p, q], tol)

    def compute_log_ratio(log_first: Array, log_second: Array) -> Array:
        return math.log(2) - np.logaddexp(0, log_second - log_first)

    def sample_both_mixtures() -> _Result:
        results = [
            sample_expectation(a, _list_densities(a, b), compute_log_ratio, tol, max_evaluations)
            for a, b in ((p, q), (q, p))
        ]
        return _add_results(results, [0.5, 0.5])

    return _run_first_applicable(
        [p, q],
        partial(integrate_on_lattice, _JS, [p, q], tol, max_evaluations),
        sample_both_mixtures,
    )


def integrate_entropy_sum(
    g: Components, terms: Sequence[tuple[int, list[int]]], tol: float, max_evaluations: float
) -> _Result:
    """Return Σ sign · H(marginal on coordinates) over `terms`, and its error.

    Marginals of more than three dimensions are sampled together, so that their errors cancel.
    """
    sampled = [term for term in terms if len(term[1]) > lattice.MAX_DIMENSION]
    others = [term for term in terms if term not in sampled]
    if not (sampled and _can_sample([g])):
        return None
    (g,) = close_gaps([g], tol)
    marginal_tol = _MARGINAL_TOLERANCE_FRACTION * tol
    results = [
        integrate_entropy(g.select_coordinates(axes), marginal_tol, max_evaluations)
        for _, axes in others
    ]

    def combine_logarithms(*logs: Array) -> Array:
        return np.tensordot([-sign for sign, _ in sampled], logs, axes=1)

    densities = [LogDensity(g.select_coordinates(axes), axes) for _, axes in sampled]
    tol -= len(others) * marginal_tol
    results.append(sample_expectation(g, densities, combine_logarithms, tol, max_evaluations))
    return _add_results(results, [*(sign for sign, _ in others), 1])


def _list_densities(*mixtures: Components) -> list[LogDensity]:
    return [LogDensity(g, list(range(g.means.shape[1]))) for g in mixtures]


def _add_results(results: Sequence[_Result], coefficients: Sequence[float]) -> _Result:
    if None in results:
        return None
    values, errors = np.array(results).T
    return values @ coefficients, errors @ np.abs(coefficients)


def _can_sample(mixtures: Sequence[Components]) -> bool:
    return all(len(g.covariances) == 1 and len(g.weights) >= MIN_COMPONENTS for g in mixtures)


def _run_first_applicable(
    supports: Sequence[Components],
    use_lattice: Callable[[], _Result],
    sample: Callable[[], _Result],
) -> _Result:
    """Use the lattice if it applies, and otherwise draw samples from `supports` if they allow."""
    result = use_lattice() if supports[0].means.shape[1] <= lattice.MAX_DIMENSION else None
    return result or (sample() if _can_sample(supports) else None)
