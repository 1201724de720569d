"""The whole config: its sections, and the scenarios that it names or sweeps."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from hermix.settings import studies
from hermix.settings.base import Integer, NamedEntries, Section, TupleOf, declare_setting
from hermix.settings.ensemble import Ensemble
from hermix.settings.problems import Problems
from hermix.settings.radar import Radar, Scenario

MAX_SWEEP_POINTS = 100
MAX_STEPS_PER_JOB = 100_000

Overrides = dict[str, Any]
Sweep = NamedEntries[TupleOf[Any]]


class SettingsError(ValueError):
    """The config is not valid. Each line of the message names a key."""


class Extended(Section):
    """The scenarios and sweeps that only the `extended` target runs."""

    scenarios: NamedEntries[Overrides] = declare_setting(
        {
            "full_state": {"entropy_of": "state"},
            "gain_noise": {"noise_follows_gain": True},
            "order_5": {"entropy_order": 5},
            "telescoped": {"telescoped": True},
        },
        "As scenarios, for the extended target.",
    )
    sweeps: NamedEntries[Sweep] = declare_setting(
        {
            "beam": {"beam_scale": (0.25, 0.5, 0.75, 1, 2), "lag": (0, 0.5, 1)},
            "coordinate_scale": {"coordinate_scale": (0.5, 0.8, 1.6, 2.2)},
            "revisit_time": {"revisit_time": (1, 2, 3, 4)},
            "snr": {"snr": (15, 20, 30, 40)},
            "taylor_step": {"taylor_step": (0.01, 0.1, 0.5, 1, 1.732)},
        },
        "As sweeps, for the extended target.",
    )


class Settings(Section):
    """The config."""

    seed: Integer = declare_setting(0, "The root of every random stream.", ge=0, le=2**63 - 1)
    parzen: studies.Parzen = Field(default_factory=studies.Parzen)
    planar: studies.Planar = Field(default_factory=studies.Planar)
    radar: Radar = Field(default_factory=Radar)
    bootstrap: studies.Bootstrap = Field(default_factory=studies.Bootstrap)
    scenarios: NamedEntries[Overrides] = declare_setting(
        {},
        "Named scenarios, each a few overrides of radar.",
        examples=[{"narrow": {"beam_scale": 0.5, "lag": 0.5}}],
    )
    sweeps: NamedEntries[Sweep] = declare_setting(
        {"lag": {"lag": (0, 0.25, 0.5, 0.75, 1)}},
        "Named sweeps, each listing values for one or two keys of radar.",
    )
    extended: Extended = Field(default_factory=Extended)
    ensemble: Ensemble = Field(default_factory=Ensemble)
    problems: Problems = Field(default_factory=Problems)
    mixtures: studies.Mixtures = Field(default_factory=studies.Mixtures)
    convergence: studies.Convergence = Field(default_factory=studies.Convergence)
    actions: studies.Actions = Field(default_factory=studies.Actions)
    calibration: studies.Calibration = Field(default_factory=studies.Calibration)
    figures: studies.Figures = Field(default_factory=studies.Figures)
    speed: studies.Speed = Field(default_factory=studies.Speed)

    @classmethod
    def parse_config(cls, config: Any) -> Self:
        """Validate a config, or raise a SettingsError."""
        try:
            return cls.model_validate(config)
        except ValidationError as error:
            raise SettingsError(_format_validation_error(error)) from None

    @model_validator(mode="after")
    def _validate_scenarios(self) -> Self:
        for key in ("scenarios", "sweeps"):
            if clashes := getattr(self, key).keys() & getattr(self.extended, key):
                raise ValueError(f"{key}.{min(clashes)}: also under extended; set that one to null")
        self._apply_overrides("radar", {})
        for prefix, group in (("", self), ("extended.", self.extended)):
            for name, overrides in group.scenarios.items():
                if name == "paper":
                    raise ValueError(f"{prefix}scenarios.paper: set its keys under radar")
                self._apply_overrides(f"{prefix}scenarios.{name}", overrides)
            for name, axes in group.sweeps.items():
                self._build_sweep_points(f"{prefix}sweeps.{name}", axes)
        return self

    def build_named_scenarios(self) -> dict[str, Scenario]:
        """Return `paper` and every named scenario."""
        named: dict[str, Overrides] = {"paper": {}, **self.scenarios} | self.extended.scenarios
        return {name: self._apply_overrides(name, overrides) for name, overrides in named.items()}

    def expand_sweep(self, name: str) -> tuple[dict[str, list[Any]], dict[str, Scenario]]:
        """Return a sweep's sorted axes, and its scenarios in row-major order.

        A scenario is named for how it differs from `paper`, so sweeps share common points.
        """
        sweep = (self.sweeps | self.extended.sweeps)[name]
        paper, points = self._apply_overrides(name, {}), self._build_sweep_points(name, sweep)
        axes = {key: sorted({getattr(point, key) for point in points}) for key in sorted(sweep)}
        points.sort(key=lambda point: [getattr(point, key) for key in axes])
        return axes, {"+".join(_format_changes(paper, point)) or "paper": point for point in points}

    def _build_sweep_points(
        self, key_path: str, axes: dict[str, tuple[Any, ...]]
    ) -> list[Scenario]:
        point_count = math.prod(map(len, axes.values()))
        if len(axes) not in (1, 2) or not 0 < point_count <= MAX_SWEEP_POINTS:
            raise ValueError(
                f"{key_path}: needs one or two keys, and 1 to {MAX_SWEEP_POINTS} points "
                f"(got {len(axes)} keys and {point_count} points)"
            )
        combinations = itertools.product(*axes.values())
        return [
            self._apply_overrides(key_path, dict(zip(axes, values, strict=True)))
            for values in combinations
        ]

    def _apply_overrides(self, key_path: str, overrides: Overrides) -> Scenario:
        if (
            shared_keys := overrides.keys()
            & Radar.model_fields.keys() - Scenario.model_fields.keys()
        ):
            key = min(shared_keys)
            raise ValueError(f"{key_path}.{key}: all scenarios share it; set radar.{key}")
        paper = {key: getattr(self.radar, key) for key in Scenario.model_fields}
        try:
            scenario = Scenario.model_validate(paper | overrides)
        except ValidationError as error:
            raise ValueError(_format_validation_error(error, key_path)) from None
        batch_size = min(self.radar.clusters, self.radar.clusters_per_job)
        if batch_size * len(scenario.turn_rates) * scenario.revisits > MAX_STEPS_PER_JOB:
            raise ValueError(
                f"{key_path}: clusters_per_job × turn rates × revisits is over "
                f"{MAX_STEPS_PER_JOB}; lower radar.clusters_per_job"
            )
        return scenario


def _format_changes(paper: Scenario, point: Scenario) -> Iterator[str]:
    for key, value in sorted(point):
        if value != getattr(paper, key):
            parts = value if isinstance(value, tuple) else (value,)
            yield f"{key}@" + "_".join(str(part).removesuffix(".0").lower() for part in parts)


def _format_validation_error(error: ValidationError, *parent_keys: str) -> str:
    lines: dict[str, str] = {}
    for detail in error.errors():
        key = ".".join(
            [*parent_keys, *(p for p in detail["loc"] if isinstance(p, str) and p != "[key]")]
        )
        reason = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] != "value_error":
            reason = (
                reason.partition(", unable")[0].replace("Tuple", "list").replace("tuple", "list")
            )
            reason += f" (got {detail['input']!r:.60})"
        lines.setdefault(key, f"{key}: {reason}" if key else reason)
    return "\n".join(lines.values())
