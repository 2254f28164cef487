"""The zoo's experiment manager, reading checked hyperparameters."""

import argparse
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rl_zoo3.exp_manager
from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import SimpleLinearSchedule, get_class_by_name, get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_mrlsq.integrations.atari import uses_native_atari
from sb3_mrlsq.integrations.zoo.algorithms import algorithm_class
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.hyperparameters import read_entry
from sb3_mrlsq.integrations.zoo.settings import copy_containers

_PYTHON_EXPRESSIONS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "monitor_kwargs", "normalize")


class Manager(ExperimentManager):
    """Builds environments and a model from one entry of a hyperparameter file."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.user_config: str | None = kwargs.get("config")

    @classmethod
    def from_entry(cls, algo: str, env_id: str, entry: dict[str, Any], seed: int, device: str = "auto") -> Manager:
        """Prepare ``create_envs(..., no_log=True)`` and ``create_model`` for an entry from ``read_entry``. Writes no file."""
        register_environment(env_id)
        manager = cls(argparse.Namespace(), algo, env_id, log_folder="", seed=seed, device=device, verbose=0)
        manager.use_entry(entry)
        return manager

    def find_entry(self) -> dict[str, Any]:
        """Return the entry that the command line selects, with its overrides."""
        overrides = dict(self.custom_hyperparams or {})
        if self.trial_id is not None:
            if not (self.storage and self.study_name):
                raise ValueError("--trial-id needs --storage and --study-name.")
            overrides = self.load_trial(self.storage, self.study_name, self.trial_id) | overrides
        if self.n_timesteps > 0:
            overrides["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            overrides["env_kwargs"] = self.env_kwargs
        return read_entry(self.algo, self.env_name.gym_id, self.user_config, overrides)

    def use_entry(self, entry: dict[str, Any]) -> None:
        """Turn an entry's text into schedules, wrappers and callbacks."""
        self.entry = OrderedDict(sorted(entry.items()))
        self.n_timesteps = 0
        hyperparams = copy_containers(entry)
        self._hyperparams, self.env_wrapper, self.callbacks, self.vec_env_wrapper = self._preprocess_hyperparams(hyperparams)
        self.eval_env_kwargs = self._eval_env_kwargs_args or self.env_kwargs
        if uses_native_atari(entry):
            if self.frame_stack not in (None, 1):
                raise ValueError("native_atari already stacks frames: remove frame_stack.")
            self.vec_env_class = DummyVecEnv

    def create_model(self, env: VecEnv) -> BaseAlgorithm:
        """Build an untrained model."""
        self.complete_hyperparams(env)
        shared = {"tensorboard_log": self.tensorboard_log, "seed": self.seed, "verbose": self.verbose, "device": self.device}
        return algorithm_class(self.algo)(env=env, **shared | self._hyperparams)  # type: ignore[arg-type]

    def complete_hyperparams(self, env: VecEnv) -> None:
        """Fill in what depends on the environment's spaces."""
        if "policy" not in self._hyperparams:
            self._hyperparams["policy"] = self.entry["policy"] = _policy_for(env.observation_space)
        self._hyperparams = self._preprocess_action_noise(self._hyperparams, self.entry, env)

    def _preprocess_hyperparams(
        self, hyperparams: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable | None, list[BaseCallback], Callable | None]:
        for key in _PYTHON_EXPRESSIONS:
            if isinstance(hyperparams.get(key), str):
                with _naming(key, hyperparams):
                    hyperparams[key] = eval(hyperparams[key], dict(vars(rl_zoo3.exp_manager)))
        for key in ("env_wrapper", "vec_env_wrapper", "callback"):
            # Callbacks are named as wrappers are, so this imports them too; instances need no import.
            items = hyperparams.get(key) if isinstance(hyperparams.get(key), list) else [hyperparams.get(key)]
            with _naming(key, hyperparams):
                get_wrapper_class({key: [item for item in items or [] if isinstance(item, str | dict)]}, key)
        if isinstance(policy := hyperparams.get("policy"), str) and "." in policy:
            with _naming("policy", hyperparams):
                hyperparams["policy"] = get_class_by_name(policy)
        # The zoo takes these two only as text or numbers.
        objects = {key: hyperparams.pop(key) for key in ("policy", "learning_rate") if callable(hyperparams.get(key))}
        if hyperparams.get("learning_rate", 0) is None:
            del hyperparams["learning_rate"]
        hyperparams, *built = super()._preprocess_hyperparams(hyperparams)
        if isinstance(schedule := hyperparams.get("learning_rate"), SimpleLinearSchedule):
            # SB3's equal schedule is stored as data; the zoo's would need a pickle.
            hyperparams["learning_rate"] = LinearSchedule(schedule.initial_value, 0.0, 1.0)
        return hyperparams | objects, *built  # type: ignore[return-value]


def _policy_for(space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    is_image = isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype in ("uint8", "bool")
    return "CnnPolicy" if is_image else "MlpPolicy"


@contextmanager
def _naming(key: str, hyperparams: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except (AssertionError, AttributeError, ImportError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot use {key}: {hyperparams[key]!r}: {error}") from None
