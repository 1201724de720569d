"""An experiment: a sensing problem, with the baselines and metrics that judge its policies."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.tracking.metrics import ERROR_METRICS, Metric, Records
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import Policy


class TunedPolicy(NamedTuple):
    """A policy whose keyword arguments are chosen by grid search on separate trials.

    Parameters
    ----------
    function : callable
        Called as `function(step, **arguments)`.
    grid : mapping of str to sequence
        The values to try for each argument.

    Examples
    --------
    >>> list(TunedPolicy(print, {"gain": [1, 2], "lag": [0]}).list_variants())
    ['gain=1, lag=0', 'gain=2, lag=0']
    """

    function: Callable[..., Any]
    grid: Mapping[str, Sequence[Any]]

    def list_variants(self) -> dict[str, Policy]:
        """Return the policy at each point of the grid, keyed by a description of the point."""
        variants: dict[str, Policy] = {}
        for values in itertools.product(*self.grid.values()):
            arguments = dict(zip(self.grid, values, strict=True))
            label = ", ".join(f"{key}={value}" for key, value in arguments.items())
            variants[label] = partial(self.function, **arguments)
        return variants


type PolicyEntry = Policy | type | TunedPolicy


def list_variants(entry: PolicyEntry) -> dict[str, Policy | type]:
    """Return the variants of a policy by their description. An untuned policy has one."""
    return dict(entry.list_variants()) if isinstance(entry, TunedPolicy) else {"": entry}


class SensorMarker(NamedTuple):
    """What the figure of a trial shows of the sensor."""

    label: str
    locate: Callable[[Array], Array]  # From sensor states (..., s) to positions (..., 2).
    is_path: bool = False  # Whether the positions are those of a moving platform.


@dataclass(frozen=True)
class Experiment:
    """A problem, and how its policies are compared.

    Attributes
    ----------
    problem : Problem
    description : str
    baselines : mapping of str to policy
        The entropy policy is compared with each of them.
    policies : mapping of str to policy
        Further policies, each of which is compared with the entropy policy.
    metrics : mapping of str to Metric
        A `TunedPolicy` optimises the first.
    position : sequence of int, optional
        The state coordinates that the error and the figure use. By default, all.
    error_function : callable, optional
        From the records to the error, (trials, revisits, targets). By default, `position`'s
        Euclidean distance.
    error_label, units : str
        The name of the error, and the units of both it and `position`.
    sensor_marker : SensorMarker, optional
    axis_names : sequence of str, optional
        The names of the first two coordinates of `position`.
    """

    problem: Problem
    description: str
    baselines: Mapping[str, PolicyEntry]
    policies: Mapping[str, PolicyEntry] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=ERROR_METRICS.copy)
    position: Sequence[int] | None = None
    error_function: Callable[[Records], Array] | None = None
    error_label: str = "position error"
    units: str = "1"
    sensor_marker: SensorMarker | None = None
    axis_names: Sequence[str] = ()

    def get_position(self, dimension: int) -> list[int]:
        """Return `position` for states of `dimension`, or raise ValueError if it exceeds that."""
        position = list(range(dimension) if self.position is None else self.position)
        if max(position) >= dimension:
            raise ValueError(
                f"position must list state coordinates from 0 to {dimension - 1}; got {position}"
            )
        return position

    def compute_error(self, records: Records) -> Array:
        """Return the error of each estimate, shape (trials, revisits, targets)."""
        if self.error_function:
            return self.error_function(records)
        differences = records["estimate"] - records["truth"]
        return np.linalg.norm(differences[..., self.get_position(differences.shape[-1])], axis=-1)
