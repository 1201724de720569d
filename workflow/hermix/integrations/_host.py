"""The NumPy side of the error-controlled adapters: one library call for a batch of parameters."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import hermix
from hermix._typing import Array, Shape
from hermix.integrations._stochastic import broadcast_shapes

COVARIANCE_NDIMS = {"full": 3, "cholesky": 3, "tied": 2, "diag": 2, "spherical": 1}


class LibraryCall(NamedTuple):
    """The entropy of one mixture or the KL divergence of two, as a function of flat arguments.

    The arguments are the weights, means and covariances of each mixture in turn. All have the same
    number of batch axes, which broadcast. The results are the value, then optionally its gradient
    for each argument, all with the joint batch shape.
    """

    covariance_types: Sequence[str]  # One for each mixture.
    tol: float
    max_evaluations: float | None
    with_gradients: bool

    def get_result_shapes(self, arrays: Sequence[Any]) -> list[Shape]:
        """Return the shape of each result."""
        batch_ndim = arrays[0].ndim - 1
        batch_shape = broadcast_shapes([array.shape[:batch_ndim] for array in arrays])
        gradient_shapes = [(*batch_shape, *array.shape[batch_ndim:]) for array in arrays]
        return [batch_shape, *gradient_shapes] if self.with_gradients else [batch_shape]

    def compute_results(self, arrays: Sequence[Array], *, can_raise: bool) -> list[Array]:
        """Return the results, with NaN in each row that has a non-finite parameter.

        Unless `can_raise`, rows that are otherwise invalid or that miss `tol` are NaN too.
        """
        shapes = self.get_result_shapes(arrays)
        batch_shape = shapes[0]
        is_finite = np.ones(batch_shape, bool)
        for array in arrays:
            is_finite &= np.isfinite(array).all(axis=tuple(range(len(batch_shape), array.ndim)))
        if is_finite.all():
            try:
                return self._call_library(arrays, can_raise)
            except ValueError:
                if can_raise:
                    raise
        results = [np.full(shape, np.nan) for shape in shapes]
        rows = [np.broadcast_to(a, batch_shape + a.shape[len(batch_shape) :]) for a in arrays]
        # Bisection isolates the invalid rows. The library rejects them before it integrates.
        pending = [np.flatnonzero(is_finite)] if is_finite.any() and is_finite.size > 1 else []
        while pending:
            index = np.unravel_index(flat_indices := pending.pop(), batch_shape)
            try:
                parts = self._call_library([array[index] for array in rows], can_raise)
            except ValueError as error:
                if can_raise:
                    error.add_note("The index counts only the rows whose parameters are finite.")
                    raise
                pending += np.array_split(flat_indices, 2) if len(flat_indices) > 1 else []
            else:
                for result, part in zip(results, parts, strict=True):
                    result[index] = part
        return results

    def _call_library(self, arrays: Sequence[Array], can_raise: bool) -> list[Array]:
        groups = list(
            zip(itertools.batched(arrays, 3, strict=True), self.covariance_types, strict=True)
        )
        mixtures = [
            hermix.GaussianMixture.from_cholesky(*parameters)
            if covariance_type == "cholesky"
            else hermix.GaussianMixture(*parameters, covariance_type)
            for parameters, covariance_type in groups
        ]
        is_entropy = len(mixtures) == 1
        function: Any = hermix.entropy if is_entropy else hermix.kl_divergence
        if self.with_gradients:
            function = (
                hermix.estimate_entropy_gradient if is_entropy else hermix.estimate_kl_gradient
            )
        budget = {} if self.max_evaluations is None else {"max_evaluations": self.max_evaluations}
        is_met: Any = np.True_
        try:
            estimate = function(*mixtures, tol=self.tol, **budget)
        except hermix.ToleranceError as error:
            if can_raise:
                raise
            estimate = error.estimate
            is_met = estimate.error <= self.tol * (
                1 if is_entropy else np.maximum(1, estimate.value)
            )
        results = [np.asarray(estimate.value)]
        if self.with_gradients:
            gradients = [estimate] if is_entropy else [estimate.p, estimate.q]
            for gradient, ((weights, _, _), covariance_type) in zip(gradients, groups, strict=True):
                results += (
                    gradient.log_weights / np.where(weights > 0, weights, 1),
                    gradient.means,
                    gradient.factors if covariance_type == "cholesky" else gradient.covariances,
                )
        if is_met.all():
            return results
        return [np.where(is_met.T, result.T, math.nan).T for result in results]
