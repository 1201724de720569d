"""The settings of every study except the radar trials."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hermix.settings.base import FiniteFloat, Integer, Section, TupleOf, declare_setting

Positive = Annotated[FiniteFloat, Field(ge=1e-3, le=1e3)]


class Parzen(Section):
    """The 1-D benchmark (§7): Y = aX + W, and a kernel on each residual X - bY."""

    gain: FiniteFloat = declare_setting(2.0, "The gain a.", "assumed", ge=0.01, le=100)
    samples: Integer = declare_setting(100, "Samples of X and Y.", "assumed", ge=2, le=2000)
    source_weights: TupleOf[Positive] = declare_setting(
        (0.4, 0.6), "Weights of X's components.", "assumed", min_length=1, max_length=20
    )
    source_means: TupleOf[Annotated[FiniteFloat, Field(ge=-1e3, le=1e3)]] = declare_setting(
        (-1.0, 1.0), "Their means.", "assumed"
    )
    source_deviations: TupleOf[Positive] = declare_setting(
        (0.5, 1.0), "Their standard deviations.", "assumed"
    )
    noise: FiniteFloat = declare_setting(
        0.2, "The standard deviation of W.", "assumed", ge=1e-3, le=100
    )
    kernel_width: FiniteFloat = declare_setting(
        0.2, "The kernel's standard deviation.", "assumed", ge=0.01, le=100
    )
    lowest: FiniteFloat = declare_setting(-2.0, "The minimum b.", "assumed", ge=-100, le=100)
    highest: FiniteFloat = declare_setting(6.0, "The maximum b.", "assumed", ge=-100, le=100)
    points: Integer = declare_setting(161, "Values of b.", "assumed", ge=3, le=2001)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not len(self.source_weights) == len(self.source_means) == len(self.source_deviations):
            raise ValueError(
                "source_weights, source_means and source_deviations must have equal lengths; got "
                f"{len(self.source_weights)}, {len(self.source_means)} and "
                f"{len(self.source_deviations)}"
            )
        if self.lowest >= self.highest:
            raise ValueError(f"lowest ({self.lowest:g}) must be below highest ({self.highest:g})")
        return self


class Planar(Section):
    """The 2-D benchmark (§8): five components, of which one moves along (c, c)."""

    points: Integer = declare_setting(61, "Values of c from -3 to 3.", "assumed", ge=3, le=2001)
    splits: Integer = declare_setting(
        20, "Splitting steps for the split Taylor estimate.", "assumed", ge=1, le=1000
    )


class Bootstrap(Section):
    """Paired bootstrap intervals over trial clusters."""

    method: Literal["studentised", "percentile"] = declare_setting(
        "studentised", "The kind of interval: studentised (symmetric) or percentile.", "assumed"
    )
    resamples: Integer = declare_setting(
        10_000, "Resamples of the trial clusters.", "assumed", ge=100, le=200_000
    )
    confidence: FiniteFloat = declare_setting(
        0.95, "The confidence level.", "paper", ge=0.5, le=0.999
    )


class Mixtures(Section):
    """Your own mixtures."""

    files: TupleOf[str] = declare_setting((), "YAML, JSON or netCDF files.", max_length=1000)
    tol: FiniteFloat = declare_setting(
        1e-3, "The error allowed in each entropy, nats.", ge=1e-12, le=1
    )


class Convergence(Section):
    """Error against evaluation count, for each quadrature rule."""

    mixtures: Integer = declare_setting(24, "Random mixtures of each kind.", ge=2, le=500)


class Actions(Section):
    """Surrogates against COBYQA, as the action dimension grows."""

    dimensions: TupleOf[Annotated[Integer, Field(ge=2, le=8)]] = declare_setting(
        (2, 3, 4, 5, 6, 7, 8), "Action dimensions.", min_length=1, max_length=7
    )
    problems: Integer = declare_setting(10, "Random objectives of each kind.", ge=2, le=200)


class Calibration(Section):
    """The fit of the three calibrated values."""

    clusters: Integer = declare_setting(100, "Trial clusters for each candidate.", ge=1, le=1000)
    candidates: Integer = declare_setting(
        150, "The approximate number of candidates.", ge=5, le=2000
    )


class Figures(Section):
    """The appearance of figures."""

    dpi: Integer = declare_setting(160, "Resolution of the PNG files.", ge=30, le=600)
    font_size: FiniteFloat = declare_setting(8.0, "Size of the text, points.", ge=5, le=12)


class Speed(Section):
    """The speed benchmark."""

    effort: FiniteFloat = declare_setting(
        1.0, "A factor on the size and time of each measurement.", ge=0.001, le=10
    )
    only: TupleOf[str] = declare_setting(
        (), "Benchmarks or modules of workflow/benchmarks/rows. `[all]` adds the slowest ones."
    )
