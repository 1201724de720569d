"""The radar benchmark's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from hermix.settings.base import (
    FiniteFloat,
    Integer,
    NamedEntries,
    Section,
    TupleOf,
    declare_setting,
    is_plugin_reference,
)

BUILT_IN_POLICIES = ("hermite", "taylor", "grid", "nominal", "predicted", "refined")
BUILT_IN_GROUP = "built-in"  # The name of the job that the built-in policies share.
MAX_USER_POLICIES = 8
# The units of the keys of Scenario that have any.
SCENARIO_UNITS = {
    "turn_rates": "degree/s",
    "revisit_time": "s",
    "distance": "m",
    "bearing": "degree",
    "speed": "m/s",
    "truth_noise": "m/s2",
    "hypotheses": "degree/s",
    "tracker_noise": "m/s2",
    "position_error": "m",
    "velocity_error": "m/s",
    "gate_width": "m",
    "azimuth_width": "degree",
    "snr": "dB",
    "range_noise": "m",
    "azimuth_noise": "degree",
    "coordinate_limit": "beam width",
    "gate_radius": "beam width",
}

TurnRate = Annotated[FiniteFloat, Field(ge=-90, le=90)]


class Scenario(Section):
    """The settings of one radar trial. Named scenarios and sweeps override these keys."""

    turn_rates: TupleOf[Annotated[FiniteFloat, Field(ge=0, le=90)]] = declare_setting(
        (2.0, 4.0, 6.0, 8.0, 10.0, 12.0),
        "True turn rates, °/s. The paper gives the range, not the step.",
        "paper",
        min_length=1,
        max_length=32,
    )
    revisits: Integer = declare_setting(30, "Revisits in a trial.", "assumed", ge=1, le=1000)
    revisit_time: FiniteFloat = declare_setting(
        2.8, "Time between revisits, s.", "calibrated", ge=0.01, le=30
    )
    distance: FiniteFloat = declare_setting(
        20_000.0, "Starting range, m.", "assumed", ge=1e3, le=1e6
    )
    bearing: FiniteFloat = declare_setting(0.0, "Starting azimuth, °.", "assumed", ge=-360, le=360)
    speed: FiniteFloat = declare_setting(
        250.0, "Starting speed on a random heading, m/s.", "assumed", ge=0, le=3e3
    )
    earliest_turn: Integer = declare_setting(
        3, "First revisit at which the turn may start.", "assumed", ge=1, le=1000
    )
    latest_turn: Integer = declare_setting(
        8, "Last revisit at which it may start.", "assumed", ge=1, le=1000
    )
    turn_length: Integer = declare_setting(
        15, "Revisits that the turn lasts.", "assumed", ge=0, le=1000
    )
    truth_noise: FiniteFloat = declare_setting(
        1.0, "The target's white acceleration, m/s².", "assumed", ge=0, le=100
    )

    hypotheses: TupleOf[TurnRate] = declare_setting(
        (6.0, 0.0, -6.0), "The tracker's turn rates, °/s.", "paper", min_length=2, max_length=9
    )
    initial_weights: TupleOf[Annotated[FiniteFloat, Field(gt=0, le=1e6)]] = declare_setting(
        (0.25, 0.5, 0.25), "The initial weight of each hypothesis.", "paper"
    )
    stay_probability: FiniteFloat = declare_setting(
        0.9, "Probability that a hypothesis persists for a revisit.", "assumed", gt=0, lt=1
    )
    tracker_noise: FiniteFloat = declare_setting(
        15.0, "The tracker's white acceleration, m/s².", "assumed", ge=0.01, le=100
    )
    position_error: FiniteFloat = declare_setting(
        30.0, "Initial error in each position, m.", "assumed", ge=0.1, le=1e4
    )
    velocity_error: FiniteFloat = declare_setting(
        10.0, "Initial error in each velocity, m/s.", "assumed", ge=0.1, le=1e3
    )

    gate_width: FiniteFloat = declare_setting(
        300.0, "The beam's width in range, m.", "calibrated", ge=1, le=1e4
    )
    azimuth_width: FiniteFloat = declare_setting(
        0.86, "The beam's width in azimuth, °.", "calibrated", ge=0.001, le=10
    )
    beam_scale: FiniteFloat = declare_setting(
        1.0, "A factor on both widths, for sweeps.", "assumed", ge=0.01, le=10
    )
    snr: FiniteFloat = declare_setting(
        30.0, "Signal-to-noise ratio at the beam's centre, dB.", "assumed", ge=-20, le=80
    )
    false_alarm: FiniteFloat = declare_setting(
        1e-6, "False-alarm probability.", "assumed", ge=1e-15, le=0.1
    )
    range_noise: FiniteFloat = declare_setting(
        15.0, "Measurement noise in range, m.", "assumed", ge=0.1, le=1e3
    )
    azimuth_noise: FiniteFloat = declare_setting(
        0.045, "Measurement noise in azimuth, °.", "assumed", ge=1e-4, le=5
    )
    noise_follows_gain: bool = declare_setting(
        False, "Scale the noise variance by (1 + SNR)/(1 + SNR · gain).", "assumed"
    )

    entropy_of: Literal["position", "state"] = declare_setting(
        "position", "The variable whose entropy is the objective: position or state.", "assumed"
    )
    entropy_order: Integer = declare_setting(
        3, "Gauss–Hermite order for each entropy.", "assumed", ge=1, le=9
    )
    telescoped: bool = declare_setting(
        False, "Use the telescoped estimator for each entropy.", "paper"
    )
    measurement_order: Integer = declare_setting(
        3, "Order of the average over measurements.", "assumed", ge=1, le=9
    )
    detection_order: Integer = declare_setting(
        5, "Order of the average detection probability.", "assumed", ge=1, le=41
    )

    lag: FiniteFloat = declare_setting(
        1.0,
        "The nominal action: 0 at the prediction, 1 at the last estimate.",
        "assumed",
        ge=0,
        le=2,
    )
    coordinate_scale: FiniteFloat = declare_setting(
        1.05, "Beam widths per unit of u, near u = 0.", "calibrated", ge=0.05, le=5
    )
    coordinate_limit: FiniteFloat = declare_setting(
        6.0, "The farthest action from nominal, in beam widths.", "assumed", ge=1, le=20
    )
    box: FiniteFloat = declare_setting(
        2.0, "Every policy chooses u within ±box on each axis.", "assumed", ge=0.1, le=10
    )
    taylor_step: FiniteFloat = declare_setting(
        0.1, "The step of Taylor's differences, in u.", "assumed", ge=1e-4, le=5
    )
    gate_radius: FiniteFloat = declare_setting(
        2.0, "A beam error up to this is inside the gate.", "assumed", gt=0, le=100
    )

    @field_validator("turn_rates")
    @classmethod
    def _sort_turn_rates(cls, rates: tuple[float, ...]) -> tuple[float, ...]:
        if len({f"{rate:g}" for rate in rates}) < len(rates):
            raise ValueError(f"lists a rate twice (got {list(rates)})")
        return tuple(sorted(rates))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(self.initial_weights) != len(self.hypotheses):
            raise ValueError(
                f"initial_weights needs one weight for each of the {len(self.hypotheses)} "
                f"hypotheses; got {len(self.initial_weights)}"
            )
        if self.earliest_turn > self.latest_turn:
            raise ValueError(
                f"earliest_turn ({self.earliest_turn}) must not exceed latest_turn "
                f"({self.latest_turn})"
            )
        return self


class Radar(Scenario):
    """The `paper` scenario, and how the trials of every scenario are run."""

    clusters: Integer = declare_setting(
        50, "Trial clusters in each scenario, and in each replication.", "paper", ge=2, le=10_000
    )
    replications: Integer = declare_setting(
        20, "Independent repeats of the paper scenario, pooled for the verdicts.", ge=1, le=1000
    )
    clusters_per_job: Integer = declare_setting(
        25, "Trial clusters in one job. No number depends on it.", ge=1, le=10_000
    )
    policies: NamedEntries[str] = declare_setting(
        {}, "Your own policies, each as name: path/to/file.py:function."
    )
    inputs: TupleOf[str] | None = declare_setting(
        None, "Files or glob patterns that a subprocess of your policies reads."
    )

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if self.inputs is not None and not self.policies:
            raise ValueError("inputs applies only to your own policies, but policies is empty")
        return self

    @field_validator("policies")
    @classmethod
    def _validate_policies(cls, policies: dict[str, str]) -> dict[str, str]:
        if len(policies) > MAX_USER_POLICIES:
            raise ValueError(f"takes at most {MAX_USER_POLICIES} policies; got {len(policies)}")
        for name, source in policies.items():
            if name in (*BUILT_IN_POLICIES, BUILT_IN_GROUP):
                raise ValueError(f"{name!r} is built in; choose another name")
            if not is_plugin_reference(source):
                raise ValueError(f"{name!r} should be path/to/file.py:function, not {source!r}")
        return dict(sorted(policies.items()))
