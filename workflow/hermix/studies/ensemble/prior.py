"""The prior over the twelve settings that the paper does not state.

It was fixed before the Hermite policy had run on any draw from it, and must not be changed.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix.settings.radar import Scenario
from hermix.studies.ensemble.population import ParameterSpace

_DEFAULTS = Scenario()
_DETECTION_THRESHOLD = 8  # SNR · gain at which the detection probability is about 0.2.


class Marginal(NamedTuple):
    """The prior of one parameter."""

    distribution: Literal["uniform", "log-uniform", "boolean"]
    low: float
    high: float

    def convert_quantiles(self, quantiles: ArrayLike) -> Array:
        """Return the parameter values at `quantiles` in [0, 1]."""
        fraction = np.asarray(quantiles, float)
        if self.distribution == "boolean":
            return np.round(fraction)
        if self.distribution == "log-uniform":
            return self.low * (self.high / self.low) ** fraction
        return self.low + (self.high - self.low) * fraction


PRIOR = {
    "gate_width": Marginal("log-uniform", 150, 600),
    # The beam's width in azimuth at the starting range, divided by gate_width.
    "azimuth_width_ratio": Marginal("log-uniform", 0.5, 2),
    "coordinate_scale": Marginal("log-uniform", 0.6, 2),
    "revisit_time": Marginal("log-uniform", 1, 4),
    "speed": Marginal("uniform", 150, 320),
    "snr": Marginal("uniform", 15, 35),
    "tracker_noise": Marginal("log-uniform", 5, 30),
    "lag": Marginal("uniform", 0, 1.5),
    "taylor_step": Marginal("log-uniform", 0.01, 0.5),
    "range_noise": Marginal("log-uniform", 8, 40),
    "stay_probability": Marginal("uniform", 0.8, 0.97),
    "noise_follows_gain": Marginal("boolean", 0, 1),
}


def draw_quantiles(rng: np.random.Generator, count: int) -> Array:
    """Draw `count` points of the prior as quantiles, shape (count, 12). A boolean is 0 or 1."""
    quantiles = rng.random((count, len(PRIOR)))
    is_boolean = [marginal.distribution == "boolean" for marginal in PRIOR.values()]
    return np.where(is_boolean, quantiles.round(), quantiles)


def compute_features(quantiles: Array) -> Array:
    """Return regression inputs for points of shape (count, 12).

    Taylor's metrics depend on lengths mainly through their ratios, so ratios replace the
    dimensional parameters. The divisors give each feature a range of about 1.
    """
    by_name = dict(zip(PRIOR, quantiles.T, strict=True))
    values = {name: PRIOR[name].convert_quantiles(column) for name, column in by_name.items()}
    beam_width = values["gate_width"] * np.sqrt(values["azimuth_width_ratio"])
    distance_flown = values["speed"] * values["revisit_time"]
    nominal_offset = values["lag"] * distance_flown / beam_width
    process_deviation = values["tracker_noise"] * values["revisit_time"] ** 2
    # In beam widths: the distance at which detection fails, and the farthest action.
    detection_radius = np.sqrt(2 * np.log(10 ** (values["snr"] / 10) / _DETECTION_THRESHOLD))
    limit = _DEFAULTS.coordinate_limit
    box_radius = limit * np.tanh(values["coordinate_scale"] * _DEFAULTS.box / limit)
    unchanged = "coordinate_scale", "snr", "taylor_step", "stay_probability", "noise_follows_gain"
    return np.column_stack(
        [
            np.log1p(nominal_offset / detection_radius),
            np.log1p(nominal_offset / box_radius),
            np.log(distance_flown * values["revisit_time"] / beam_width) / 4,
            np.log(process_deviation / beam_width) / 5,
            np.log(process_deviation / values["range_noise"]) / 5,
            np.abs(2 * by_name["azimuth_width_ratio"] - 1),
            *(by_name[name] for name in unchanged),
        ]
    )


SCENARIO_SPACE = ParameterSpace(draw_quantiles, compute_features)


def build_scenario(base: Scenario, quantiles: Iterable[float]) -> Scenario:
    """Return `base` with the parameters of `PRIOR` set to their values at `quantiles`."""
    values = {
        name: float(marginal.convert_quantiles(quantile))
        for (name, marginal), quantile in zip(PRIOR.items(), quantiles, strict=True)
    }
    cross_range_width = values["gate_width"] * values.pop("azimuth_width_ratio")
    return base.model_copy(
        update=values
        | {
            "azimuth_width": math.degrees(cross_range_width / base.distance),
            "azimuth_noise": math.degrees(values["range_noise"] / base.distance),
            "noise_follows_gain": bool(values["noise_follows_gain"]),
        }
    )
