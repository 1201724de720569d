"""Quadrature rules for expectations under the standard normal distribution."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtri, roots_hermitenorm
lazy from scipy.stats.qmc import Sobol  # Importing scipy.stats takes a second.

from hermix._parallel import run_interruptibly
from hermix._typing import Array
from hermix._validation import validate_integer
from hermix.kernels.runtime.simd import LANE_COUNT

MAX_NODES = 2**27
MAX_ORDER = 10_000
_MAX_CHUNK_ELEMENTS = 2**22  # A larger rule is generated and used one chunk at a time.
_SIZE_LIMIT_HINT = "hermix.entropy, which selects its own rule, or a SobolRule or SparseRule"


class NodeChunk:
    """Part of a quadrature rule, with one row per node: its coordinates, then its weight."""

    def __init__(self, nodes: Array, weights: Array) -> None:
        self.rows = np.ascontiguousarray(np.column_stack([nodes, weights]))

    @cached_property
    def tiles(self) -> Array:
        """The rows with WIDTH nodes on the last axis, padded with nodes of zero weight."""
        padded = np.pad(self.rows, [(0, -len(self.rows) % LANE_COUNT), (0, 0)])
        return padded.reshape(-1, LANE_COUNT, padded.shape[1]).transpose(0, 2, 1).copy()


class Rule(ABC):
    """A quadrature rule for the standard normal distribution, in any dimension."""

    @abstractmethod
    def size(self, dimension: int) -> int:
        """Return the number of nodes in `dimension` dimensions."""

    @abstractmethod
    def _generate_chunks(self, dimension: int) -> Iterator[NodeChunk]: ...

    def generate_chunks(self, dimension: int) -> Iterator[NodeChunk]:
        """Yield the nodes and weights in chunks of bounded size."""
        cached_chunks = _get_cached_chunks(self, dimension)
        return self._generate_chunks(dimension) if cached_chunks is None else iter(cached_chunks)

    def nodes_and_weights(self, dimension: int) -> tuple[Array, Array]:
        """Return the nodes and their weights.

        Parameters
        ----------
        dimension : int

        Returns
        -------
        nodes : ndarray, shape (n, dimension)
        weights : ndarray, shape (n,)
            They sum to one.

        Raises
        ------
        ValueError
            If the rule has more than 2²⁷ nodes.

        Examples
        --------
        >>> TensorRule(2).nodes_and_weights(1)[0].round(9).tolist()
        [[-1.0], [1.0]]
        """
        validate_integer("dimension", dimension, minimum=1)
        rows = np.concatenate([chunk.rows for chunk in self.generate_chunks(dimension)])
        return rows[:, :-1].copy(), rows[:, -1].copy()


@lru_cache(maxsize=16)
def _get_cached_chunks(rule: Rule, dimension: int) -> tuple[NodeChunk, ...] | None:
    size = rule.size(dimension)
    if size > MAX_NODES:
        raise ValueError(
            f"{rule} has about 1e{math.log10(size):.0f} nodes in {dimension} dimensions, over the "
            f"limit of {MAX_NODES:.1e}; use a smaller one, or {_SIZE_LIMIT_HINT}"
        )
    return (
        tuple(rule._generate_chunks(dimension)) if size * dimension <= _MAX_CHUNK_ELEMENTS else None
    )


@dataclass(frozen=True)
class TensorRule(Rule):
    """The paper's rule: `order` Gauss–Hermite nodes on each axis, in every combination.

    It is exact for polynomials of degree up to 2·order - 1 in each coordinate.

    Parameters
    ----------
    order : int
        From 1 to 10,000.

    Raises
    ------
    ValueError
        If `order` is out of range.

    Examples
    --------
    >>> TensorRule(3).nodes_and_weights(1)[1].round(4)
    array([0.1667, 0.6667, 0.1667])
    """

    order: int

    def __post_init__(self) -> None:
        validate_integer("order", self.order, minimum=1, maximum=MAX_ORDER)

    def size(self, dimension: int) -> int:
        """Return the number of nodes in `dimension` dimensions."""
        return int(int(self.order) ** dimension)

    def _generate_chunks(self, dimension: int) -> Iterator[NodeChunk]:
        inner = dimension
        while inner > 1 and self.size(inner) * dimension > _MAX_CHUNK_ELEMENTS:
            inner -= 1
        nodes, weights = build_tensor_grid((self.order,) * inner)
        for outer, weight in zip(
            *build_tensor_grid((self.order,) * (dimension - inner)), strict=True
        ):
            fixed = np.broadcast_to(outer, (len(nodes), len(outer)))
            yield NodeChunk(np.hstack([fixed, nodes]), weight * weights)


@dataclass(frozen=True)
class SparseRule(Rule):
    """Smolyak's sparse grid of Gauss–Hermite rules, exact to total degree 2·level + 1.

    Some weights are negative.

    Parameters
    ----------
    level : int
        From 0 to 100.

    Raises
    ------
    ValueError
        If `level` is out of range.

    References
    ----------
    Smolyak, Soviet Mathematics Doklady 4, 1963.

    Examples
    --------
    >>> SparseRule(2).size(8), TensorRule(3).size(8)
    (145, 6561)
    """

    level: int

    def __post_init__(self) -> None:
        validate_integer("level", self.level, minimum=0, maximum=100)

    def size(self, dimension: int) -> int:
        """Return the number of nodes in `dimension` dimensions."""
        return len(build_sparse_grid(self.level, dimension)[0])

    def _generate_chunks(self, dimension: int) -> Iterator[NodeChunk]:
        yield NodeChunk(*build_sparse_grid(self.level, dimension)[:2])


@dataclass(frozen=True)
class SobolRule(Rule):
    """Scrambled Sobol points with equal weights, mapped to the standard normal distribution.

    Parameters
    ----------
    points : int
        A power of two.
    seed : int
        The seed of the scrambling.

    Raises
    ------
    ValueError
        If `points` is not a power of two, or `seed` is negative.

    Examples
    --------
    >>> SobolRule(64).nodes_and_weights(3)[0].shape
    (64, 3)
    """

    points: int
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("seed", self.seed, minimum=0)
        if validate_integer("points", self.points, minimum=1).bit_count() != 1:
            raise ValueError(f"points must be a power of two, not {self.points}")

    def size(self, dimension: int) -> int:
        """Return the number of nodes in `dimension` dimensions."""
        return self.points

    def _generate_chunks(self, dimension: int) -> Iterator[NodeChunk]:
        sequence = Sobol(dimension, bits=30, rng=self.seed)
        count = min(self.points, 2 ** int(math.log2(_MAX_CHUNK_ELEMENTS / dimension)))
        for _ in range(self.points // count):
            cell_centres = sequence.random(count) + 2.0**-31
            yield NodeChunk(ndtri(cell_centres), np.full(count, 1 / self.points))


@lru_cache(maxsize=256)
def get_gauss_hermite_rule(order: int) -> tuple[Array, Array]:
    """Return the one-dimensional nodes and weights. NumPy's version fails from order 371."""
    nodes, weights = roots_hermitenorm(order)
    return nodes + 0.0, weights / weights.sum()


def build_tensor_grid(orders: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the product of Gauss–Hermite rules of the given orders; the last axis runs fastest."""
    size = math.prod(orders)
    nodes, weights = np.zeros((size, len(orders))), np.ones(size)
    inner = size
    for axis, order in enumerate(orders):
        if order > 1:
            inner //= order
            index = np.arange(size) // inner % order
            nodes[:, axis] = get_gauss_hermite_rule(order)[0][index]
            weights *= get_gauss_hermite_rule(order)[1][index]
    return nodes, weights


def generate_multi_indices(dimension: int, total: int) -> Iterator[tuple[int, ...]]:
    """Yield every tuple of `dimension` non-negative integers whose sum is `total`."""
    for axes in itertools.combinations_with_replacement(range(dimension), total):
        yield tuple(np.bincount(np.array(axes, dtype=int), minlength=dimension).tolist())


def generate_smolyak_terms(level: int, dimension: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the (coefficient, orders) of the tensor grids that a sparse grid combines."""
    for level_deficit in range(min(level, dimension - 1) + 1):
        for index in generate_multi_indices(dimension, level - level_deficit):
            yield (
                (-1) ** level_deficit * math.comb(dimension - 1, level_deficit),
                tuple(n + 1 for n in index),
            )


@lru_cache(maxsize=4)
def build_sparse_grid(level: int, dimension: int) -> tuple[Array, Array, Array]:
    """Return the distinct nodes, their weights, and the index of each tensor grid's nodes."""
    if math.comb(level + 2 * dimension, level) * dimension > 8 * _MAX_CHUNK_ELEMENTS:
        raise ValueError(
            f"a sparse grid of level {level} is too large in {dimension} dimensions; lower the "
            f"level, or use hermix.entropy or a SobolRule"
        )
    terms = [
        (coefficient, *build_tensor_grid(orders))
        for coefficient, orders in generate_smolyak_terms(level, dimension)
    ]
    repeated = np.concatenate([nodes for _, nodes, _ in terms]) + 0.0
    # Rows compare as bytes, which is many times faster than np.unique along an axis.
    keys = repeated.view(f"V{8 * dimension}").ravel()
    _, first, inverse_indices = run_interruptibly(
        lambda: np.unique(keys, return_index=True, return_inverse=True), 1000 * len(keys)
    )
    weights = np.bincount(
        inverse_indices,
        np.concatenate([coefficient * weights for coefficient, _, weights in terms]),
    )
    return repeated[first], weights, inverse_indices
