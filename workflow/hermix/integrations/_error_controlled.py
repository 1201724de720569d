"""The error-controlled measures, in any array framework.

Each is a linear combination of the library's entropy and KL divergence. The framework
differentiates the combination, and the marginals and classes that it is taken of.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from hermix._typing import Shape
from hermix.integrations._distributions import read_mixture
from hermix.integrations._host import COVARIANCE_NDIMS
from hermix.integrations._stochastic import Framework, Tensor, broadcast_shapes


class _Mixture(NamedTuple):
    """A mixture whose arrays have all their axes, and equally many batch axes."""

    weights: Tensor
    means: Tensor
    covariances: Tensor
    covariance_type: str

    @property
    def core_ndims(self) -> tuple[int, int, int]:
        """The number of axes of each array that are not batch axes."""
        return 1, 2, COVARIANCE_NDIMS[self.covariance_type]

    def reshape_arrays(self, shapes: Sequence[Shape]) -> _Mixture:
        """Return the mixture with one new shape for each array."""
        return _Mixture(
            self.weights.reshape(shapes[0]),
            self.means.reshape(shapes[1]),
            self.covariances.reshape(shapes[2]),
            self.covariance_type,
        )


class ErrorControlledMeasures:
    """The functions that `hermix.integrations.jax` and `.torch` both export.

    `call_library(covariance_types, tol, max_evaluations, arrays)` differentiates a `LibraryCall`.
    `resolve_shapes` calls `hermix.resolve_parameter_shapes`.
    """

    def __init__(
        self,
        framework: Framework,
        call_library: Callable[..., Tensor],
        resolve_shapes: Callable[..., Any],
    ) -> None:
        self._resolve_shapes = resolve_shapes
        self._framework = framework
        self._call_library = call_library

    def estimate_entropy(
        self,
        weights: Any,
        means: Any = None,
        covariances: Any = None,
        tol: float = 1e-3,
        *,
        covariance_type: str = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute the differential entropy, in nats, with first derivatives.

        Parameters
        ----------
        weights, means, covariances : array_like
            As for `hermix.GaussianMixture`. The derivative for a weight of exactly 0 is reported
            as 0. Alternatively, `weights` alone is a tuple of the three, a normal distribution or
            a `MixtureSameFamily` of them.
        tol : float
            As for `hermix.estimate_entropy_gradient`. It must be a Python number.
        covariance_type : {"full", "cholesky", "tied", "diag", "spherical"}
            With "cholesky", `covariances` holds lower Cholesky factors of shape (..., K, d, d).
        max_evaluations : float, optional
            As for `hermix.entropy`.

        Returns
        -------
        array
            With the batch's shape, and the arguments' dtype and device. It is NaN in each row that
            has a non-finite parameter.

        Raises
        ------
        ToleranceError, ValueError
            As `hermix.entropy` does. In compiled or vectorised code, such a row is NaN instead.
        """
        if (means is None) != (covariances is None):
            raise ValueError(
                "give both means and covariances; with a distribution, tol is a keyword"
            )
        g = weights if means is None else (weights, means, covariances)
        mixtures = self._read_mixtures({"g": g}, covariance_type)
        return self._compute_term(mixtures, tol, max_evaluations)

    def estimate_kl_divergence(
        self,
        p: Any,
        q: Any,
        tol: float = 1e-3,
        *,
        covariance_type: str | tuple[str, str] = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute KL(p ‖ q) to within `tol` · max(1, KL), with first derivatives for both.

        `p` and `q` are tuples (weights, means, covariances) or distributions, whose batch shapes
        broadcast. `covariance_type` is that of both, or a pair. The rest is as for
        `estimate_entropy`.
        """
        mixtures = self._read_mixtures({"p": p, "q": q}, covariance_type)
        return self._compute_term(mixtures, tol, max_evaluations)

    def estimate_cross_entropy(
        self,
        p: Any,
        q: Any,
        *,
        tol: float = 1e-3,
        covariance_type: str | tuple[str, str] = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute H(p) + KL(p ‖ q), with the arguments and `tol` of `estimate_kl_divergence`."""
        p, q = self._read_mixtures({"p": p, "q": q}, covariance_type)
        budget = tol, max_evaluations, 1 / 2
        return self._compute_term([p], *budget) + self._compute_term([p, q], *budget)

    def estimate_js_divergence(
        self,
        p: Any,
        q: Any,
        *,
        tol: float = 1e-3,
        covariance_type: str | tuple[str, str] = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute the Jensen–Shannon divergence, with the arguments of `estimate_kl_divergence`."""
        p, q = self._read_mixtures({"p": p, "q": q}, covariance_type)
        budget = tol, max_evaluations, 1 / 2
        mean_entropy = (self._compute_term([p], *budget) + self._compute_term([q], *budget)) / 2
        combined = _combine_mixtures(self._framework, p, q)
        return self._clip_negative(self._compute_term([combined], *budget) - mean_entropy)

    def estimate_label_information(
        self,
        g: Any,
        labels: Sequence[Hashable] | None = None,
        *,
        tol: float = 1e-3,
        covariance_type: str = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute the information between a sample and its component's label: the BALD score.

        `g` is a tuple (weights, means, covariances) or a distribution. `labels` is a list or a
        NumPy array with each component's class; by default, each is its own class. The rest is as
        for `estimate_entropy`.
        """
        xp, (g,) = self._framework.xp, self._read_mixtures({"g": g}, covariance_type)
        budget = tol, max_evaluations, 1 / 2
        value = self._compute_term([g], *budget)
        weights = g.weights / g.weights.sum(-1)[..., None]
        for indices in _group_components(labels, weights.shape[-1]):
            class_weights = weights[..., indices]
            probabilities = class_weights.sum(-1)
            is_tied = g.covariance_type == "tied"
            component_index = (
                ...,
                indices,
                *[slice(None)] * (COVARIANCE_NDIMS[g.covariance_type] - 1),
            )
            classes = _Mixture(
                xp.where(probabilities[..., None] > 0, class_weights, 1.0),
                g.means[..., indices, :],
                g.covariances[..., None, :, :] if is_tied else g.covariances[component_index],
                g.covariance_type,
            )
            value = value - (probabilities * self._compute_term([classes], *budget)).sum(-1)
        return self._clip_negative(value)

    def estimate_mutual_information(
        self,
        g: Any,
        coordinates: Sequence[int],
        *,
        other: Sequence[int] | None = None,
        given: Sequence[int] = (),
        tol: float = 1e-3,
        covariance_type: str = "full",
        max_evaluations: float | None = None,
    ) -> Tensor:
        """Compute I(coordinates; other | given), with the blocks of `hermix.mutual_information`.

        `g` is a tuple (weights, means, covariances) or a distribution. The rest is as for
        `estimate_entropy`.
        """
        (g,) = self._read_mixtures({"g": g}, covariance_type)
        dimension = g.means.shape[-1]
        first = _validate_block("coordinates", coordinates, dimension)
        condition = _validate_block("given", given, dimension)
        if other is None:
            other = [axis for axis in range(dimension) if axis not in first + condition]
        second = _validate_block("other", other, dimension)
        joint = first + second + condition
        if not (first and second) or len(set(joint)) < len(joint):
            raise ValueError(
                f"coordinates, other and given must be disjoint, and only given may be empty; got "
                f"{first}, {second} and {condition}"
            )
        terms = [(1, first + condition), (1, second + condition), (-1, joint)]
        terms += [(-1, condition)] if condition else []
        budget = tol, max_evaluations, 1 / len(terms)
        entropies = [
            sign * self._compute_term([_select_coordinates(self._framework.xp, g, axes)], *budget)
            for sign, axes in terms
        ]
        return self._clip_negative(sum(entropies))

    def _read_mixtures(
        self, arguments: dict[str, Any], covariance_type: str | tuple[str, str]
    ) -> list[_Mixture]:
        """Convert tuples and distributions. This checks all that does not depend on values."""
        framework, count = self._framework, len(arguments)
        types = [covariance_type] * count if isinstance(covariance_type, str) else covariance_type
        if len(types) != count or any(name not in COVARIANCE_NDIMS for name in types):
            raise ValueError(
                f"covariance_type must be one of {list(COVARIANCE_NDIMS)} for each mixture, not "
                f"{covariance_type!r}"
            )
        if covariance_type != "full" and not any(
            isinstance(g, tuple | list) for g in arguments.values()
        ):
            raise ValueError("a distribution has its own covariance type; omit covariance_type")
        arrays = framework.convert_arrays(
            [array for name, g in arguments.items() for array in read_mixture(framework, name, g)]
        )
        mixtures = []
        for index, (argument, name) in enumerate(zip(arguments.values(), types, strict=True)):
            g = _Mixture(arrays[3 * index], arrays[3 * index + 1], arrays[3 * index + 2], name)
            if not isinstance(argument, tuple | list):
                is_diagonal = g.means.ndim == g.covariances.ndim
                g = _Mixture(
                    framework.xp.exp(framework.log_softmax(g.weights, -1)),
                    g.means,
                    g.covariances * abs(g.covariances) if is_diagonal else g.covariances,
                    "diag" if is_diagonal else "cholesky",
                )
            mixtures.append(self._complete_axes(g))
        dimensions = [g.means.shape[-1] for g in mixtures]
        if dimensions[0] != dimensions[-1]:
            raise ValueError(f"p and q must have one dimension, not {dimensions}")
        batch_shapes = [
            array.shape[:-ndim]
            for g in mixtures
            for array, ndim in zip(g[:3], g.core_ndims, strict=True)
        ]
        batch_ndim = len(broadcast_shapes(batch_shapes))
        return [
            g.reshape_arrays(
                [
                    (1,) * (batch_ndim + ndim - array.ndim) + tuple(array.shape)
                    for array, ndim in zip(g[:3], g.core_ndims, strict=True)
                ]
            )
            for g in mixtures
        ]

    def _complete_axes(self, g: _Mixture) -> _Mixture:
        """Add the axes that a univariate mixture may omit, or raise if the shapes disagree."""
        shapes, core_shape = [tuple(array.shape) for array in g[:3]], tuple(g.means.shape[-2:])
        start = int(g.covariance_type == "tied")
        covariance_shape = (core_shape + core_shape[1:])[start:][: g.core_ndims[2]]
        is_complete = g.means.ndim > 1 and shapes[0][-1:] == core_shape[:1]
        if is_complete and shapes[2][-g.core_ndims[2] :] == covariance_shape:
            return g
        library_type = "full" if g.covariance_type == "cholesky" else g.covariance_type
        return g.reshape_arrays(self._resolve_shapes(*shapes, library_type)[1])

    def _compute_term(
        self, mixtures: list[_Mixture], tol: float, max_evaluations: float | None, share: float = 1
    ) -> Tensor:
        """Return the entropy of one mixture or the divergence of two, to `share` times `tol`."""
        if not (isinstance(tol, Real) and 0 < tol < math.inf):
            raise ValueError(f"tol must be a positive Python number, not {tol!r}")
        if not (max_evaluations is None or max_evaluations > 0):
            raise ValueError(f"max_evaluations must be positive, not {max_evaluations!r}")
        types = [g.covariance_type for g in mixtures]
        arrays = [array for g in mixtures for array in g[:3]]
        return self._call_library(types, share * float(tol), max_evaluations, arrays)

    def _clip_negative(self, value: Tensor) -> Tensor:
        """Raise a negative value to 0, and keep its gradient."""
        return value - self._framework.stop_gradient(value.clip(max=0))


def _validate_block(name: str, block: Any, dimension: int) -> list[int]:
    axes = [block] if isinstance(block, Integral) else list(block)
    if not all(isinstance(axis, Integral) and -dimension <= int(axis) < dimension for axis in axes):
        raise ValueError(f"{name} must list integers from 0 to {dimension - 1}, not {block!r}")
    return [int(axis) % dimension for axis in axes]


def _group_components(labels: Any, component_count: int) -> list[list[list[int]]]:
    """Return component indices of shape (classes, size) for each size of class."""
    labels = range(component_count) if labels is None else labels
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != component_count:
        raise ValueError(f"labels must have {component_count} entries, not {len(labels)}")
    classes: dict[Hashable, list[int]] = {}
    for index, label in enumerate(labels):
        classes.setdefault(label, []).append(index)
    classes_by_size: dict[int, list[list[int]]] = {}
    for indices in classes.values():
        classes_by_size.setdefault(len(indices), []).append(indices)
    return list(classes_by_size.values())


def _select_coordinates(xp: Any, g: _Mixture, axes: list[int]) -> _Mixture:
    """Return the marginal of `axes`, in increasing order."""
    axes, covariances = sorted(axes), g.covariances
    if g.covariance_type == "diag":
        covariances = covariances[..., axes]
    elif g.covariance_type == "cholesky" and axes[-1] >= len(axes):
        # A QR decomposition factorises F Fᵀ without forming it, which would lose half the digits.
        lower = xp.linalg.qr(covariances[..., axes, :].mT)[1].mT
        covariances = lower * xp.sign(xp.linalg.diagonal(lower))[..., None, :]
    elif g.covariance_type != "spherical":
        covariances = covariances[..., axes, :][..., axes]
    return _Mixture(g.weights, g.means[..., axes], covariances, g.covariance_type)


def _combine_mixtures(framework: Framework, p: _Mixture, q: _Mixture) -> _Mixture:
    """Return (p + q) / 2, in a covariance type that holds both."""
    xp, types = framework.xp, {p.covariance_type, q.covariance_type}
    joint_type = (
        "cholesky" if "cholesky" in types else "full" if types & {"full", "tied"} else "diag"
    )
    batch_ndim = p.weights.ndim - 1
    batch_shape = broadcast_shapes([array.shape[:batch_ndim] for array in p[:3] + q[:3]])
    parts = []
    for g in (p, q):
        shape = (*batch_shape, *g.means.shape[-2:])
        covariances = _convert_covariances(framework, g, joint_type)
        parts.append(
            [
                xp.broadcast_to(g.weights / g.weights.sum(-1)[..., None], shape[:-1]),
                xp.broadcast_to(g.means, shape),
                xp.broadcast_to(covariances, shape if joint_type == "diag" else shape + shape[-1:]),
            ]
        )
    arrays = [xp.concat(list(pair), axis=batch_ndim) for pair in zip(*parts, strict=True)]
    return _Mixture(arrays[0], arrays[1], arrays[2], joint_type)


def _convert_covariances(framework: Framework, g: _Mixture, covariance_type: str) -> Tensor:
    """Return covariances that broadcast to those of a more general type: diag, full or cholesky."""
    xp, covariances = framework.xp, g.covariances
    if g.covariance_type == "spherical":
        covariances = covariances[..., None]
    elif g.covariance_type == "tied":
        covariances = covariances[..., None, :, :]
    if covariance_type in ("diag", g.covariance_type):
        return covariances
    if g.covariance_type in ("diag", "spherical"):
        diagonals = xp.sqrt(covariances) if covariance_type == "cholesky" else covariances
        return diagonals[..., None] * framework.build_identity(g.means.shape[-1], g.means)
    return xp.linalg.cholesky(covariances) if covariance_type == "cholesky" else covariances
