"""The actions of a `Reweighting`, in blocks that share their nodes and component densities."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import entr

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.protocol import VALUE, Request, Reweighting
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.pairing import broadcast_indices

MAX_BLOCK_SIZE = 256
ACTION_TIME_NS, PRODUCT_TIME_NS = 2, 0.05  # Per node and action; and per component as well.

_DENSITY_TIME_NS = 0.6
_CHUNK_ELEMENTS = 2**22


def count_actions(request: Request) -> tuple[int, int]:
    """Return the number of actions of each mixture, and the number in one block."""
    if request.batch_shape == request.mixtures[0].batch_shape:
        return 1, 1
    mixture_count = math.prod(request.mixtures[0].batch_shape)
    action_count = max(math.prod(request.batch_shape) // max(mixture_count, 1), 1)
    return action_count, -(-action_count // -(-action_count // MAX_BLOCK_SIZE))


def estimate_node_time_ns(request: Request) -> float:
    """Return the time of one node for one action, with its share of the component densities."""
    component_count, block_size = request.mixtures[0].n_components, count_actions(request)[1]
    return ACTION_TIME_NS + component_count * (PRODUCT_TIME_NS + _DENSITY_TIME_NS / block_size)


def integrate_blocks(
    integrate: Callable[[Array, Array], Array], request: Request, form: Reweighting, indices: Array
) -> Array:
    """Integrate every block of actions that has one of `indices`, in chunks that bound the memory.

    `integrate` takes each block's flat mixture index and its probabilities, shape (blocks, actions,
    K). Its results, shape (3, blocks, actions), still include the entropy of the outcome.
    """
    (g,), (action_count, block_size) = request.mixtures, count_actions(request)
    probabilities = np.empty((*request.batch_shape, g.n_components))
    probabilities[...] = form.probabilities
    probabilities = probabilities.reshape(-1, g.n_components)
    owners = broadcast_indices(g, request.batch_shape)
    blocks = owners.argsort(kind="stable").reshape(-1, action_count)
    if action_count > block_size:  # The last block is padded with repeats.
        columns = np.arange(action_count + -action_count % block_size).clip(max=action_count - 1)
        blocks = blocks[:, columns].reshape(-1, block_size)
    if len(indices) < len(owners):
        blocks = blocks[np.isin(blocks, indices).any(axis=1)]
    block_elements = (g.n_components + LANE_COUNT) * (g.n_components + block_size)
    results = np.empty((3, len(owners)))
    for chunk in iterate_blocks(len(blocks), max(_CHUNK_ELEMENTS // block_elements, 1)):
        actions = blocks[chunk]
        results[:, actions] = integrate(owners[actions[:, 0]], probabilities[actions])
    results = results[:, indices]
    detection = np.minimum(np.vecdot(g.weights, form.probabilities), 1).ravel()[indices]
    results[VALUE] -= entr(detection) + form.miss_coefficient * entr(1 - detection)
    return results
