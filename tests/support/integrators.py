"""Run one call under each integrator that applies to it, so that no cost estimate hides a path."""

from unittest import mock

from hermix.cubature import planner

MIN_FALLBACK_TIME_NS = 1e7  # A preferred integrator may take this long before it gives up.


def compute_with_each_integrator(call):
    """Return `float(call())` as planned, and then with each other integrator tried first."""
    list_candidates, alternatives = planner.list_candidates, set()

    def record_alternatives(request):
        candidates = list_candidates(request)
        alternatives.update(integrator.METHOD for _, integrator, _ in candidates[1:])
        return candidates

    def prefer_method(request):
        candidates = [
            (max(c, MIN_FALLBACK_TIME_NS), *rest) for c, *rest in list_candidates(request)
        ]
        return sorted(candidates, key=lambda candidate: method != candidate[1].METHOD)

    with mock.patch.object(planner, "list_candidates", record_alternatives):
        values = {"planned": float(call())}
    for method in sorted(alternatives):
        with mock.patch.object(planner, "list_candidates", prefer_method):
            values[method] = float(call())
    return values


def collect_error_ratios(cases):
    """Return the errors over the tolerance by integrator, for (call, expected, tolerance) cases."""
    ratios = {}
    for call, expected, tolerance in cases:
        for method, value in compute_with_each_integrator(call).items():
            ratios.setdefault(method, []).append(abs(value - expected) / tolerance)
    return ratios
