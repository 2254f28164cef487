"""A training run in a folder: checkpointed, resumable and written atomically."""

import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pprint import pprint
from typing import Any

from filelock import FileLock, Timeout
from rl_zoo3.utils import get_latest_run_id
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import SummaryWriter, configure
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_mrlsq.integrations.atari import AtariVecEnv
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.callbacks import RunCheckpoint, RunEvaluation
from sb3_mrlsq.integrations.zoo.manager import Manager
from sb3_mrlsq.integrations.zoo.run_folder import LogMark, RunFolder

CHECKPOINT_SECONDS = 600.0


class RunManager(Manager):
    """What the zoo's ``train`` drives for our algorithms. ``args.resume``, if set, is the run's folder."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.resumed_path: str | None = getattr(self.args, "resume", None)
        self._checkpoint: RunCheckpoint | None = None
        self._mark: LogMark | None = None
        self._started = time.time()
        self._has_checkpoint = False

    @property
    def stop_signal(self) -> int | None:
        return None if self._checkpoint is None else self._checkpoint.stop_signal

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        with self._unlocking_on_error():
            return self._set_up()

    @contextmanager
    def _unlocking_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if hasattr(self, "_lock"):
                self._lock.release()
            raise

    def _set_up(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        if self.resumed_path:
            self._enter(self.resumed_path)
            self._has_checkpoint = self.run.checkpoint.exists()
        self.use_entry(self.run.read_settings("config.yml") if self.resumed_path else self.find_entry())
        print("Hyperparameters:")
        pprint(dict(self.entry))
        if self.optimize_hyperparameters:
            env = self.create_envs(1, no_log=True)
            self.complete_hyperparams(env)
            env.close()
            return None
        model = self._build_model() if self.resumed_path else self._start_run()
        print(f"Log path: {self.save_path}")
        return model, self.entry

    def _start_run(self) -> BaseAlgorithm:
        self.create_log_folder()
        try:
            model = self._build_model()
            # The zoo's video recorder looks for the environment's arguments in args.yml only.
            # --resume compares with what was typed, which a restarted run's arguments already hold.
            typed = {"typed": {"env_kwargs": self.args.env_kwargs}}
            self.run.write_settings(self.entry, typed | vars(self.args) | {"env_kwargs": self.env_kwargs or None})
        except BaseException:
            # An empty folder would be taken for the latest run.
            self._lock.release()
            shutil.rmtree(self.run.path, ignore_errors=True)
            raise
        return model

    def create_log_folder(self) -> None:
        path = Path(self.save_path)
        while True:
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:  # A run started at the same moment took this number.
                path = path.with_name(f"{self.env_name}_{get_latest_run_id(self.log_path, self.env_name) + 1}")
                if path.exists() and not path.is_dir():
                    raise
        self._enter(str(path))

    def _enter(self, path: str) -> None:
        self.run = RunFolder(Path(path), str(self.env_name))
        self.save_path, self.params_path = str(self.run.path), str(self.run.settings)
        self._lock = FileLock(self.run.path / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"Another process is training in {path}.") from None

    def _build_model(self) -> BaseAlgorithm:
        self.create_callbacks()
        if self._has_checkpoint:
            self.monitor_kwargs = self.monitor_kwargs | {"override_existing": False}
        env = self.create_envs(self.n_envs)
        if self._has_checkpoint:
            model = ALGORITHMS[self.algo].load_checkpoint(self.run.checkpoint, env, device=self.device, verbose=self.verbose)
            self._mark = self.run.rewind_logs(model.num_timesteps)
            self._started = time.time() - self._mark.seconds
            _set_monitor_clocks(env, self._started)
            print(f"Resuming at step {model.num_timesteps}")
            return model
        if self.continue_training:
            self.complete_hyperparams(env)
            return self._load_pretrained_agent(self._hyperparams, env)
        return self.create_model(env)

    def create_callbacks(self) -> None:
        eval_freq, self.eval_freq = self.eval_freq, 0
        super().create_callbacks()
        if eval_freq > 0:
            self.eval_freq = max(eval_freq // self.n_envs, 1)
            evaluation = RunEvaluation(
                self.create_envs(self.n_eval_envs, eval_env=True),
                self.run,
                self.seed,
                resumed=self._has_checkpoint,
                stopping=lambda: self.stop_signal is not None,
                eval_freq=self.eval_freq,
                n_eval_episodes=self.n_eval_episodes,
                deterministic=self.deterministic_eval,
            )
            self.callbacks.append(evaluation)

    def learn(self, model: Any) -> None:
        tensorboard_folder = self._open_logger(model)
        seconds = getattr(self.args, "checkpoint_every", CHECKPOINT_SECONDS)
        self._checkpoint = RunCheckpoint(self.run, seconds or None, self._started, tensorboard_folder, self._mark)
        for callback in self.callbacks:
            callback.n_calls = model.num_timesteps // self.n_envs
        logging = {} if self.log_interval == -1 else {"log_interval": self.log_interval if self.log_interval > 0 else None}
        budget = () if self._has_checkpoint else (self.n_timesteps,)
        # The checkpoint comes last, so that it holds what the other callbacks did at its step.
        callbacks = [*self.callbacks, self._checkpoint]
        try:
            with self._unlocking_on_error():
                model.learn(*budget, callback=callbacks, reset_num_timesteps=model.num_timesteps == 0, **logging)
        finally:
            model.logger.close()
            # A progress bar left open keeps the terminal's cursor hidden.
            owned = [getattr(callback, name, None) for callback in self.callbacks for name in ("pbar", "eval_env")]
            for resource in (*owned, model.env):
                if resource is not None:
                    with suppress(EOFError, ConnectionError):  # Its workers may be dead already.
                        resource.close()

    def _open_logger(self, model: BaseAlgorithm) -> str | None:
        """Return the TensorBoard folder, relative to the run's."""
        if self._mark is None or self._mark.tensorboard_folder is None:
            model.set_logger(configure_logger(self.verbose, self.tensorboard_log, type(model).__name__))
            return None if self.tensorboard_log is None else os.path.relpath(str(model.logger.dir), self.run.path)
        folder = os.path.normpath(self.run.path / self._mark.tensorboard_folder)
        model.set_logger(configure(folder, ["stdout", "tensorboard"] if self.verbose else ["tensorboard"]))
        # The purge hides what the lost part of the run logged. In a file of its own, it could be read after the new events.
        output: Any = model.logger.output_formats[-1]
        output.writer.close()
        output.writer = SummaryWriter(folder, purge_step=model.num_timesteps + 1)
        return self._mark.tensorboard_folder

    def save_trained_model(self, model: Any) -> None:
        print(f"Saving to {self.save_path}")
        if self.save_replay_buffer and self.stop_signal is None:
            model.save_replay_buffer(self.run.path / "replay_buffer.pkl")
        self.run.save_normalization(model)
        # The model comes last: with no checkpoint beside it, it marks the run as finished.
        model.save(self.run.model)
        if self.stop_signal is None:
            self.run.remove_checkpoint()
        self._lock.release()
        if self.stop_signal is not None:
            print(f"Stopped by {signal.Signals(self.stop_signal).name} at step {model.num_timesteps}. To go on:")
            print(f"  sb3-mrlsq train --resume {shlex.quote(self.save_path)}")
            raise SystemExit(128 + self.stop_signal)


def _set_monitor_clocks(env: VecEnv, started: float) -> None:
    """SB3 orders episodes by their times, so a resumed run's must follow the earlier ones."""
    if isinstance(env.unwrapped, AtariVecEnv):
        env.unwrapped.t_start = started
    else:
        env.env_method("set_wrapper_attr", "t_start", started)
