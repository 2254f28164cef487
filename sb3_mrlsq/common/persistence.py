"""Saving and loading models, replay buffers and checkpoints."""

import inspect
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv, TrainFrequencyUnit
from stable_baselines3.common.utils import check_for_correct_spaces, get_system_info
from stable_baselines3.her import HerReplayBuffer

from sb3_mrlsq.common.environments.episodes import EPISODE_ATTRIBUTES, episode_state, resume_episodes
from sb3_mrlsq.common.learning.bank import TargetBank
from sb3_mrlsq.common.replay.access import ReplayAccess
from sb3_mrlsq.common.rollouts import RolloutDQN
from sb3_mrlsq.common.settings.recipes import RECIPES, choose_recipe, default_pace
from sb3_mrlsq.common.storage.archive import FileLike, Reader, open_archive, write_archive
from sb3_mrlsq.common.storage.generators import generator_states, restore_generators
from sb3_mrlsq.common.storage.normalization import normalization_state, restore_normalization

_HOLDS_A_MODEL = ("model", "checkpoint")
# These decide which weights there are.
_STRUCTURE = ("policy_kwargs", "head", "feature_norm", "rls_covariance", "n_targets", "n_best")


def _keep_updates_per_step(attributes: dict[str, Any], changes: dict[str, Any], n_envs: int) -> None:
    """A pace that was the default for the saved number of environments becomes the default for the new number."""
    recipe = RECIPES[choose_recipe(attributes)]
    train_freq, gradient_steps = default_pace(recipe, attributes["n_envs"])
    was_default = attributes["train_freq"] == (train_freq, TrainFrequencyUnit.STEP)
    if (
        was_default
        and attributes["gradient_steps"] == gradient_steps
        and not changes.keys() & {"train_freq", "gradient_steps"}
    ):
        attributes["train_freq"], attributes["gradient_steps"] = default_pace(recipe, n_envs)


class PersistentDQN(RolloutDQN):
    """SB3's file methods on a versioned format that is written atomically, and checkpoints."""

    bank: TargetBank
    replay: ReplayAccess
    compress_replay: bool

    def _excluded_save_params(self) -> list[str]:
        rebuilt = ["replay", "bank", "rls", "lr_schedule", "default_timesteps", "_rng", "_recipe", "_updater", "_own_schedule"]
        # tensorboard_log is a local path, and models get shared.
        of_this_process = ["tensorboard_log", "start_time", "while_learning", "_has_vec_monitor"]
        return [*super()._excluded_save_params(), *rebuilt, *of_this_process, *EPISODE_ATTRIBUTES]

    @classmethod
    def _algorithm_name(cls) -> str:
        """The public class that this is or derives from."""
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_mrlsq."))

    def _model_content(self, exclude: Iterable[str] = (), include: Iterable[str] = ()) -> dict[str, Any]:
        left_out = {*exclude, *self._excluded_save_params()} - {*include} | {"policy", "bank", "rls"}
        attributes = {
            name: value for name, value in vars(self).items() if name not in left_out and value is not self._own_schedule
        }
        if attributes.get("ep_info_buffer"):
            # Environments put all sorts of objects into their episode summaries.
            infos = attributes["ep_info_buffer"] = attributes["ep_info_buffer"].copy()
            for index in range(len(infos)):
                infos[index] = {key: value for key, value in infos[index].items() if np.isscalar(value)}
        return {"algorithm": self._algorithm_name(), "attributes": attributes, "parameters": self.get_parameters()}

    def save(self, path: FileLike, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the weights, optimiser, P, snapshots and settings. An older file at ``path`` survives any failure."""
        write_archive(path, "model", self._model_content(exclude or (), include or ()))

    @classmethod
    def load(
        cls,
        path: FileLike,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        allow_pickle: bool = True,
        **kwargs: Any,
    ) -> Self:
        """
        Load a model, from a model file or from a checkpoint. The arguments are SB3's.

        :param force_reset: Environments are always reset; :meth:`load_checkpoint` goes on within an episode
        :param allow_pickle: ``False`` refuses a file with custom classes or functions, whose code loading would run
        :param kwargs: Constructor arguments to change
        """
        with open_archive(path, _HOLDS_A_MODEL, allow_pickle) as reader:
            if print_system_info:
                get_system_info()
                print(f"Saved by sb3_mrlsq {reader.manifest['sb3_mrlsq']} on Python {reader.manifest['python']}")
            return cls._from_file(reader, env, device, custom_objects, kwargs)

    @classmethod
    def _from_file(
        cls,
        reader: Reader,
        env: Any,
        device: th.device | str,
        custom_objects: dict[str, Any] | None,
        changes: dict[str, Any],
    ) -> Self:
        if (algorithm := reader.read("algorithm")) != cls._algorithm_name():
            raise ValueError(f"{reader.name} holds a model of {algorithm}: load it with that class, not {cls.__name__}.")
        attributes = cls._changed_attributes(reader, custom_objects or {}, changes)
        env = attributes.pop("env", None) if env is None else env
        if env is not None:
            env = cls._wrap_env(maybe_make_env(env, attributes["verbose"]), attributes["verbose"])
            check_for_correct_spaces(env, attributes["observation_space"], attributes["action_space"])
            _keep_updates_per_step(attributes, changes, env.num_envs)
            # The count of calls is the model's clock, in steps of all its environments.
            attributes["_n_calls"] = attributes["_n_calls"] * attributes["n_envs"] // env.num_envs
            attributes["n_envs"] = env.num_envs
        model = cls(policy=attributes["policy_class"], env=env, device=device, _init_setup_model=False)
        vars(model).update(attributes)
        model._setup_model()
        if "exploration_schedule" in attributes:
            model.exploration_schedule = attributes["exploration_schedule"]
        model.set_parameters(reader.read("parameters"))
        return model

    @classmethod
    def _changed_attributes(cls, reader: Reader, custom_objects: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        constructors = [
            vars(base)["__init__"] for base in cls.__mro__ if issubclass(base, PersistentDQN) and "__init__" in vars(base)
        ]
        arguments = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
        changes = {name: custom_objects[name] for name in custom_objects.keys() & arguments - {*_STRUCTURE}} | changes
        # A replaced value is not read, so a function that cannot be loaded is no obstacle.
        replaced = {name: value for name, value in custom_objects.items() if name not in changes}
        attributes = reader.read("attributes", replace=replaced | dict.fromkeys(changes.keys() & {"learning_rate"}))
        known = (arguments | attributes.keys()) - {"self", "policy", "args", "kwargs", "_init_setup_model"}
        for name, value in changes.items():
            if name not in known:
                hint = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
                raise ValueError(f"{cls.__name__} has no argument {name} to change on loading.{hint}")
            saved = attributes.get(name)
            # The saved policy_kwargs also hold the recipe's defaults.
            if name in _STRUCTURE and ({**(saved or {}), **(value or {})} if name == "policy_kwargs" else value) != saved:
                raise ValueError(f"{name} cannot change on loading: the saved weights are for {saved!r}, not {value!r}.")
        changes.pop("policy_kwargs", None)
        if "stats_window_size" in changes:
            changes.update(_stats_window_size=changes.pop("stats_window_size"), ep_info_buffer=None)
        if changes.keys() & {"exploration_initial_eps", "exploration_final_eps", "exploration_fraction", "exploration_steps"}:
            attributes.pop("exploration_schedule", None)
        if changes.keys() & {"exploration_fraction", "exploration_steps"}:
            if changes.get("exploration_fraction") != attributes["exploration_fraction"]:
                attributes["_exploration_budget"] = 0
            attributes.update(exploration_fraction=None, exploration_steps=None)
        return attributes | changes

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """Load what :meth:`get_parameters` returned, or the same from a model file or a checkpoint."""
        if not isinstance(load_path_or_dict, dict):
            with open_archive(load_path_or_dict, _HOLDS_A_MODEL) as reader:
                load_path_or_dict = reader.read("parameters")
        super().set_parameters(load_path_or_dict, exact_match, device)
        self.bank.forget(slice(None))

    def save_replay_buffer(self, path: FileLike) -> None:
        """Save the replay buffer, without copying it in memory. An older file at ``path`` survives any failure."""
        self.replay.allocate()
        write_archive(path, "replay buffer", self.replay.get_state(), suffix=".pkl")

    def load_replay_buffer(self, path: FileLike, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer by a saved one, of the size that it had."""
        with open_archive(path, ["replay buffer"], suffix=".pkl") as reader:
            state = reader.read()
        asked = (self.buffer_size // self.n_envs, self.compress_replay)
        self.replay.set_state(state)
        if asked != (self.buffer_size // self.n_envs, self.compress_replay):
            warnings.warn(
                f"The saved buffer keeps its own buffer_size={self.buffer_size} and compress_replay={self.compress_replay}.",
                stacklevel=2,
            )
        self.replay.cut_episodes()
        self.bank.forget(slice(None))
        if truncate_last_traj and isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.truncate_last_trajectory()

    def save_checkpoint(self, path: FileLike) -> None:
        """Save all that the run needs to go on as if it had never stopped. A callback may call this at any of its events."""
        write_archive(path, "checkpoint", self._checkpoint_content())

    def _checkpoint_content(self) -> dict[str, Any]:
        normalizer = self._vec_normalize_env
        run = {
            "generators": {"own": self._rng.bit_generator.state, **generator_states(self.device)},
            "replay": None if self.replay_buffer is None else self.replay.get_state(),
            "cached_values": self.bank.cache,
            "normalization": None if normalizer is None else normalization_state(normalizer),
            "episodes": episode_state(self),
        }
        return {**self._model_content(), "run": run, "lr_schedule": self.lr_schedule}

    @classmethod
    def load_checkpoint(
        cls,
        path: FileLike,
        env: GymEnv | str,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """
        Load a run; ``learn(reset_num_timesteps=False)`` then finishes it. Environments are unpickled: load only your own.

        :param env: Built as it was for the run. Its state, and that of its ``VecNormalize``, is replaced.
        :param kwargs: Constructor arguments to change
        """
        with open_archive(path, ["checkpoint"]) as reader:
            model = cls._from_file(reader, env, device, custom_objects, kwargs)
            run = reader.read("run")
            changed = {*kwargs, *(custom_objects or ())}
            if "learning_rate" not in changed:
                model.lr_schedule = reader.read("lr_schedule")
        assert model.env is not None
        if (run["normalization"] is None) != (model._vec_normalize_env is None):
            had = "did not have" if run["normalization"] is None else "had"
            raise ValueError(f"env: the run's environment {had} a VecNormalize, and this one must match.")
        if run["replay"] is not None:
            asked = {"buffer_size": model.buffer_size // model.n_envs, "compress_replay": model.compress_replay}
            model.replay.set_state(run["replay"])
            if asked != {"buffer_size": model.buffer_size // model.n_envs, "compress_replay": model.compress_replay}:
                raise ValueError("buffer_size and compress_replay cannot change in a checkpoint. load starts a new buffer.")
        if "precision" not in changed:
            model.bank.cache = run["cached_values"]
        resume_episodes(model, run["episodes"])
        if run["normalization"] is not None:
            restore_normalization(model.env, run["normalization"])

        if "seed" not in changed:
            model._rng.bit_generator.state = run["generators"]["own"]
            restore_generators(run["generators"], model.device)
        return model
