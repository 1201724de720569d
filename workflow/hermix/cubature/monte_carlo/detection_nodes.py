"""Sobol nodes under Gaussian components, weighted by a detection probability P of the state.

The library's information gain and the closed loop's objective both sample and sum with this.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import entr, ndtri

from hermix._typing import Array, Shape
from hermix._validation import flatten_batch_axes
from hermix.kernels.cubature.detection_sums import (
    NodeBlocks,
    NodeMeasurements,
    fill_states,
    sum_detection_terms,
)
from hermix.kernels.cubature.sobol import generate_direction_numbers
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture

STATE_COST = 200
"""The work of sampling a state and evaluating its detection probability, in component densities."""


class DetectionGain(NamedTuple):
    """The form I(X; outcome): a miss, or with probability P(x) a linear measurement z.

    A model is a belief with its sensor. Each index of the request's batch is an action on a model.
    """

    compute_detection: Callable[[Array], Array]  # From states (models, n, N) to P (actions, N).
    model_indices: Array  # (actions,)
    shape: Shape  # The models' batch shape, then K. The next three arrays broadcast to it.
    jacobian: Array  # (..., K, m, n)
    noise_factor: Array  # (..., K, m, m)
    predicted: Array  # (..., K, m)
    measurement: GaussianMixture  # The distribution of z.
    joint: GaussianMixture | None  # That of (x, z), unless all hypotheses share one sensor.

    def flatten_models(self, array: Array, core_ndim: int) -> Array:
        """Broadcast the leading axes of `array` to `shape`, and flatten them to (models, K)."""
        flat = flatten_batch_axes(array, self.shape, core_ndim)
        return flat.reshape(math.prod(self.shape[:-1]), self.shape[-1], *flat.shape[1:])


class DetectionSums(NamedTuple):
    """Expectations over the state, with φ(p) = -p log p."""

    probability: Array  # E[P]
    squares: Array  # E[P²]
    detection_entropy: Array  # E[φ(P)]
    miss_entropy: Array  # E[φ(1 - P)]

    def compute_gain(self, measurement_information: Array) -> Array:
        """Return I(state; detected) + `measurement_information`: the information gain.

        The argument is E[P] · I(state; measurement | detected).
        """
        # Rounding can take a sum of probabilities above 1.
        outcome_entropy = entr(self.probability) + entr(np.abs(1 - self.probability))
        conditional_entropy = self.detection_entropy + self.miss_entropy
        return outcome_entropy - conditional_entropy + measurement_information


def count_min_states(tol: float) -> float:
    """Return a sample size that puts several states in any region that matters at `tol`.

    A region of mass ε can add about ε log(1/ε) nats, and replicates that all miss it would agree.
    """
    return 8 * -math.log(tol) / tol


def generate_normal_nodes(dimension: int, stream_count: int, node_count: int) -> Array:
    """Return independently shifted Sobol sequences of normals, (streams, nodes, dimension).

    `node_count` is a power of two. Each aligned run of 2ᵏ nodes is itself a Sobol net.
    """
    points = np.random.default_rng(0).integers(2**52, size=(stream_count, 1, dimension))
    for direction in generate_direction_numbers(dimension)[: node_count.bit_length() - 1]:
        points = np.concatenate([points, points ^ direction], axis=1)
    return ndtri((points + 0.5) / 2**52)


def build_node_table(nodes: Array) -> Array:
    """Convert nodes, shape (..., n), to the table of a `NodeBlocks`."""
    return nodes.reshape(-1, LANE_COUNT, nodes.shape[-1]).mT.copy()


def list_blocks(block_counts: Array) -> tuple[Array, Array, Array]:
    """Return each block's run and its index within that run, and the start of every run.

    The runs are consecutive, with lengths `block_counts`. The starts end with the total length.
    """
    starts = np.concatenate([[0], block_counts.cumsum()])
    runs = np.arange(len(block_counts)).repeat(block_counts)
    return runs, np.arange(len(runs)) - starts[runs], starts


def compute_states(blocks: NodeBlocks, means: Array, factors: Array) -> Array:
    """Return the nodes of `blocks` under their components, shape (d, blocks, LANE_COUNT)."""
    states = np.empty((means.shape[1], len(blocks.rows), LANE_COUNT))
    fill_states(blocks, means, factors, states)
    return states


def sum_detections(
    blocks: NodeBlocks, detection: Array, measurements: NodeMeasurements | None = None
) -> tuple[Array, Array]:
    """Return the `terms` and `moments` of `sum_detection_terms`; moments need `measurements`."""
    segment_count = len(blocks.segment_starts) - 1
    size = 0 if measurements is None else 1 + len(measurements.values) + blocks.table.shape[1]
    measurements = measurements or NodeMeasurements(
        np.empty((0, 0, 0)), np.empty((0, 0)), np.empty(0)
    )
    out = np.empty((4, segment_count)), np.empty((segment_count, size, size))
    sum_detection_terms(blocks, detection, measurements, *out)
    return out
