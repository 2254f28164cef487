"""Atari as a Stable-Baselines3 ``VecEnv``, on ale-py's native vector environment."""

import os
import time
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import HumanRendering
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn, tile_images

from sb3_mrlsq.integrations.atari_emulators import Emulators, next_seed

gym.register_envs(ale_py)

_FRAMES_PER_SECOND = 60
_SETTINGS_FROM_ID = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_SETTINGS = (*_SETTINGS_FROM_ID, "frameskip", "stack_num", "img_height", "img_width", "maxpool", "noop_max", "use_fire_reset")


def make_atari_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    evaluation: bool = False,
    monitor_dir: str | os.PathLike | None = None,
    render_mode: str | None = None,
    **settings: Any,
) -> AtariVecEnv:
    """
    Build preprocessed Atari games: four frames a step, as stacks of four 84x84 grey images.

    :param env_id: An id of any family: ``PongNoFrameskip-v4``, ``ALE/Pong-v5`` or ``Pong-v0``. It sets the sticky actions.
    :param n_envs: Number of games, stepped in parallel threads
    :param seed: Seed of the first reset
    :param evaluation: Give raw rewards and end episodes with the game, instead of clipping and ending one with each life
    :param monitor_dir: Folder for one ``monitor.csv`` per game
    :param render_mode: ``"rgb_array"`` or ``"human"``; either doubles the cost of a step
    :param settings: See :class:`AtariVecEnv`
    """
    protocol = {"terminal_on_life_loss": not evaluation, "clip_reward": not evaluation}
    env = AtariVecEnv(gym.spec(env_id), n_envs, render_mode=render_mode, **protocol | settings)
    env.seed(seed)
    if monitor_dir is not None:
        header: dict[str, float | str] = {"t_start": env.t_start, "env_id": env_id}
        env.results_writers = [ResultsWriter(os.path.join(monitor_dir, f"{i}.{Monitor.EXT}"), header) for i in range(n_envs)]
    return env


def native_atari(venv: VecEnv, **settings: Any) -> AtariVecEnv:
    """
    Replace unwrapped Atari games with native ones that keep their seeds, arguments and monitor files.

    This is what the zoo's ``vec_env_wrapper`` setting names, so that each of its scripts builds the same environment.

    :param venv: The environments to replace; they are closed
    :param settings: See :class:`AtariVecEnv`
    """
    spec = venv.get_attr("spec", 0)[0]
    if dropped := [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name != "Monitor"]:
        raise ValueError(f"native_atari preprocesses frames itself and cannot run env_wrapper {dropped}: remove one of them.")
    registered = gym.spec(spec.id)
    env_kwargs = {key: value for key, value in spec.kwargs.items() if value != registered.kwargs.get(key)}
    if spec.max_episode_steps != registered.max_episode_steps:
        raise ValueError("native_atari cannot use max_episode_steps: limit the game with max_num_frames_per_episode.")
    # There, frameskip is the id's own, which ours replaces. Setting it to 1 is the usual way to skip only once.
    if env_kwargs.pop("frameskip", 1) != 1:
        raise ValueError("native_atari replaces the frameskip in env_kwargs: give it as an argument of native_atari.")
    env = AtariVecEnv(registered, venv.num_envs, **env_kwargs | settings)
    env.seed(venv._seeds[0])
    if not isinstance(venv, DummyVecEnv):
        warnings.warn("native_atari runs its own threads and writes no monitor files with --vec-env subproc.", stacklevel=2)
    else:
        for index, monitor in enumerate(venv.envs):
            if isinstance(monitor, Monitor):
                env.results_writers[index], monitor.results_writer = monitor.results_writer, None
                env.t_start = monitor.t_start
    venv.close()
    return env


def uses_native_atari(entry: dict[str, Any]) -> bool:
    """Whether an entry of a hyperparameter file names :func:`native_atari`."""
    return native_atari.__name__ in str(entry.get("vec_env_wrapper"))


class AtariVecEnv(VecEnv):
    """
    Atari games that monitor themselves: ``info["episode"]`` holds a whole game's raw score and its length in steps.

    :param spec: The registered game
    :param n_envs: Number of games
    :param terminal_on_life_loss: End an episode, but not the game, with each life
    :param clip_reward: Give the sign of each reward
    :param render_mode: ``"rgb_array"``, ``"human"`` or ``None``
    :param num_threads: Threads that step the games; 0 is one per game, up to the number of cores
    :param settings: ``AtariVectorEnv``'s ``repeat_action_probability``, ``full_action_space``, ``max_num_frames_per_episode``,
        ``frameskip``, ``stack_num``, ``img_height``, ``img_width``, ``maxpool``, ``noop_max`` and ``use_fire_reset``
    """

    def __init__(
        self,
        spec: EnvSpec,
        n_envs: int = 1,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        render_mode: str | None = None,
        num_threads: int = 0,
        **settings: Any,
    ):
        if "AtariEnv" not in str(spec.entry_point):
            raise ValueError(f"{spec.id} is not an Atari game.")
        if unknown := sorted(set(settings) - set(_SETTINGS)):
            raise ValueError(f"The native Atari environment has no setting {unknown[0]!r}; it has {', '.join(_SETTINGS)}.")
        if n_envs < 1:
            raise ValueError(f"n_envs must be at least 1, not {n_envs}.")
        if render_mode not in (None, "rgb_array", "human"):
            raise ValueError(f"render_mode must be 'rgb_array', 'human' or None, not {render_mode!r}.")
        self.spec = spec
        self.terminal_on_life_loss = terminal_on_life_loss
        self.clip_reward = clip_reward
        self.render_mode = render_mode
        # The id's own frame skip is left out: stacked on the preprocessing's, it would make 12 or 16 frames a step.
        self.settings = {"frameskip": 4} | {key: spec.kwargs[key] for key in _SETTINGS_FROM_ID} | settings
        self._emulators = Emulators(n_envs, render_mode is not None, num_threads=num_threads, **self.settings)
        super().__init__(n_envs, self._emulators.observation_space, self._emulators.action_space)
        self.metadata["render_fps"] = _FRAMES_PER_SECOND // self.settings["frameskip"] or 1  # type: ignore[assignment]
        self.t_start = time.time()
        self.results_writers: list[ResultsWriter | None] = [None] * n_envs
        self._window: HumanRendering | None = None
        self._n_actions = int(self._emulators.action_space.n)  # type: ignore[attr-defined]
        self._observations: np.ndarray | None = None
        self._lives = [0] * n_envs
        self._scores = [0] * n_envs
        self._lengths = [0] * n_envs
        self.seed()

    def reset(self) -> np.ndarray:
        """Start new games, whatever lives remain."""
        seeds = [last if seed is None else seed for seed, last in zip(self._seeds, self._emulators.seeds, strict=True)]
        self._reset_seeds()
        self._observations, self._lives = self._emulators.start_games(dict(enumerate(map(next_seed, seeds))))
        self._scores, self._lengths = [0] * self.num_envs, [0] * self.num_envs
        self.reset_infos = [{"lives": lives} for lives in self._lives]
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        if self._observations is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._actions = np.ascontiguousarray(actions, dtype=np.int64).reshape(self.num_envs)
        # An illegal action raises in a worker thread, for which the native environment would wait forever.
        if not all(0 <= action < self._n_actions for action in self._actions.tolist()):
            raise ValueError(f"Actions {self._actions.tolist()} are not all in {self.action_space}.")

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, game_overs, timeouts, lives = self._emulators.step(self._actions)
        dones, infos, ended = [], [], []
        for index, reward in enumerate(rewards):
            self._scores[index] += reward
            self._lengths[index] += 1
            # Some games linger for a few frames with no lives left; that life ends with the game.
            terminated = game_overs[index] or (self.terminal_on_life_loss and 0 < lives[index] < self._lives[index])
            info: dict[str, Any] = {"lives": lives[index], "TimeLimit.truncated": timeouts[index] and not terminated}
            dones.append(terminated or timeouts[index])
            if dones[index]:
                info["terminal_observation"] = observations[index].copy()
            if game_overs[index] or timeouts[index]:
                info["episode"] = self._finish_game(index)
                ended.append(index)
            infos.append(info)
        if ended:
            observations, lives = self._emulators.start_next_games(ended)
        self._observations, self._lives = observations, lives
        if self.clip_reward:
            rewards = [(reward > 0) - (reward < 0) for reward in rewards]
        return observations, np.array(rewards, dtype=np.float32), np.array(dones), infos

    def _finish_game(self, index: int) -> dict[str, float]:
        game = {"r": float(self._scores[index]), "l": self._lengths[index], "t": round(time.time() - self.t_start, 6)}
        self._scores[index] = self._lengths[index] = 0
        if (writer := self.results_writers[index]) is not None:
            writer.write_row(game)
        return game

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Return plain data from which ``set_checkpoint_state`` rebuilds these games exactly."""
        return {
            "settings": self._identity(),
            "seeds": list(self._emulators.seeds),
            "pending_seeds": list(self._seeds),
            "actions": [bytes(record) for record in self._emulators.actions],
            "scores": list(self._scores),
            "lengths": list(self._lengths),
            "checksum": self._checksum(),
        }

    def set_checkpoint_state(self, state: dict[str, Any]) -> None:
        """Replay the games that ``state`` records."""
        identity = self._identity()
        for key in sorted(identity.keys() | state["settings"].keys()):
            if (saved := state["settings"].get(key)) != (ours := identity.get(key)):
                raise ValueError(f"The checkpoint's Atari games have {key}={saved!r}, but these have {key}={ours!r}.")
        self._observations = None
        if state["checksum"] is not None:
            self._observations, self._lives = self._emulators.replay(state["seeds"], state["actions"])
        if self._checksum() != state["checksum"]:
            raise ValueError(
                f"The checkpoint's games play differently with ale-py {ale_py.__version__}: use the run's version."
            )
        self._seeds, self._scores, self._lengths = list(state["pending_seeds"]), list(state["scores"]), list(state["lengths"])

    def _identity(self) -> dict[str, Any]:
        return self.settings | {"n_envs": self.num_envs}

    def _checksum(self) -> int | None:
        return None if self._observations is None else zlib.crc32(self._observations.tobytes())

    def get_images(self) -> Sequence[np.ndarray | None]:
        screens = self._emulators.screens
        return [None] * self.num_envs if screens is None else list(screens)

    def render(self, mode: str | None = None) -> np.ndarray | None:
        if self.render_mode is None or (mode or self.render_mode) != "human":
            return super().render(mode)
        self._window = self._window or HumanRendering(_Screen(self))
        self._window.step(0)
        return None

    def close(self) -> None:
        for resource in (*self.results_writers, self._window):
            if resource is not None:
                resource.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"Native Atari games are not Python objects, so {attr_name!r} cannot be set on them.")

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        raise AttributeError(f"Native Atari games are not Python objects, so they have no method {method_name!r}.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # This is how evaluate_policy decides to read scores from info["episode"].
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


class _Screen(gym.Env):
    """All games' screens as one environment, for Gymnasium to show in a window at the games' speed."""

    render_mode = "rgb_array"

    def __init__(self, games: AtariVecEnv):
        self.games = games
        self.metadata = games.metadata | {"render_modes": ["rgb_array"]}

    def step(self, action: Any) -> tuple[None, float, bool, bool, dict]:
        return None, 0.0, False, False, {}

    def render(self) -> np.ndarray:  # type: ignore[override]
        return tile_images(self.games.get_images())  # type: ignore[arg-type]
