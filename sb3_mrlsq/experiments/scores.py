"""Turn curves into smoothed traces, and traces into one row of scores for each run."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from sb3_mrlsq.experiments.curve import Curve, Series
from sb3_mrlsq.experiments.statistics import iqm
from sb3_mrlsq.experiments.study import Study

Axis = Literal["steps", "episodes", "seconds"]


@dataclass(frozen=True)
class Trace:
    """
    A smoothed series, read as a step function: a value holds until the next, and the first also holds before it.

    :param positions: Where each value lies on each axis.
    :param ends: Where the run ended on each axis.
    :param window: How many values each one averages, once there are so many.
    """

    values: np.ndarray
    positions: dict[Axis, np.ndarray]
    ends: dict[Axis, float]
    window: int

    @classmethod
    def smooth(cls, series: Series, curve: Curve, window: int) -> Trace:
        """Average each value of one of the curve's series with those before it, ``window`` in all."""
        values = pd.Series(series.values).rolling(window, min_periods=1).mean().to_numpy()
        episodes = len(curve.returns.values)
        finished = np.searchsorted(curve.returns.steps, series.steps, side="right")
        return cls(
            values,
            positions={
                "steps": series.steps,
                # Episodes of parallel environments can end on the same step.
                "episodes": np.arange(1, episodes + 1) if series is curve.returns else finished,
                "seconds": series.seconds,
            },
            ends={"steps": curve.steps, "episodes": episodes, "seconds": curve.seconds},
            window=window,
        )

    @property
    def is_full(self) -> bool:
        return len(self.values) >= self.window

    @property
    def settled(self) -> np.ndarray:
        """The values whose window is full, or the last value if none is."""
        return self.values[self.window - 1 if self.is_full else -1 :]

    def at(self, axis: Axis, points: np.ndarray) -> np.ndarray:
        return self.values[np.maximum(np.searchsorted(self.positions[axis], points, side="right") - 1, 0)]

    def mean_until(self, axis: Axis, horizon: float) -> float:
        """The area under the trace up to ``horizon``, divided by ``horizon``."""
        if axis == "episodes":
            return self.at(axis, np.arange(1, horizon + 1)).mean()
        edges = np.clip([0, *self.positions[axis][1:], horizon], 0, horizon)
        return np.diff(edges) @ self.values / horizon

    def first_reaching(self, threshold: float, axis: Axis) -> float:
        """Where a full window first averages ``threshold`` or more; infinity if none does, and NaN with no threshold."""
        if np.isnan(threshold):
            return np.nan
        values = self.values[self.window - 1 :]
        reached = self.positions[axis][self.window - 1 :][(values >= threshold) | np.isclose(values, threshold, rtol=1e-9)]
        return reached[0] if len(reached) else np.inf


@dataclass(frozen=True)
class Scale:
    """What the scores of one environment are measured against."""

    low: float
    high: float
    threshold: float
    axis: Axis
    horizon: float

    def normalise(self, score: float) -> float:
        return (score - self.low) / (self.high - self.low)


class EnvResults:
    """
    The finished runs of one environment.

    :param curves: Each arm's curves; none of the lists is empty.
    :param greedy: Whether to score the greedy evaluations instead of the training episodes.
    """

    def __init__(self, study: Study, env: str, curves: dict[str, list[Curve]], greedy: bool) -> None:
        self.task = task = study.task(env)
        self.curves = curves
        self.traces = {
            arm: [Trace.smooth(c.evaluations, c, 1) if greedy else Trace.smooth(c.returns, c, task.window) for c in runs]
            for arm, runs in curves.items()
        }
        self.scale = self._scale(study)
        self.scores = pd.DataFrame(
            {"arm": arm, "seed": curve.seed, **self._score(curve, trace)}
            for arm in curves
            for curve, trace in zip(curves[arm], self.traces[arm], strict=True)
        )

    def logged(self, key: str) -> dict[str, list[Trace]]:
        """The traces of a logger key, for the arms that recorded it, smoothed over a twentieth of each run's values."""

        def smooth(curve: Curve) -> Trace:
            return Trace.smooth(curve.logged[key], curve, max(1, len(curve.logged[key].values) // 20))

        traces = {arm: [smooth(curve) for curve in runs if key in curve.logged] for arm, runs in self.curves.items()}
        return {arm: runs for arm, runs in traces.items() if runs}

    def column(self, arm: str, name: str) -> np.ndarray:
        """One score of each of the arm's runs."""
        return self.scores.loc[self.scores["arm"] == arm, name].to_numpy()

    def _scale(self, study: Study) -> Scale:
        traces = [trace for runs in self.traces.values() for trace in runs]
        seen = np.concatenate([trace.settled for trace in traces])
        low, high = self.task.score_range or (seen.min(), seen.max())
        threshold = self.task.threshold
        if threshold is None:
            finals = [trace.values[-1] for trace in self.traces.get(study.baseline, [])]
            threshold = float(iqm(np.array(finals))) if finals else np.nan
        axis: Axis = "episodes" if self.task.episodes else "steps"
        # An arm with a limit of its own must not shorten the others' areas.
        whole = [trace for arm, runs in self.traces.items() if not study.arms[arm].may_end_early for trace in runs]
        horizon = min(trace.ends[axis] for trace in whole or traces)
        # Runs that all score the same normalise to zero.
        return Scale(low, high if high > low else low + 1, threshold, axis, horizon)

    def _score(self, curve: Curve, trace: Trace) -> dict[str, float]:
        scale = self.scale
        # A run that ends at a score has no last score of its own.
        final = np.nan if curve.settings.goal else trace.values[-1]
        area = trace.mean_until(scale.axis, scale.horizon) if trace.ends[scale.axis] >= scale.horizon else np.nan
        return {
            "final": final,
            "greedy": curve.evaluations.values[-1] if curve.evaluations.values else np.nan,
            "normalised_final": scale.normalise(final),
            "area": scale.normalise(area),
            "drop": scale.normalise(trace.settled.max()) - scale.normalise(final),
            **{str(axis): end for axis, end in trace.ends.items()},
            **{f"{axis}_to_threshold": trace.first_reaching(scale.threshold, axis) for axis in trace.ends},
        }
