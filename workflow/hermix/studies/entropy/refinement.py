"""Estimates and evaluation counts of each fixed rule at increasing arguments."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hermix._typing import Array
from hermix.cubature.fixed.gauss_hermite import quadrature_entropy
from hermix.cubature.fixed.rules import Rule, SobolRule, SparseRule, TensorRule
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.studies.datasets import Variable, create_variable

ORDERS = (1, 2, 3, 5, 7, 11, 21, 41, 101)
_SPARSE_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
_POINT_COUNTS = tuple(4**argument for argument in range(9))
# Method name: (rule class, its argument at each level, whether it is telescoped).
_RULE_SEQUENCES: dict[str, tuple[Callable[[int], Rule], Sequence[int], bool]] = {
    "paper": (TensorRule, ORDERS, False),
    "telescoped": (TensorRule, ORDERS, True),
    "sparse": (SparseRule, _SPARSE_LEVELS, False),
    "sobol": (SobolRule, _POINT_COUNTS, False),
    "telescoped_sobol": (SobolRule, _POINT_COUNTS, True),
}
METHODS = [*_RULE_SEQUENCES, "monte_carlo"]
MAX_NODES = 2**16
_MAX_EVALUATIONS = 2e9  # Per level and batch, weighted by the cost of one evaluation.
_MAX_NODE_ELEMENTS = 2**24
_MAX_SAMPLE_ELEMENTS = 2**23


def evaluate_rule_sequences(g: GaussianMixture, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return estimates (method, level, mixture) and evaluation counts (method, level).

    `g` has one batch axis. A level that exceeds `MAX_NODES` or the evaluation budget is NaN.
    """
    (batch_size,), component_count, dimension = g.batch_shape, g.n_components, g.dimension
    values = np.full((len(METHODS), len(ORDERS), batch_size), np.nan)
    evaluation_counts = np.full(values.shape[:2], np.nan)
    budget = _MAX_EVALUATIONS / batch_size / (1 + dimension**2 / 50)
    for method_index, (rule_class, arguments, telescoped) in enumerate(_RULE_SEQUENCES.values()):
        for level, argument in enumerate(arguments):
            rule = rule_class(argument)
            max_node_count = (
                math.comb(argument + 2 * dimension, argument)
                if rule_class is SparseRule
                else rule.size(dimension)
            )
            if max_node_count > min(
                MAX_NODES, budget / component_count**2, _MAX_NODE_ELEMENTS / dimension
            ):
                break
            values[method_index, level] = quadrature_entropy(g, rule, telescoped=telescoped)
            evaluation_counts[method_index, level] = (
                rule.size(dimension)
                * component_count
                * ((component_count + 1) / 2 if telescoped else component_count)
            )
    for level, point_count in enumerate(_POINT_COUNTS):
        if (
            point_count * component_count <= budget
            and point_count * batch_size * dimension <= _MAX_SAMPLE_ELEMENTS
        ):
            values[-1, level] = -g.log_density(g.sample(point_count, rng=rng)).mean(axis=-1)
            evaluation_counts[-1, level] = point_count * component_count
    return values, evaluation_counts


def build_refinement_coordinates() -> dict[str, Variable]:
    """Label the method and level axes, with the names of format version 1."""
    return {
        "estimator": create_variable("estimator", METHODS, "entropy method"),
        "rung": create_variable("rung", np.arange(len(ORDERS)), "refinement level of the rule"),
    }
