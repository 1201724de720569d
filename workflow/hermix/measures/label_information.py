"""The mutual information between a sample and the label of its component."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from hermix._typing import Array
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.planner import MAX_EVALUATIONS, validate_budget
from hermix.kernels.gaussian.layout import LOG_PEAK
from hermix.measures.entropy import integrate_entropy
from hermix.mixture.combination import select_components
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, whiten_tied
from hermix.mixture.parameters import validate_mixture

_MIXTURE_FRACTION = 0.7  # Of the tolerance. The entropies of the classes are cheaper.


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
    value, error, count = total.value - log_determinants, total.error, total.evaluation_count
    label_entropy: Array | float = 0.0
    for indices in classes:
        weights = g.weights[..., indices]
        probabilities = weights.sum(axis=-1)
        class_entropy = entr(probabilities).sum(axis=-1)
        label_entropy = label_entropy + class_entropy
        if indices.shape[1] == 1:  # H(N) = d/2 + log w - log-peak.
            log_peaks = get_packed_components(g)[..., LOG_PEAK].reshape(g.weights.shape)
            entropies = g.dimension / 2 - log_peaks[..., indices[:, 0]]
            value = value + class_entropy - np.vecdot(probabilities, entropies)
            continue
        budget = max_evaluations / 2 * indices.shape[1] / g.n_components
        within = integrate_entropy(select_components(g, indices, weights), tol - total_tol, budget)
        value = value - np.vecdot(probabilities, within.value)
        error = error + np.vecdot(probabilities, within.error)
        count = count + within.evaluation_count.sum(axis=-1)
    value = np.maximum(np.minimum(value, label_entropy), 0.0)
    return check_tolerance(Estimate(value, error, method=total.method, evaluation_count=count), tol)


def _group_components(labels: ArrayLike | None, component_count: int) -> list[Array]:
    """Return component indices of shape (classes, size) for each class size, in increasing size."""
    if labels is None:
        return [np.arange(component_count)[:, None]]
    array = np.asarray(labels)
    if array.shape != (component_count,):
        raise ValueError(f"labels must have shape ({component_count},), not {array.shape}")
    try:
        _, class_indices, sizes = np.unique(array, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise ValueError(f"labels must be all numbers or all strings ({error})") from None
    order = class_indices.argsort(kind="stable")
    sorted_sizes = sizes[class_indices[order]]
    return [order[sorted_sizes == size].reshape(-1, size) for size in np.unique(sizes)]
