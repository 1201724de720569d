"""The entropy and the KL divergence with their gradients, to a stated tolerance."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix._validation import validate_finite_array
from hermix.cubature.componentwise.adaptive import (
    Integrand,
    estimate_pilot_variances,
    integrate_to_tolerance,
)
from hermix.cubature.componentwise.integrands import (
    PRUNED_FRACTION,
    build_divergence_integrand,
    build_entropy_integrand,
    estimate_pair_time_ns,
    integrate_to_relative_tolerance,
    remove_pruned_components,
)
from hermix.cubature.componentwise.terms import MAX_COMPONENTS, METHOD
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.planner import MAX_EVALUATIONS, build_estimate, validate_budget
from hermix.kernels.cubature.adaptive import IntegrationKernels
from hermix.kernels.integrands import gradients
from hermix.measures.scores import (
    MixtureGradient,
    ScoreLayout,
    build_score_layout,
    convert_scores,
    remove_net_translation,
    select_scores,
)
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, whiten_tied
from hermix.mixture.pairing import (
    MixturePair,
    broadcast_indices,
    diagonalise_pair,
    find_unequal_pairs,
    get_block_size,
    iterate_row_blocks,
    validate_pair,
)
from hermix.mixture.parameters import validate_mixture

_BLOCK_OUTPUTS = 2**16
_MAX_SCORE = 50  # The size of a whitened score where a pruned pair of components overlaps.
_MAX_TAIL_SCORE = 20  # The same at the edge of a lattice.
_PATHWISE_PREFERENCE = 2  # In pilot variance, which understates the pathwise form's advantage.
_MIN_PATHWISE_DIMENSION = 3  # Below it, most terms use a lattice, where variance is irrelevant.
_EVALUATIONS_PER_SCORE = 3  # A neighbour's scores take this many times the time of its density.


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
        With respect to each mixture, with the joint batch shape. If `batch_weights` was given,
        each has its own mixture's batch shape.
    """

    p: MixtureGradient
    q: MixtureGradient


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
    layout = build_score_layout(g, start=1)
    whitened, log_determinants = whiten_tied(g)
    components = get_packed_components(whitened)
    outputs, results = np.empty((len(components), layout.end)), np.empty((3, len(components)))
    block_size = _get_gradient_block_size(layout.end, whitened)
    pruned_error = PRUNED_FRACTION * tol / _MAX_SCORE
    for block in iterate_blocks(len(components), block_size):
        integrand = build_entropy_integrand(
            components[block], g.dimension, pruned_error, max_evaluations
        )
        integrand = _add_gradient_outputs(integrand, gradients.ENTROPY_GRADIENT_KERNELS, layout)
        integrals = integrate_to_tolerance(integrand, tol, max_evaluations)
        scores, rows = outputs[block], components[block]
        scores[...] = integrals.outputs.sum(axis=(1, 2))
        gradients.add_basic_bound_gradients(integrand.batch, scores)
        remove_net_translation(scores, integrals.errors, g.dimension, (rows, layout))
        results[:, block] = integrals.values, integrals.errors, integrals.evaluation_counts
    results[0] += np.ravel(log_determinants)
    gradient = EntropyGradient(
        **_describe_results(results, g.batch_shape),
        **vars(convert_scores(outputs.reshape(*g.batch_shape, layout.end), layout, g)),
    )
    return check_tolerance(gradient, tol)


def estimate_kl_gradient(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    batch_weights: ArrayLike | None = None,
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
    batch_weights : array_like, optional
        Broadcasts to the joint batch shape. The gradients are then those of Σ batch_weights · KL,
        so a mixture that the batch shares gets one gradient and not one for each pair.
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
    p_layout = build_score_layout(p, start=1)
    q_layout = build_score_layout(q, start=p_layout.end)
    pair, indices = diagonalise_pair(p, q), find_unequal_pairs(p, q, batch_shape)
    results, shapes = np.zeros((3, math.prod(batch_shape))), [batch_shape, batch_shape]
    weights, targets = np.ones(results.shape[1]), 2 * [np.arange(results.shape[1])]
    if batch_weights is not None:
        weights, shapes = (
            _flatten_weights(batch_weights, batch_shape),
            [p.batch_shape, q.batch_shape],
        )
        targets = [broadcast_indices(g, batch_shape) for g in (p, q)]
        # Scores in different coordinates cannot be summed.
        if pair.transform is not None and pair.transform.ndim > 2:
            pair = MixturePair(p, q, None)
    outputs = [
        np.zeros((math.prod(shape), layout.end - layout.location_start))
        for shape, layout in zip(shapes, (p_layout, q_layout), strict=True)
    ]
    block_size = _get_gradient_block_size(q_layout.end, pair.p, pair.q)
    pruned_error = PRUNED_FRACTION * tol / _MAX_SCORE
    for selection, (p_rows, q_rows) in iterate_row_blocks(
        pair[:2], batch_shape, indices, block_size
    ):
        block = indices[selection]
        integrand = build_divergence_integrand(
            p_rows, q_rows, p.dimension, pruned_error, max_evaluations
        )
        used_layout, q_columns = q_layout, np.arange(q_layout.end - p_layout.end)
        if block_size == 1:  # So many scores would take far longer than the few that are not zero.
            integrand, used = remove_pruned_components(integrand)
            used_layout, q_columns = select_scores(q_layout, q, used)
        kernels = gradients.DIVERGENCE_GRADIENT_KERNELS
        integrand = _add_gradient_outputs(integrand, kernels, p_layout, used_layout)
        integrals = integrate_to_relative_tolerance(integrand, tol, max_evaluations)
        scores = integrals.outputs.sum(axis=(1, 2))
        time_ns = p.dimension * p_rows.size
        run_parallel(gradients.add_control_gradients, len(block), time_ns, integrand.batch, scores)
        mixtures = (p_rows, p_layout), (integrand.batch.q_components, used_layout)
        remove_net_translation(scores, integrals.errors, p.dimension, *mixtures)
        scores *= weights[block, None]
        np.add.at(outputs[0], targets[0][block], scores[:, 1 : p_layout.end])
        np.add.at(outputs[1], (targets[1][block, None], q_columns), scores[:, p_layout.end :])
        results[:, block] = integrals.values, integrals.errors, integrals.evaluation_counts
    results[0] = np.maximum(results[0], 0)
    p_gradient, q_gradient = (
        convert_scores(
            output.reshape(*shape, output.shape[1]), build_score_layout(g, 0), g, pair.transform
        )
        for output, shape, g in zip(outputs, shapes, (p, q), strict=True)
    )
    gradient = KLGradient(**_describe_results(results, batch_shape), p=p_gradient, q=q_gradient)
    return check_tolerance(gradient, tol * np.maximum(1, gradient.value))


def _flatten_weights(batch_weights: ArrayLike, batch_shape: Shape) -> Array:
    weights = validate_finite_array("batch_weights", batch_weights)
    try:
        return np.broadcast_to(weights, batch_shape).ravel()
    except ValueError:
        raise ValueError(
            f"batch_weights has shape {weights.shape}, which does not broadcast to the joint batch "
            f"shape {batch_shape}"
        ) from None


def _describe_results(results: Array, batch_shape: Shape) -> dict[str, Any]:
    """Return the fields of an `Estimate`, from flat values, errors and evaluation counts."""
    return vars(build_estimate(results, np.full(results.shape[1], METHOD, object), batch_shape))


def _validate_component_count(name: str, g: GaussianMixture) -> None:
    if g.n_components > MAX_COMPONENTS:
        raise ValueError(
            f"{name}.n_components ({g.n_components}) is over the limit of {MAX_COMPONENTS} for a "
            f"gradient; use fewer"
        )


def _get_gradient_block_size(output_count: int, *mixtures: GaussianMixture) -> int:
    limits = [get_block_size(get_packed_components(g)) for g in mixtures]
    return min(*limits, max(_BLOCK_OUTPUTS // output_count, 1))


def _add_gradient_outputs(
    integrand: Integrand, kernels: IntegrationKernels, *layouts: ScoreLayout
) -> Integrand:
    """Turn the integrand of a value into that of the value and its whitened gradient."""
    integrand.batch.terms["error"] *= _MAX_SCORE
    integrand = Integrand(
        integrand.batch._replace(parameters=np.array(layouts, np.int64)),
        kernels,
        integrand.evaluation_time_ns * _EVALUATIONS_PER_SCORE,
        output_count=layouts[-1].end,
        tail_factor=_MAX_TAIL_SCORE,
    )
    _select_variants(integrand)
    return integrand


def _select_variants(integrand: Integrand) -> None:
    """Give each integral the pathwise form where it is safe, unless that adds variance."""
    batch, terms = integrand.batch, integrand.batch.terms
    time_ns = terms["evaluations_per_point"].sum() * estimate_pair_time_ns(batch)
    run_parallel(gradients.mark_pathwise_terms, terms.size, time_ns, batch)
    variants, is_pathwise = terms["variant"], terms["variant"] == gradients.PATHWISE
    if batch.dimension < _MIN_PATHWISE_DIMENSION or not terms["magnitude"][is_pathwise].any():
        variants[is_pathwise] = gradients.SCORE
        return
    pathwise_variances = estimate_pilot_variances(integrand)
    variants[is_pathwise] = gradients.SCORE
    is_preferred = pathwise_variances < _PATHWISE_PREFERENCE * estimate_pilot_variances(integrand)
    variants[is_pathwise & is_preferred[:, None]] = gradients.PATHWISE
