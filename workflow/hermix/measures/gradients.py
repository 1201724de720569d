"""The entropy and the KL divergence with their gradients, to a stated tolerance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.componentwise.adaptive import (
    Integrand,
    estimate_pilot_variances,
    integrate_to_tolerance,
)
from hermix.cubature.componentwise.integrands import (
    PRUNED_FRACTION,
    build_divergence_integrand,
    build_entropy_integrand,
    integrate_to_relative_tolerance,
)
from hermix.cubature.componentwise.terms import MAX_COMPONENTS
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.planner import MAX_EVALUATIONS, validate_budget
from hermix.kernels.cubature.adaptive import IntegrationKernels
from hermix.kernels.gaussian.layout import get_triangle_indices
from hermix.kernels.integrands import gradients
from hermix.mixture.gaussian_mixture import (
    GaussianMixture,
    get_packed_components,
    validate_mixture,
    whiten_tied,
)
from hermix.mixture.pairing import (
    diagonalise_pair,
    find_unequal_pairs,
    get_block_size,
    iterate_row_blocks,
    validate_pair,
)

MAX_PARAMETER_COUNT = 4_000_000  # Of one mixture or pair. Each takes 256 bytes of replicates.

_BLOCK_OUTPUTS = 2**16
_MAX_SCORE = 50  # The size of a whitened score where a pruned pair of components overlaps.
_MAX_TAIL_SCORE = 20  # The same at the edge of a lattice.
_SCORE_WIDENING = 0.6  # Scores have heavier tails than the value.
_PATHWISE_PREFERENCE = 2  # In pilot variance, which understates the pathwise form's advantage.
_MIN_PATHWISE_DIMENSION = 3  # Below it, most terms use a lattice, where variance is irrelevant.
_EVALUATIONS_PER_SCORE = 3  # A neighbour's scores take this many times the time of its density.


@dataclass(frozen=True)
class MixtureGradient:
    """The derivatives of a quantity H with respect to a mixture's parameters.

    Attributes
    ----------
    log_weights : ndarray, shape (..., K)
        With respect to the logarithms of the unnormalised weights, so they sum to zero.
    means : ndarray, shape (..., K, d)
    covariances : ndarray
        In the shape of the mixture's `compact_covariances`. A matrix G is symmetric, with
        dH = tr(G dC).
    """

    log_weights: Array
    means: Array
    covariances: Array


@dataclass(frozen=True)
class EntropyGradient(MixtureGradient, Estimate):
    """An entropy's `value` and `error`, with its `log_weights`, `means` and `covariances` gradient.

    `error` covers the value and each entry of the whitened gradient.
    """


@dataclass(frozen=True)
class KLGradient(Estimate):
    """A divergence's `value` and `error`, with its gradients.

    Attributes
    ----------
    p, q : MixtureGradient
        With respect to each mixture, with the joint batch shape.
    """

    p: MixtureGradient
    q: MixtureGradient


class _ScoreLayout(NamedTuple):
    """The integers that the kernels read, and the index after the mixture's last score."""

    location_start: int
    covariance_start: int
    covariance_stride: int
    covariance_form: int
    end: int


def estimate_entropy_gradient(
    g: GaussianMixture, tol: float = 1e-3, *, max_evaluations: float = MAX_EVALUATIONS
) -> EntropyGradient:
    """Compute the entropy and its gradient with respect to every parameter, to within `tol`.

    Parameters
    ----------
    g : GaussianMixture
    tol : float
        The absolute tolerance on the value and on each entry of the whitened gradient, which has
        no units: ∂H/∂log w, Sᵀ ∂H/∂μ and Sᵀ (∂H/∂C) S, where C = S Sᵀ.
    max_evaluations : float
        The approximate limit on component-density evaluations for one mixture, set-up included.

    Returns
    -------
    EntropyGradient
        `value`, `error`, and the derivatives `log_weights`, `means` and `covariances`.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> gradient = estimate_entropy_gradient(GaussianMixture([1, 1], [-1, 1], [1, 1]))
    >>> gradient.means.round(2).tolist(), gradient.covariances.round(2).tolist()
    ([[-0.22], [0.22]], [[[0.14]], [[0.14]]])
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    _validate_component_count("g", validate_mixture("g", g))
    layout = _build_score_layout(g, start=1)
    whitened, log_determinants = whiten_tied(g)
    components = get_packed_components(whitened)
    outputs, errors = np.empty((len(components), layout.end)), np.empty(len(components))
    block_size = _get_gradient_block_size(layout.end, whitened)
    pruned_error = PRUNED_FRACTION * tol / _MAX_SCORE
    for block in iterate_blocks(len(components), block_size):
        integrand = build_entropy_integrand(
            components[block], g.dimension, pruned_error, max_evaluations
        )
        integrand = _add_gradient_outputs(integrand, gradients.ENTROPY_GRADIENT_KERNELS, layout)
        integrals = integrate_to_tolerance(integrand, tol, max_evaluations)
        outputs[block], errors[block] = integrals.outputs.sum(axis=(1, 2)), integrals.errors
        outputs[block, 0] = integrals.values
        gradients.add_basic_bound_gradients(integrand.batch, outputs[block])
    outputs = outputs.reshape(*g.batch_shape, layout.end)
    gradient = EntropyGradient(
        value=outputs[..., 0] + log_determinants,
        error=errors.reshape(g.batch_shape)[()],
        **vars(_convert_scores(outputs, layout, g)),
    )
    return check_tolerance(gradient, tol)


def estimate_kl_gradient(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> KLGradient:
    """Compute KL(p ‖ q) and its gradients for both mixtures, to within `tol` · max(1, KL).

    Parameters
    ----------
    p, q : GaussianMixture
        Of the same dimension. Their batch shapes broadcast.
    tol : float
        The tolerance on the value and on each entry of the whitened gradients, as for
        `estimate_entropy_gradient`. It is absolute up to KL = 1, and relative to KL above.
    max_evaluations : float
        The approximate limit on component-density evaluations for one pair, set-up included.

    Returns
    -------
    KLGradient
        `value`, `error`, and a `MixtureGradient` for each of `p` and `q`.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([1], [2], [1]), GaussianMixture([1], [0], [4])
    >>> gradient = estimate_kl_gradient(p, q)
    >>> gradient.p.means, gradient.q.means
    (array([[0.5]]), array([[-0.5]]))
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    batch_shape = validate_pair(p, q)
    _validate_component_count("p", p)
    _validate_component_count("q", q)
    p_layout = _build_score_layout(p, start=1)
    q_layout = _build_score_layout(q, start=p_layout.end)
    pair, indices = diagonalise_pair(p, q), find_unequal_pairs(p, q, batch_shape)
    outputs = np.zeros((math.prod(batch_shape), q_layout.end))
    errors = np.zeros(len(outputs))
    block_size = _get_gradient_block_size(q_layout.end, pair.p, pair.q)
    pruned_error = PRUNED_FRACTION * tol / _MAX_SCORE
    for selection, (p_rows, q_rows) in iterate_row_blocks(
        pair[:2], batch_shape, indices, block_size
    ):
        block = indices[selection]
        integrand = build_divergence_integrand(
            p_rows, q_rows, p.dimension, pruned_error, max_evaluations
        )
        kernels = gradients.DIVERGENCE_GRADIENT_KERNELS
        integrand = _add_gradient_outputs(integrand, kernels, p_layout, q_layout)
        integrals = integrate_to_relative_tolerance(integrand, tol, max_evaluations)
        scores = integrals.outputs.sum(axis=(1, 2))
        time_ns = p.dimension * p_rows.size
        run_parallel(gradients.add_control_gradients, len(block), time_ns, integrand.batch, scores)
        scores[:, 0] = np.maximum(integrals.values, 0)
        outputs[block], errors[block] = scores, integrals.errors
    outputs = outputs.reshape(*batch_shape, q_layout.end)
    gradient = KLGradient(
        value=outputs[..., 0][()],
        error=errors.reshape(batch_shape)[()],
        p=_convert_scores(outputs, p_layout, p, pair.transform),
        q=_convert_scores(outputs, q_layout, q, pair.transform),
    )
    return check_tolerance(gradient, tol * np.maximum(1, gradient.value))


def _validate_component_count(name: str, g: GaussianMixture) -> None:
    if g.n_components > MAX_COMPONENTS:
        raise ValueError(
            f"{name}.n_components ({g.n_components}) is over the limit of {MAX_COMPONENTS} for a "
            f"gradient; use fewer"
        )


def _build_score_layout(g: GaussianMixture, start: int) -> _ScoreLayout:
    dimension, is_tied = g.dimension, g.covariance_type == "tied"
    form, length = {
        "diag": (gradients.DIAGONAL, dimension),
        "spherical": (gradients.TRACE, 1),
    }.get(g.covariance_type, (gradients.TRIANGLE, dimension * (dimension + 1) // 2))
    covariance_start = start + g.n_components * (1 + dimension)
    end = covariance_start + length * (1 if is_tied else g.n_components)
    if end > MAX_PARAMETER_COUNT:
        raise ValueError(
            f"the gradient has {end} entries, over the limit of {MAX_PARAMETER_COUNT}; use fewer "
            f"components, or covariance_type='diag'"
        )
    return _ScoreLayout(start, covariance_start, 0 if is_tied else length, form, end)


def _get_gradient_block_size(output_count: int, *mixtures: GaussianMixture) -> int:
    limits = [get_block_size(get_packed_components(g)) for g in mixtures]
    return min(*limits, max(_BLOCK_OUTPUTS // output_count, 1))


def _add_gradient_outputs(
    integrand: Integrand, kernels: IntegrationKernels, *layouts: _ScoreLayout
) -> Integrand:
    """Turn the integrand of a value into that of the value and its whitened gradient."""
    integrand.batch.terms["error"] *= _MAX_SCORE
    integrand = Integrand(
        integrand.batch._replace(parameters=np.array(layouts, np.int64)),
        kernels,
        integrand.evaluation_time_ns * _EVALUATIONS_PER_SCORE,
        output_count=layouts[-1].end,
        tail_factor=_MAX_TAIL_SCORE,
        widening=_SCORE_WIDENING,
    )
    if integrand.batch.dimension >= _MIN_PATHWISE_DIMENSION:
        _select_variants(integrand)
    return integrand


def _select_variants(integrand: Integrand) -> None:
    """Give each integral the pathwise form where it is safe, unless that adds variance."""
    batch, terms = integrand.batch, integrand.batch.terms
    score_variances = estimate_pilot_variances(integrand)
    time_ns = batch.dimension * terms["evaluations_per_point"].sum() * integrand.evaluation_time_ns
    run_parallel(gradients.mark_pathwise_terms, terms.size, time_ns, batch)
    is_preferred = estimate_pilot_variances(integrand) < _PATHWISE_PREFERENCE * score_variances
    terms["variant"][~is_preferred] = gradients.SCORE


def _convert_scores(
    outputs: Array, layout: _ScoreLayout, g: GaussianMixture, transform: Array | None = None
) -> MixtureGradient:
    """Convert whitened gradients, shape (..., outputs), to the mixture's own parameters.

    `transform` is the linear map, if any, that made `g` diagonal before it was integrated.
    """
    batch_shape, covariances = outputs.shape[:-1], g.compact_covariances
    locations = outputs[..., layout.location_start : layout.covariance_start]
    locations = locations.reshape(*batch_shape, g.n_components, 1 + g.dimension)
    log_weights, means = locations[..., 0], locations[..., 1:]
    log_weights = log_weights - g.weights * log_weights.sum(axis=-1, keepdims=True)
    entries = outputs[..., layout.covariance_start : layout.end]
    match g.covariance_type:
        case "diag":
            entries = entries.reshape(means.shape)
            return MixtureGradient(log_weights, means / np.sqrt(covariances), entries / covariances)
        case "spherical":
            means = means if transform is None else means @ transform  # It is a rotation.
            means = means / np.sqrt(covariances)[..., None]
            return MixtureGradient(log_weights, means, entries / covariances)
        case "tied":
            if transform is None:
                whitening = np.linalg.inv(np.linalg.cholesky(covariances))
            else:
                variances = np.vecdot(transform @ covariances, transform)
                whitening = transform / np.sqrt(variances)[..., None]
            return MixtureGradient(
                log_weights, means @ whitening, _transform_matrices(entries, whitening)
            )
        case _:
            whitening = np.linalg.inv(g.cholesky)
            entries = entries.reshape(*means.shape[:-1], layout.covariance_stride)
            means = np.vecmat(means, whitening)
            return MixtureGradient(log_weights, means, _transform_matrices(entries, whitening))


def _transform_matrices(triangles: Array, whitening: Array) -> Array:
    """Return Wᵀ G W, for symmetric matrices G given by their row-major lower triangles."""
    dimension = whitening.shape[-1]
    rows, columns = get_triangle_indices(dimension)
    matrices = np.empty((*triangles.shape[:-1], dimension, dimension))
    matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
    matrices = whitening.mT @ matrices @ whitening
    return (matrices + matrices.mT) / 2
