"""Record a run's returns, evaluations and logger values while it trains."""

import math
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter

from sb3_mrlsq.experiments.curve import Settings

Point = tuple[int, float, float]


class Recorder(BaseCallback, KVWriter):
    """
    Give it to ``learn()`` as a callback and to the model's logger as an output. It enforces budgets in episodes and time.

    :param evaluate: Plays greedy episodes and gives their mean return.
    """

    def __init__(self, settings: Settings, evaluate: Callable[[], float]) -> None:
        super().__init__()
        self.settings = settings
        self.evaluate = evaluate
        self.returns: list[Point] = []
        self.evaluations: list[Point] = []
        self.logged: dict[str, list[Point]] = defaultdict(list)
        self._origin = perf_counter()
        self._next_evaluation = 0

    @property
    def seconds(self) -> float:
        """Time since this recorder was made, without evaluations."""
        return perf_counter() - self._origin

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
                if len(self.returns) == self.settings.episodes:
                    return False
        return self.settings.seconds is None or self.seconds < self.settings.seconds

    def _on_rollout_start(self) -> None:
        # Between rollouts, so that an evaluation at a step includes that step's updates.
        step, interval = self.model.num_timesteps, self.settings.evaluate_every
        if interval and step >= self._next_evaluation:
            self._record_evaluation()
            self._next_evaluation = (step // interval + 1) * interval

    def _on_training_end(self) -> None:
        self.model.dump_logs()
        if self.settings.evaluation_episodes:
            self._record_evaluation()

    def _record_evaluation(self) -> None:
        seconds = self.seconds
        self.evaluations.append((self.model.num_timesteps, seconds, self.evaluate()))
        self._origin = perf_counter() - seconds
