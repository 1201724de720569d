"""Declare a bounded, symmetric divergence by its function of the density ratio."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hermix.cubature.componentwise.ratio_terms import build_ratio_integrand
from hermix.cubature.componentwise.terms import ComponentwiseForm
from hermix.cubature.density_ratio import DensityRatio
from hermix.cubature.protocol import Expectation, Measure


def define_symmetric_divergence(
    function: Callable[[Any], Any], *further_forms: Any, **attributes: Any
) -> Measure:
    """Return the measure ∫ function(u) · (p + q)/2, with u as in `DensityRatio`.

    `attributes` are those of `Measure`.
    """
    ratio = DensityRatio(function)
    forms = (
        ComponentwiseForm(partial(build_ratio_integrand, ratio), support_count=2, node_ratio=3),
        ratio,
        Expectation(ratio.evaluate, support_count=2),
        *further_forms,
    )
    limits = 0.0, float(function(0.0))
    return Measure(forms, limits, is_divergence=True, is_symmetric=True, **attributes)
