"""The example config/problems/search_and_track.py."""

import importlib.util
import random

import numpy as np
import pytest

from workflow_runner import ROOT


@pytest.fixture(scope="module")
def example():
    path = ROOT / "config/problems/search_and_track.py"
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("name", "step_count"), [("hermite", 12), ("random", 12), ("greedy", 3)])
def test_trial_is_reproducible_and_its_costs_sum_to_gospa(example, monkeypatch, name, step_count):
    monkeypatch.setattr(example, "STEP_COUNT", step_count)
    results = []
    for _ in range(2):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002 (as the workflow does before each trial)
        results.append(example.run_trial(getattr(example, f"create_{name}_manager"), 0))
    assert results[0] == results[1]
    gospa, *costs = results[0].values()
    assert len(gospa) == step_count
    np.testing.assert_allclose(np.sum(costs, axis=0), gospa)
    if name == "hermite":  # Within two scans it has confirmed some of the targets.
        assert gospa[-1] < gospa[0]
