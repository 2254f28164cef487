"""Robust summaries of a few runs on a few environments, after Agarwal et al., 2021 (arXiv:2108.13264)."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 2000

# One array of run scores for each environment.
Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A statistic with its bootstrap interval, which is NaN where an environment has only one run."""

    value: float
    low: float
    high: float


def iqm(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The interquartile mean: the mean of the middle half."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def estimate_iqm(strata: Strata) -> Estimate:
    """The IQM of all runs of all environments."""
    return _bootstrap(_pooled_iqm, strata)


def estimate_ratio(strata: Strata, other: Strata) -> Estimate:
    """The IQM of ``strata`` divided by that of ``other``; NaN unless the divisor is positive, in every resample too."""

    def ratio(resampled: Strata) -> np.ndarray:
        divisor = _pooled_iqm(resampled[len(strata) :])
        return _pooled_iqm(resampled[: len(strata)]) / np.where(divisor > 0, divisor, np.nan)

    both = [*strata, *other]
    estimate = _bootstrap(ratio, both)
    # A divisor that chance can take to zero makes the ratio as large as it likes.
    return estimate._replace(value=np.nan) if np.isnan(estimate.low) and min(map(len, both)) > 1 else estimate


def estimate_improvement(strata: Strata, other: Strata) -> Estimate:
    """The probability that a run of ``strata`` beats a run of ``other`` on a random environment. A tie counts half."""

    def probability(resampled: Strata) -> np.ndarray:
        pairs = zip(resampled[: len(strata)], resampled[len(strata) :], strict=True)
        wins = [np.heaviside(ours[..., :, None] - theirs[..., None, :], 0.5).mean(axis=(-2, -1)) for ours, theirs in pairs]
        return np.mean(wins, axis=0)

    return _bootstrap(probability, [*strata, *other])


def iqm_band(curves: np.ndarray) -> np.ndarray:
    """The IQM of curves (runs × points) at each point, and its interval, as rows: value, low, high."""
    return np.array([iqm(curves.T), *_interval(_pooled_iqm, [curves.T])])


def _pooled_iqm(strata: Strata) -> np.ndarray:
    return iqm(np.concatenate(strata, axis=-1))


def _bootstrap(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Estimate:
    if np.isnan(np.concatenate(strata)).any():
        return Estimate(np.nan, np.nan, np.nan)
    return Estimate(float(statistic(strata)), *map(float, _interval(statistic, strata)))


def _interval(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> np.ndarray:
    """Runs are resampled within their environment. The seed is fixed, so that the same curves give the same report."""
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return np.full((2, *strata[0].shape[:-1]), np.nan)
    with warnings.catch_warnings():
        # An undefined ratio shows as NaN in the report.
        warnings.simplefilter("ignore", stats.DegenerateDataWarning)
        result = stats.bootstrap(
            strata,
            lambda *resampled, axis: statistic(resampled),
            axis=-1,
            method="percentile",
            n_resamples=RESAMPLES,
            confidence_level=CONFIDENCE,
            random_state=np.random.default_rng(0),
        )
    return np.array(result.confidence_interval)
