"""The callbacks of a run that can be resumed."""

import signal
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_mrlsq import ResumableCheckpoint
from sb3_mrlsq.common.environments.remote import call_on, can_reach
from sb3_mrlsq.common.storage.atomic import atomic_write
from sb3_mrlsq.integrations.zoo.run_folder import LogMark, RunFolder

_EVALUATION_FIELDS = {
    "timesteps": "evaluations_timesteps",
    "results": "evaluations_results",
    "ep_lengths": "evaluations_length",
    "successes": "evaluations_successes",
}


class _StopRequestedError(Exception):
    pass


def _ignore_stop_signals(_env: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


class RunEvaluation(EvalCallback):
    """
    The zoo's evaluation, with atomic files and a history that a resumed run carries on.

    A scheduler allows seconds after SIGTERM and an evaluation can take minutes, so one in progress is left to the resumed run.
    """

    def __init__(
        self, eval_env: VecEnv, run: RunFolder, seed: int, resumed: bool, stopping: Callable[[], bool], **kwargs: Any
    ):
        on_new_best = ConvertCallback(lambda *_: self._save_normalization())
        super().__init__(eval_env, on_new_best, best_model_save_path=str(run.path), **kwargs)
        self.run = run
        self.seed = seed
        self.resumed = resumed
        self.stopping = stopping
        self.history = run.path / "evaluations.npz"

    def _save_normalization(self) -> bool:
        self.run.save_normalization(self.model)
        return True

    def _on_training_start(self) -> None:
        # The terminal signals the workers too, and their death would end the run before its checkpoint.
        if isinstance(base := self.eval_env.unwrapped, SubprocVecEnv) and can_reach(base):
            for index in range(base.num_envs):
                call_on(base, index, _ignore_stop_signals)
        if self.resumed:
            if self.history.exists():
                self._load_history()
            if self.num_timesteps not in self.evaluations_timesteps:
                self._on_step()

    def _load_history(self) -> None:
        with np.load(self.history) as history:
            n_kept = int((history["timesteps"] <= self.model.num_timesteps).sum())
            for field in history.files:
                setattr(self, _EVALUATION_FIELDS[field], history[field][:n_kept].tolist())
        self.best_mean_reward = max((float(np.mean(scores)) for scores in self.evaluations_results), default=-np.inf)

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq != 0:
            return True
        # Seeded from the step, an evaluation starts the same whether or not the run was interrupted before it.
        self.eval_env.seed(int(np.random.SeedSequence([self.seed, self.num_timesteps]).generate_state(1)[0]) >> 1)
        random_state = np.random.get_state()
        try:
            with atomic_write(self.history) as file:
                self.log_path = file  # type: ignore[assignment]  # np.savez takes a file as well as a path
                return super()._on_step()
        except _StopRequestedError:
            np.random.set_state(random_state)
            return True

    def _log_success_callback(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        if self.stopping():
            raise _StopRequestedError
        super()._log_success_callback(locals_, globals_)


class RunCheckpoint(ResumableCheckpoint):
    """Checkpoints that also note where the run's logs stand."""

    def __init__(
        self, run: RunFolder, every_seconds: float | None, started: float, tensorboard_folder: str | None, mark: LogMark | None
    ):
        super().__init__(run.checkpoint, every_seconds=every_seconds)
        self.run = run
        self.started = started
        self.tensorboard_folder = tensorboard_folder
        self.mark = mark

    def save(self) -> None:
        now = LogMark(self.model.num_timesteps, time.time() - self.started, self.tensorboard_folder)
        now = self.run.mark_logs(now, previous=self.mark)
        super().save()
        self.mark = now
