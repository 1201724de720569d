"""Information measures that are sums of entropies: mutual information and its relatives."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from hermix._typing import Array
from hermix.cubature import kde
from hermix.cubature.estimate import Estimate, check_tolerance, unpack_estimate
from hermix.kernels.cubature import lattice
from hermix.measures.entropy_sums import (
    build_entropy_summand,
    integrate_sum,
    sum_marginal_entropies,
)
from hermix.measures.information import (
    MAX_EVALUATIONS,
    find_pending_indices,
    integrate_entropy,
    validate_budget,
)
from hermix.measures.reweighting import build_outcome_summand
from hermix.mixture.gaussian_mixture import GaussianMixture, validate_mixture, whiten_tied
from hermix.mixture.operations import combine_mixtures, list_other_coordinates, select_components
from hermix.mixture.pairing import diagonalise_pair, find_unequal_pairs, validate_pair
from hermix.mixture.validation import validate_coordinates

_MIXTURE_FRACTION = 0.7  # Of the tolerance. The entropies of the classes are cheaper.


def mutual_information(
    g: GaussianMixture,
    coordinates: Sequence[int],
    tol: float = 1e-3,
    *,
    other: Sequence[int] | None = None,
    given: Sequence[int] | None = None,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the mutual information between two blocks of coordinates, to within `tol`.

    Parameters
    ----------
    g : GaussianMixture
    coordinates : sequence of int
        The first block.
    tol : float
        The absolute error allowed, in nats.
    other : sequence of int, optional
        The second block. By default, all coordinates outside `coordinates` and `given`.
    given : sequence of int, optional
        A third block, to condition on. Coordinates in no block are marginalised out.
    max_evaluations : float
        The approximate limit on component densities evaluated for one mixture.

    Returns
    -------
    Estimate
        I(coordinates; other | given) in nats, with the batch's shape.

    Raises
    ------
    ValueError
        If the blocks overlap, one of the first two is empty, or a coordinate is out of range.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Examples
    --------
    Three coordinates share one bit, which the third reveals.

    >>> g = GaussianMixture([1, 1], [[-9, -9, -9], [9, 9, 9]], [np.eye(3), np.eye(3)])
    >>> print(f"{mutual_information(g, [0], other=[1]).value / np.log(2):.2f} bit")
    1.00 bit
    >>> print(f"{mutual_information(g, [0], other=[1], given=[2]).value / np.log(2):.2f} bit")
    0.00 bit
    """
    if np.iterable(tol) and not isinstance(tol, str):
        raise ValueError(
            f"tol must be a number, not {tol!r}; to name the second block, pass other={tol!r}"
        )
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    dimension = validate_mixture("g", g).dimension
    first = validate_coordinates(coordinates, dimension)
    is_conditional = given is not None and np.size(given) > 0
    condition = validate_coordinates(given, dimension, "given") if is_conditional else []
    if other is None:
        name = "coordinates with given" if condition else "coordinates"
        second = list_other_coordinates(first + condition, dimension, name)
    else:
        second = validate_coordinates(other, dimension, "other")
    if len(set(every := first + second + condition)) < len(every):
        raise ValueError(
            f"coordinates, other and given must be disjoint; got {first}, {second} and {condition}"
        )
    blocks = [(1, first + condition), (1, second + condition), (-1, every)]
    blocks += [(-1, condition)] if condition else []
    integrate = partial(kde.integrate_entropy_sum, terms=blocks)
    if len(every) > lattice.MAX_DIMENSION and (
        total := _integrate_kdes(
            integrate, {"g": g}, np.ones(g.batch_shape, bool), tol, max_evaluations
        )
    ):
        return check_tolerance(total, tol)
    total = sum_marginal_entropies(g, blocks, tol, max_evaluations)
    return check_tolerance(Estimate(np.maximum(total.value, 0), total.error), tol)


def estimate_js_divergence(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the Jensen–Shannon divergence H((p + q)/2) - (H(p) + H(q))/2, to within `tol`.

    Parameters
    ----------
    p, q : GaussianMixture
        Of equal dimension. Their batches broadcast, so `g[:, None]` and `g` give a pairwise matrix.
    tol : float
        The absolute error allowed, in nats.
    max_evaluations : float
        The approximate limit on component densities evaluated for one pair.

    Returns
    -------
    Estimate
        From 0 to log 2 nats, with the broadcast batch shape. Its square root is a metric.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    References
    ----------
    Lin, "Divergence measures based on the Shannon entropy", IEEE Transactions on Information
    Theory 37(1), 1991.

    Examples
    --------
    >>> g = GaussianMixture([1], [[[0]], [[2]], [[50]]], [[[1]]])
    >>> estimate_js_divergence(g[:, None], g).value.round(2)
    array([[0.  , 0.34, 0.69],
           [0.34, 0.  , 0.69],
           [0.69, 0.69, 0.  ]])
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    batch_shape = validate_pair(p, q)
    is_unequal = np.zeros(batch_shape, dtype=bool)
    is_unequal.flat[find_unequal_pairs(p, q, batch_shape)] = True
    if not is_unequal.any():
        return Estimate(*np.zeros((2, *batch_shape)))
    if total := _integrate_kdes(
        kde.integrate_js_divergence, {"p": p, "q": q}, is_unequal, tol, max_evaluations
    ):
        return check_tolerance(Estimate(np.minimum(total.value, math.log(2)), total.error), tol)
    p, q, _ = diagonalise_pair(p, q)  # Two tied mixtures would otherwise combine into a full one.
    combined = combine_mixtures([p, q])
    if p.dimension <= lattice.MAX_DIMENSION:
        groups = [
            [build_entropy_summand(1.0, combined)],
            [build_entropy_summand(-0.5, p), build_entropy_summand(-0.5, q)],
        ]
    else:  # The information about the source is one integral, and has a much smaller variance.
        is_from_p = 1.0 * (np.arange(combined.n_components) < p.n_components)
        groups = [[build_outcome_summand(combined, is_from_p, -1)._replace(coefficient=-1)]]
    total = integrate_sum(groups, tol, max_evaluations)
    value = np.clip(total.value, 0, math.log(2))
    return check_tolerance(Estimate(*np.where(is_unequal, [value, total.error], 0.0)), tol)


def estimate_label_information(
    g: GaussianMixture,
    labels: ArrayLike | None = None,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the mutual information between a sample and its component's label, to within `tol`.

    This is H(g) less the mean entropy of the classes. It is the information of a channel with
    discrete inputs and Gaussian noise, and the BALD score of an ensemble of predictive densities.

    Parameters
    ----------
    g : GaussianMixture
    labels : array_like, shape (K,), optional
        The class of each component, as numbers or strings. By default, each is its own class.
    tol : float
        The absolute error allowed, in nats.
    max_evaluations : float
        The approximate limit on component densities evaluated for one mixture.

    Returns
    -------
    Estimate
        From 0 to the entropy of the label, in nats, with the batch's shape.

    Raises
    ------
    ValueError
        If `labels` does not have one comparable entry per component.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    References
    ----------
    Houlsby, Huszár, Ghahramani and Lengyel, "Bayesian active learning for classification and
    preference learning", arXiv:1112.5745.

    Examples
    --------
    The capacity of the binary-input Gaussian channel at 0 dB:

    >>> channel = GaussianMixture([1, 1], [-1, 1], [1, 1])
    >>> print(f"{estimate_label_information(channel, tol=1e-9).value / np.log(2):.6f} bit")
    0.485944 bit
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    classes = _group_components(labels, validate_mixture("g", g).n_components)
    if sum(len(indices) for indices in classes) == 1:
        return Estimate(*np.zeros((2, *g.batch_shape)))
    # A class of one component has an entropy in closed form, and needs none of the tolerance.
    total_tol = tol * (_MIXTURE_FRACTION if classes[-1].shape[1] > 1 else 0.99)
    total = integrate_entropy(g, total_tol, max_evaluations / 2)
    g, log_determinants = whiten_tied(g)  # So that the classes need no matrix each.
    value, error = total.value - log_determinants, total.error
    label_entropy = np.zeros(g.batch_shape)
    for indices in classes:
        weights = g.weights[..., indices]
        probabilities = weights.sum(axis=-1)
        budget = max_evaluations / 2 * indices.shape[1] / g.n_components
        within = integrate_entropy(select_components(g, indices, weights), tol - total_tol, budget)
        value = value - np.vecdot(probabilities, within.value)
        error = error + np.vecdot(probabilities, within.error)
        label_entropy += entr(probabilities).sum(axis=-1)
    return check_tolerance(Estimate(np.clip(value, 0, np.maximum(label_entropy, 0)), error), tol)


def _integrate_kdes(
    integrate: Callable[..., tuple[float, float] | None],
    mixtures: dict[str, GaussianMixture],
    is_needed: Array,
    tol: float,
    max_evaluations: float,
) -> Estimate | None:
    """Return a non-negative measure of KDEs, or None if a sum of entropies may do better."""
    if max(g.n_components for g in mixtures.values()) < kde.MIN_COMPONENTS:
        return None
    results = np.zeros((2, is_needed.size))
    indices, batch_shape = np.flatnonzero(is_needed), is_needed.shape
    integrate = partial(integrate, tol=tol, max_evaluations=max_evaluations)
    results[:, indices] = kde.integrate_batch(integrate, [*mixtures.values()], batch_shape, indices)
    if len(find_pending_indices(results[1], tol, **mixtures)):
        return None
    return unpack_estimate(np.maximum(results, 0), batch_shape)


def _group_components(labels: ArrayLike | None, component_count: int) -> list[Array]:
    """Return component indices of shape (classes, size) for each class size, in increasing size."""
    array = np.arange(component_count) if labels is None else np.asarray(labels)
    if array.shape != (component_count,):
        raise ValueError(f"labels must have shape ({component_count},), not {array.shape}")
    try:
        _, class_indices, sizes = np.unique(array, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise ValueError(f"labels must be all numbers or all strings ({error})") from None
    order = class_indices.argsort(kind="stable")
    sorted_sizes = sizes[class_indices[order]]
    return [order[sorted_sizes == size].reshape(-1, size) for size in np.unique(sizes)]
