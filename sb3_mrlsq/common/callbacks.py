"""Checkpoints while training."""

import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_mrlsq.common.environments.remote import call_on, can_reach
from sb3_mrlsq.common.settings.validation import as_count

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class _Unsaved:
    """The training that a checkpoint file lacks."""

    since: float
    steps: int = 0


# By model and path, so that an interval spans a loop of short learn() calls, even with a new callback for each.
_UNSAVED: WeakKeyDictionary[Any, dict[str, _Unsaved]] = WeakKeyDictionary()


def _set_handlers(_env: Any, handlers: list[Any]) -> list[Any]:
    return [signal.signal(number, handler) for number, handler in zip(_STOP_SIGNALS, handlers, strict=True)]


class ResumableCheckpoint(BaseCallback):
    """
    Keeps one checkpoint of the run up to date. On Ctrl-C or SIGTERM it saves and makes ``learn`` return.

    A second Ctrl-C interrupts at once, and leaves the previous checkpoint in place.

    :param path: The file, which each save replaces atomically
    :param every_seconds: Time between saves, or ``None``
    :param every_steps: Steps between saves, or ``None``
    """

    model: Any

    def __init__(
        self, path: str | os.PathLike, every_seconds: float | None = 600, every_steps: int | None = None, verbose: int = 0
    ) -> None:
        super().__init__(verbose)
        if every_seconds is not None and not every_seconds > 0:
            raise ValueError(f"every_seconds must be positive, not {every_seconds!r}.")
        self.path = path
        self.every_seconds = every_seconds
        self.every_steps = None if every_steps is None else as_count("every_steps", every_steps, 1)
        #: The signal that ended training, if one did.
        self.stop_signal: int | None = None
        self._unsaved = _Unsaved(0.0)

    def _on_training_start(self) -> None:
        if not hasattr(self.model, "save_checkpoint"):
            raise ValueError(f"ResumableCheckpoint needs one of sb3_mrlsq's algorithms, not {type(self.model).__name__}.")
        # Better now than at the first save, ten minutes in.
        folder = Path(self.path).parent
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"Checkpoints cannot be written to {folder}.")
        self.stop_signal = None
        self._unsaved = _UNSAVED.setdefault(self.model, {}).setdefault(os.fspath(self.path), _Unsaved(time.monotonic()))
        if threading.current_thread() is threading.main_thread():
            self.model.while_learning.callback(_set_handlers, None, _set_handlers(None, [self._on_signal] * 2))
            self._shield_workers()

    def _shield_workers(self) -> None:
        """A terminal or a scheduler signals the whole process group, and the workers hold the environments' state."""
        base = self.training_env.unwrapped
        if isinstance(base, SubprocVecEnv) and can_reach(base):
            previous = [call_on(base, index, _set_handlers, [signal.SIG_IGN] * 2) for index in range(base.num_envs)]
            self.model.while_learning.callback(self._unshield_workers, base, previous)

    @staticmethod
    def _unshield_workers(base: SubprocVecEnv, previous: list[list[Any]]) -> None:
        if base.waiting or not all(process.is_alive() for process in base.processes):
            # Cut off mid-step, they cannot be told, and Python would wait at exit for workers that ignore SIGTERM.
            for process in base.processes:
                process.kill()
        elif not base.closed:
            for index, handlers in enumerate(previous):
                call_on(base, index, _set_handlers, handlers)

    def _on_signal(self, number: int, _frame: Any) -> None:
        if self.stop_signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.stop_signal = number

    def save(self) -> None:
        self.model.save_checkpoint(self.path)
        self._unsaved.since, self._unsaved.steps = time.monotonic(), 0
        if self.verbose:
            print(f"Saved a checkpoint at step {self.num_timesteps:,} to {self.path}")

    def _on_step(self) -> bool:
        # Read once: a signal that arrives during this call is for the next one.
        stopping = self.stop_signal is not None
        self._unsaved.steps += self.model.n_envs
        if (
            stopping
            or (self.every_steps is not None and self._unsaved.steps >= self.every_steps)
            or (self.every_seconds is not None and time.monotonic() - self._unsaved.since >= self.every_seconds)
        ):
            self.save()
        return not stopping

    def _on_training_end(self) -> None:
        # A signal during the run's last updates meets no further step.
        if self.stop_signal is not None and self.num_timesteps >= self.locals["total_timesteps"]:
            self.save()
