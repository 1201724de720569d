"""Set up the integrands of `kernels.responsibilities` for the error control."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    NODE_EVALUATIONS,
    TERM,
    IntegralBatch,
    IntegrationKernels,
)
from hermix.kernels.gaussian.layout import WEIGHT
from hermix.kernels.integrands.responsibilities import ActionTables, MarginalTables
from hermix.kernels.runtime.simd import LANE_COUNT

WIDENING = 0.0
"""These integrands are bounded, so importance weights would only add variance."""


def build_batch(
    components: Array,
    tables: MarginalTables | ActionTables,
    dimension: int,
    *,
    neighbour_masks: Array | None = None,
) -> IntegralBatch:
    """Return terms of unit size, whose points are allocated in proportion to their weights."""
    mixture_count, component_count, _ = components.shape
    terms = np.zeros((mixture_count, component_count), TERM)
    terms["magnitude"] = terms["allocation_weight"] = components[..., WEIGHT]
    terms["evaluations_per_point"] = NODE_EVALUATIONS
    masks = np.zeros((*terms.shape, component_count // 8 + 1), np.uint8)
    if neighbour_masks is not None:
        masks[..., : neighbour_masks.shape[-1]] = neighbour_masks
    parameters: Any = tables
    indices = np.arange(mixture_count, dtype=float).reshape(-1, 1, 1)
    return IntegralBatch(terms, components, indices, masks, parameters, dimension)


def allocate_scratch(length: int) -> Array:
    """Return the `scratch` of a table, for at most `length` components, axes or outputs."""
    return np.empty((4, length, LANE_COUNT))


def use_sobol_only(add_sobol_points: Callable[..., None]) -> IntegrationKernels:
    """Return kernels that give each call its own scratch, and use no lattice.

    A lattice under a broad component would have to resolve every narrower one.
    """

    def skip_lattice(*_: Any) -> None:
        pass

    def add_points(start: int, stop: int, batch: IntegralBatch, *arguments: Any) -> None:
        tables: Any = batch.parameters
        tables = tables._replace(scratch=np.empty_like(tables.scratch))
        add_sobol_points(start, stop, batch._replace(parameters=tables), *arguments)

    return IntegrationKernels(skip_lattice, add_points)
