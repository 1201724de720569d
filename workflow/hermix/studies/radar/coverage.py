"""The measured coverage of the intervals on which verdicts depend."""

import numpy as np
import xarray as xr

from hermix.seeding import create_rng
from hermix.settings.studies import Bootstrap
from hermix.studies.datasets import create_variable
from hermix.studies.radar.claims import RADAR_CLAIMS, Mean
from hermix.studies.statistics.bootstrap import Resampler

_METHODS = ["studentised", "percentile"]
# The most simulated experiments, and the most resamples of each. The cost is their product.
_MAX_SAMPLE_COUNT = 2000


def measure_coverage(
    pooled: xr.Dataset, cluster_count: int, seed: int, settings: Bootstrap
) -> xr.Dataset:
    """Measure how often the interval of one experiment contains the pooled mean.

    Each simulated experiment draws `cluster_count` trial clusters from `pooled` with replacement,
    so the pooled mean is its true mean. The result has `coverage` over (id, method) for each claim
    that uses a mean; it is NaN if `cluster_count` is too small for an interval.
    """
    count = min(settings.resamples, _MAX_SAMPLE_COUNT)
    indices = create_rng(seed, "coverage").integers(
        pooled.sizes["cluster"], size=(cluster_count, count)
    )
    resamplers = [
        Resampler(
            cluster_count, seed, settings.model_copy(update={"method": method, "resamples": count})
        )
        for method in _METHODS
    ]
    means = {claim: quantity for claim, quantity in RADAR_CLAIMS if isinstance(quantity, Mean)}
    coverage = np.full((len(means), len(_METHODS)), np.nan)
    for row, quantity in zip(coverage, means.values(), strict=True):
        values = quantity.compute_cluster_values(pooled)
        for column, resampler in enumerate(resamplers):
            _, low, high = resampler.compute_interval(values[indices]).T
            if not np.isnan(low).all():
                true_mean = np.nanmean(values)
                row[column] = np.mean((low <= true_mean) & (true_mean <= high))
    return xr.Dataset(
        {
            "coverage": create_variable("id method", coverage, "coverage of the pooled mean"),
            "claim": create_variable("id", [claim.text for claim in means], "claim"),
            "experiment_count": create_variable("", count, "simulated experiments"),
        },
        {
            "id": create_variable("id", [claim.id for claim in means], "claim"),
            "method": create_variable("method", _METHODS, "kind of interval"),
        },
    )
