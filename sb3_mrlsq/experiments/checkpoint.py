"""The checkpoint of a study's run, for SB3's algorithms as for ours. It holds the curve so far, so the two cannot disagree."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_mrlsq.common.environments.episodes import episode_state, resume_episodes
from sb3_mrlsq.common.observations import map_parts
from sb3_mrlsq.common.persistence import PersistentDQN
from sb3_mrlsq.common.storage.archive import Reader, open_archive, write_archive
from sb3_mrlsq.common.storage.generators import generator_states, restore_generators
from sb3_mrlsq.common.storage.normalization import normalization_state, restore_normalization
from sb3_mrlsq.experiments.curve import Curve, CurveError
from sb3_mrlsq.experiments.recorder import Recorder
from sb3_mrlsq.integrations.zoo.algorithms import algorithm_class
from sb3_mrlsq.integrations.zoo.manager import Manager

_SB3_KIND = "checkpoint of an SB3 algorithm"
_SB3_OBSERVATIONS = {"observations", "next_observations"}
# What learn() changes in DQN and QRDQN, besides the networks, the buffer and the episodes.
_SB3_PROGRESS = (
    *("num_timesteps", "_n_calls", "_n_updates", "_episode_num", "_current_progress_remaining"),
    *("exploration_rate", "ep_info_buffer", "ep_success_buffer"),
)


class StudyCheckpoint(BaseCallback):
    """Saves between rollouts, where SB3's loop keeps nothing in local variables. Give it to ``learn()`` after the recorder."""

    def __init__(self, path: Path, every_seconds: float, recorder: Recorder) -> None:
        super().__init__()
        self.path = path
        self.every_seconds = every_seconds
        self.recorder = recorder
        self._saved_at = recorder.seconds

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        # With no step taken, there is nothing to lose. Past its time limit, a checkpoint could not be given a longer one.
        if self.n_calls and self.recorder.has_time_left and self.recorder.seconds - self._saved_at >= self.every_seconds:
            with self.recorder.off_the_clock():
                try:
                    save_run(self.path, self.model, self.recorder.curve())
                except OSError as error:
                    # The curve is small, and may well fit where a replay buffer does not.
                    warnings.warn(f"The run goes on, but {self.path} could not be saved: {error}", stacklevel=1)
            self._saved_at = self.recorder.seconds


def save_run(path: Path, model: BaseAlgorithm, curve: Curve) -> None:
    notes = {"curve": curve.model_dump_json(), "unwritten_log": dict(model.logger.name_to_value)}
    if isinstance(model, PersistentDQN):
        write_archive(path, "checkpoint", model._checkpoint_content() | notes)
    else:
        write_archive(path, _SB3_KIND, _sb3_content(model) | notes)


def curve_so_far(path: Path) -> Curve:
    with _open(path) as reader:
        return Curve.model_validate_json(reader.read("curve"))


def load_model(path: Path, manager: Manager, env: VecEnv, logger: Logger) -> BaseAlgorithm:
    """:param logger: Is given the values that were waiting to be written."""
    algorithm = algorithm_class(manager.algo)
    with _open(path) as reader:
        for key, value in reader.read("unwritten_log").items():
            logger.record(key, value)
        if issubclass(algorithm, PersistentDQN):
            return algorithm.load_checkpoint(path, env, manager.device)
        model = manager.create_model(env)
        _restore_sb3(model, reader.read)
    return model


@contextmanager
def _open(path: Path) -> Iterator[Reader]:
    try:
        with open_archive(path, ["checkpoint", _SB3_KIND]) as reader:
            yield reader
    except ValueError as error:
        raise CurveError(f"{error} To start that run again, delete {path}") from error


def _sb3_content(model: Any) -> dict[str, Any]:
    normalizer, buffer = model.get_vec_normalize_env(), model.replay_buffer
    replay = {name: value for name, value in vars(buffer).items() if name not in ("device", "env")}
    # With optimize_memory_usage, the latest observation is one row past the last transition.
    for name in replay.keys() & _SB3_OBSERVATIONS:
        replay[name] = map_parts(lambda rows: rows[: buffer.size() + 1], replay[name])
    return {
        "parameters": model.get_parameters(),
        "progress": {name: getattr(model, name) for name in _SB3_PROGRESS},
        "replay": replay,
        "episodes": episode_state(model),
        "normalization": None if normalizer is None else normalization_state(normalizer),
        "generators": {"actions": model.action_space.np_random.bit_generator.state, **generator_states(model.device)},
    }


def _restore_sb3(model: Any, read: Callable[[str], Any]) -> None:
    model.set_parameters(read("parameters"))
    vars(model).update(read("progress"))
    buffer, replay = model.replay_buffer, read("replay")
    for name in replay.keys() & _SB3_OBSERVATIONS:
        map_parts(lambda rows, saved: np.copyto(rows[: len(saved)], saved), getattr(buffer, name), replay.pop(name))
    vars(buffer).update(replay)
    resume_episodes(model, read("episodes"))
    if model._last_obs is None:
        # The episodes were cut, so no return may reach past their last stored step.
        last = buffer.pos - 1
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
    if (normalization := read("normalization")) is not None:
        restore_normalization(model.env, normalization)
    generators = read("generators")
    model.action_space.np_random.bit_generator.state = generators["actions"]
    restore_generators(generators, model.device)
