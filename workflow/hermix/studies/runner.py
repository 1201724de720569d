"""The runner of every closed-loop study: several policies on the same batches of trials."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from hermix._typing import Array
from hermix.studies.parallel import map_parallel
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import Policy
from hermix.tracking.simulation import Recorder, simulate_trials
from hermix.tracking.trials import Trials

type NamedPolicy = tuple[str, Policy | type]


def simulate_policies(
    problem: Problem, policies: Iterable[NamedPolicy], batches: Sequence[Trials], recorder: Recorder
) -> list[dict[str, Array]]:
    """Return each policy's records, joined over `batches`. A task is one policy on one batch."""
    tasks = itertools.product(policies, batches)
    results = map_parallel(partial(_simulate_task, problem, recorder), tasks)
    return [
        {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        for parts in itertools.batched(results, len(batches), strict=True)
    ]


def _simulate_task(
    problem: Problem, recorder: Recorder, task: tuple[NamedPolicy, Trials]
) -> dict[str, Array]:
    (name, policy), trials = task
    try:
        return simulate_trials(problem, trials, policy, recorder)
    except ValueError as error:
        raise ValueError(f"in a trial of the policy {name!r}: {error}") from error
