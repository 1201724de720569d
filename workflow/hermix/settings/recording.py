"""The keys of a `problems.own` entry that describe a file of recorded trajectories."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hermix.settings.base import FiniteFloat, Integer, Section, TupleOf

PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]


class Origin(Section):
    """The point at which east, north and up are zero, in degrees and m on the WGS 84 ellipsoid."""

    latitude: Annotated[FiniteFloat, Field(ge=-90, le=90)]
    longitude: Annotated[FiniteFloat, Field(ge=-180, le=360)]
    altitude: FiniteFloat = 0.0


class Recording(Section):
    """How to read a file of trajectories. docs/recordings.md describes the keys."""

    columns: TupleOf[str] = ()
    add_velocities: bool = False
    time_column: str | None = None
    time_format: str | None = None
    frame_rate: PositiveFloat | None = None
    target_column: str | None = None
    origin: Origin | None = None
    revisit_time: PositiveFloat | None = None
    revisits: Annotated[Integer, Field(ge=1, le=100_000)] | None = None
    targets: Annotated[Integer, Field(ge=1, le=1000)] | None = None
    max_gap: PositiveFloat | None = None
    max_range: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_recording_keys(self) -> Self:
        for key in ("revisits", "targets", "max_gap", "max_range"):
            if getattr(self, key) and not self.revisit_time:
                raise ValueError(f"{key} applies only to a resampled recording; set revisit_time")
        if self.max_range and not self.origin:
            raise ValueError("max_range is a distance from origin; set origin")
        if self.frame_rate and self.time_format:
            raise ValueError("frame_rate and time_format exclude each other; remove one")
        if self.origin and len(self.columns) not in (2, 3):
            raise ValueError(
                "with origin, columns must be longitude, latitude and optionally altitude "
                f"(got {list(self.columns)})"
            )
        return self
