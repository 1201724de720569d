"""Bootstrap confidence intervals for means over trial clusters."""

import numpy as np
from scipy.special import stdtrit

from hermix._typing import Array
from hermix.seeding import create_rng
from hermix.settings.studies import Bootstrap

MIN_CLUSTER_COUNT = 10
"""A mean over fewer trial clusters gets no interval: its resamples are too few to be reliable."""

_MAX_CHUNK_ELEMENTS = 2**22
_ZERO_VARIANCE_RATIO = 1e-12  # A variance below this fraction of the mean square is rounding error.


class Resampler:
    """One set of resamples of the trial clusters, shared by every quantity.

    Parameters
    ----------
    cluster_count : int
        The number of trial clusters.
    seed : int
        The root seed.
    settings : Bootstrap
        The method, the number of resamples and the confidence level.

    Notes
    -----
    The studentised interval is symmetric: mean ± q · SE, where q is the `confidence` quantile of
    the absolute t statistic of the resamples. A resample of zero variance has an infinite t. If a
    rare event makes q infinite, the quantile of Student's t distribution replaces it.

    Examples
    --------
    >>> resampler = Resampler(20, seed=0, settings=Bootstrap(method="studentised"))
    >>> resampler.compute_interval(np.arange(20.0)).round().tolist()
    [10.0, 7.0, 12.0]
    """

    def __init__(self, cluster_count: int, seed: int, settings: Bootstrap) -> None:
        rng = create_rng(seed, "bootstrap")
        self.settings = settings
        self._multiplicities = np.empty((settings.resamples, cluster_count), np.uint8)
        for row in self._multiplicities:
            indices = rng.integers(cluster_count, size=cluster_count)
            row[:] = np.bincount(indices, minlength=cluster_count)

    def compute_interval(self, values: Array) -> Array:
        """Return the mean over trial clusters, omitting NaN, and its confidence interval.

        Parameters
        ----------
        values : ndarray, shape (cluster_count, ...)
            One value for each trial cluster. For a paired interval, pass differences.

        Returns
        -------
        ndarray, shape (..., 3)
            The mean, the lower limit and the upper limit. The limits are NaN where fewer than
            `MIN_CLUSTER_COUNT` values are defined.
        """
        samples = values.reshape(len(values), -1).T
        defined = ~np.isnan(samples)
        # Centring on one of the values gives a constant sample an interval of exactly zero width.
        offsets = samples[np.arange(len(samples)), defined.argmax(axis=1), None]
        centred = np.where(defined, samples - offsets, 0)
        intervals = np.tile(offsets.astype(float), 3)
        varying = np.flatnonzero(centred.any(axis=1))
        chunk_size = max(_MAX_CHUNK_ELEMENTS // self.settings.resamples, 1)
        for start in range(0, len(varying), chunk_size):
            rows = varying[start : start + chunk_size]
            with np.errstate(divide="ignore", invalid="ignore"):
                intervals[rows] += self._compute_centred_intervals(centred[rows], defined[rows])
        intervals[defined.sum(axis=1) < MIN_CLUSTER_COUNT, 1:] = np.nan
        return intervals.reshape(*values.shape[1:], 3)

    def _compute_centred_intervals(self, samples: Array, defined: Array) -> Array:
        """Return (mean, low, high) for each row of `samples`, which is 0 where not `defined`."""
        sizes = defined.sum(axis=1, keepdims=True)
        means = samples.sum(axis=1, keepdims=True) / sizes
        resample_sizes = np.full((len(samples), self.settings.resamples), float(samples.shape[1]))
        has_nan = ~defined.all(axis=1)
        if has_nan.any():
            resample_sizes[has_nan] = self._sum_resamples(1.0 * defined[has_nan])
        resample_means = self._sum_resamples(samples) / resample_sizes
        confidence = self.settings.confidence
        if self.settings.method == "percentile":
            tails = np.array([1 - confidence, 1 + confidence]) / 2
            return np.hstack([means, _select_quantiles(resample_means, tails)])

        mean_squares = self._sum_resamples(samples**2) / resample_sizes
        variances = mean_squares - resample_means**2
        variances[variances < _ZERO_VARIANCE_RATIO * mean_squares] = 0
        statistics = np.abs(resample_means - means) * np.sqrt((resample_sizes - 1) / variances)
        quantiles = _select_quantiles(statistics, np.array([confidence]))
        student_quantiles = stdtrit(sizes - 1, (1 + confidence) / 2)
        squared_deviations = (defined * (samples - means) ** 2).sum(axis=1, keepdims=True)
        standard_errors = np.sqrt(squared_deviations / (sizes * (sizes - 1)))
        radii = np.where(np.isfinite(quantiles), quantiles, student_quantiles) * standard_errors
        return np.hstack([means, means - radii, means + radii])

    def _sum_resamples(self, samples: Array) -> Array:
        """Return the sum of each row of `samples` in each resample, shape (rows, resamples)."""
        chunk_count = 1 + self._multiplicities.size // _MAX_CHUNK_ELEMENTS
        chunks = np.array_split(self._multiplicities, chunk_count)
        return np.hstack([samples @ chunk.T.astype(float) for chunk in chunks])


def _select_quantiles(statistics: Array, probabilities: Array) -> Array:
    """Return the nearest-rank quantiles of each row, omitting NaN. The rows are sorted in place."""
    statistics.sort(axis=1)
    counts = (~np.isnan(statistics)).sum(axis=1, keepdims=True)
    return np.take_along_axis(statistics, np.rint(probabilities * (counts - 1)).astype(int), axis=1)
