"""Record a run's returns, evaluations and logger values while it trains."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean
from time import perf_counter
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter

from sb3_mrlsq.experiments.curve import Curve, Series


class Recorder(BaseCallback, KVWriter):
    """
    Give it to ``learn()`` as a callback and to the model's logger as an output. It ends runs on episodes, time and score.

    :param start: The curve to add to.
    :param evaluate: Plays greedy episodes and gives their mean return.
    """

    def __init__(self, start: Curve, evaluate: Callable[[], float]) -> None:
        super().__init__()
        self.start = start
        self.settings = start.settings
        self.evaluate = evaluate
        self.returns = start.returns.points()
        self.evaluations = start.evaluations.points()
        self.logged = defaultdict(list, {key: series.points() for key, series in start.logged.items()})
        self._origin = perf_counter() - start.seconds

    @property
    def seconds(self) -> float:
        """The run's training time."""
        return perf_counter() - self._origin

    @property
    def has_time_left(self) -> bool:
        return self.settings.seconds is None or self.seconds < self.settings.seconds

    @contextmanager
    def off_the_clock(self) -> Iterator[float]:
        """Yield the time, which is the same after the block."""
        seconds = self.seconds
        yield seconds
        self._origin = perf_counter() - seconds

    def curve(self) -> Curve:
        recorded = {
            "steps": self.model.num_timesteps,
            "seconds": math.ceil(1000 * self.seconds) / 1000,
            "returns": Series.from_points(self.returns),
            "evaluations": Series.from_points(self.evaluations),
            "logged": {key: Series.from_points(points) for key, points in self.logged.items()},
        }
        return self.start.model_copy(update=recorded)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        for key in self.settings.log:
            if key in key_values and math.isfinite(key_values[key]):
                self.logged[key].append((step, self.seconds, float(key_values[key])))

    def close(self) -> None:
        """There is no file to close."""

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            # Monitor reports whole games with their unclipped return, whatever wrappers lie above it.
            if "episode" in info:
                self.returns.append((self.num_timesteps, self.seconds, float(info["episode"]["r"])))
                if len(self.returns) == self.settings.episodes or self._has_reached_goal():
                    return False
        return self.has_time_left

    def _has_reached_goal(self) -> bool:
        goal = self.settings.goal
        if goal is None or len(self.returns) < goal.window:
            return False
        return fmean(value for *_, value in self.returns[-goal.window :]) >= goal.score

    def _on_rollout_start(self) -> None:
        # Between rollouts, so that an evaluation at a step includes that step's updates.
        interval = self.settings.evaluate_every
        if interval and (not self.evaluations or self.model.num_timesteps // interval > self.evaluations[-1][0] // interval):
            self._record_evaluation()

    def _on_training_end(self) -> None:
        self.model.dump_logs()
        if self.settings.evaluation_episodes:
            self._record_evaluation()

    def _record_evaluation(self) -> None:
        with self.off_the_clock() as seconds:
            self.evaluations.append((self.model.num_timesteps, seconds, self.evaluate()))
