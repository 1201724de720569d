"""The convergence of each fixed rule on mixtures of increasing difficulty."""

import itertools

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.cubature.fixed.gauss_hermite import gauss_hermite_diagnostic, gauss_hermite_entropy
from hermix.measures.entropy import entropy
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.seeding import create_rng
from hermix.settings.studies import Convergence
from hermix.studies.datasets import create_variable
from hermix.studies.entropy.refinement import (
    MAX_NODES,
    build_refinement_coordinates,
    evaluate_rule_sequences,
)
from hermix.studies.parallel import map_parallel

# One parameter varies at a time; the others keep these values.
_BASELINE_PARAMETERS = {"separation": 1.0, "scale_ratio": 1.5, "axis_ratio": 1.5, "dimension": 2}
_PARAMETER_VALUES = {
    "separation": (0.5, 2, 6),
    "scale_ratio": (3, 10, 100),
    "axis_ratio": (3, 10, 100),
    "dimension": (4, 8, 16),
}
_DIAGNOSED_ORDERS = (3, 5, 9, 19)
_MAX_DIAGNOSTIC_NODES = 8 * MAX_NODES
TOLERANCE = 1e-3


def run_convergence_study(seed: int, settings: Convergence) -> xr.Dataset:
    """Measure errors against evaluation counts, and the false passes of the paper's diagnostic.

    The names of variables and dimensions are those of format version 1.
    """

    def evaluate_case(case: tuple[str, int]) -> tuple[Array, ...]:
        parameter, level = case
        rng = create_rng(seed, f"convergence {parameter}", level)
        g, reference = _draw_mixtures(
            rng,
            settings.mixtures,
            **_BASELINE_PARAMETERS | {parameter: _PARAMETER_VALUES[parameter][level]},
        )
        values, evaluation_counts = evaluate_rule_sequences(g, rng)
        checks = np.full((2, len(_DIAGNOSED_ORDERS), settings.mixtures), np.nan)
        for index, order in enumerate(_DIAGNOSED_ORDERS):
            if (order + 2) ** g.dimension <= _MAX_DIAGNOSTIC_NODES:
                checks[:, index] = (
                    gauss_hermite_diagnostic(g, order),
                    gauss_hermite_entropy(g, order) - reference,
                )
        return (
            values - reference,
            evaluation_counts,
            *checks,
            entropy(g, TOLERANCE).value - reference,
        )

    results = map_parallel(evaluate_case, itertools.product(_PARAMETER_VALUES, range(3)))
    error, evaluation_counts, diagnostic, actual, default = (
        np.reshape(part, (len(_PARAMETER_VALUES), 3, *part[0].shape))
        for part in zip(*results, strict=True)
    )
    passed = diagnostic <= TOLERANCE
    variables = {
        "error": create_variable(
            "trait level estimator rung mixture", error, "estimate minus reference", "nat"
        ),
        "median_error": create_variable(
            "trait level estimator rung", np.median(abs(error), -1), "median absolute error", "nat"
        ),
        "evaluations": create_variable(
            "trait level estimator rung", evaluation_counts, "component densities evaluated"
        ),
        "diagnostic": create_variable(
            "trait level order mixture", diagnostic, "|H(order) - H(order + 2)|", "nat"
        ),
        "actual": create_variable(
            "trait level order mixture", abs(actual), "absolute error of H(order)", "nat"
        ),
        "passed": create_variable(
            "trait", passed.sum(axis=(1, 2, 3)), "cases with the diagnostic within tolerance"
        ),
        "misled": create_variable(
            "trait",
            (passed & (abs(actual) > TOLERANCE)).sum(axis=(1, 2, 3)),
            "cases with the diagnostic within tolerance and the error beyond it",
        ),
        "default_error": create_variable(
            "trait", abs(default).max(axis=(1, 2)), "largest error of hermix.entropy", "nat"
        ),
        "amount": create_variable(
            "trait level",
            np.array(list(_PARAMETER_VALUES.values()), float),
            "value of the parameter",
        ),
        "tolerance": create_variable("", TOLERANCE, "tolerance", "nat"),
    }
    coordinates = {
        "trait": create_variable(
            "trait", list(_PARAMETER_VALUES), "parameter of the mixtures that is varied"
        ),
        "order": create_variable("order", _DIAGNOSED_ORDERS, "order of the paper's rule"),
    }
    return xr.Dataset(variables, coordinates | build_refinement_coordinates())


def _draw_mixtures(
    rng: np.random.Generator,
    batch_size: int,
    separation: float,
    scale_ratio: float,
    axis_ratio: float,
    dimension: float,
) -> tuple[GaussianMixture, Array]:
    """Draw three-component mixtures in a plane, then pad them with Gaussian axes and rotate.

    Entropies add over independent axes, so a fine lattice in the plane gives the reference.
    """
    axis_count = int(dimension)
    weights, means = rng.dirichlet([4, 4, 4], batch_size), np.zeros((batch_size, 3, axis_count))
    means[..., :2] = separation * rng.standard_normal((batch_size, 3, 2)) / 2
    factors = np.tile(np.eye(axis_count), (batch_size, 3, 1, 1))
    deviations = np.outer(np.geomspace(1, 1 / scale_ratio, 3), [1, 1 / axis_ratio])
    factors[..., :2, :2] = (
        np.linalg.qr(rng.standard_normal((batch_size, 3, 2, 2)))[0] * deviations[:, None]
    )
    g = GaussianMixture(weights, means, factors @ factors.mT)
    reference = (
        entropy(g.marginal([0, 1]), 1e-9).value + (axis_count - 2) * (np.log(2 * np.pi) + 1) / 2
    )
    rotation = np.linalg.qr(rng.standard_normal((batch_size, axis_count, axis_count)))[0]
    return GaussianMixture(
        weights, means @ rotation.mT, rotation[:, None] @ g.covariances @ rotation[:, None].mT
    ), reference
