"""The outer loop: acting and storing, in a form that can stop at any callback and go on exactly."""

from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped

from sb3_mrlsq.common.environments.guards import RAW_TERMINAL, BadStepError, guarded
from sb3_mrlsq.common.environments.scores import finished_games
from sb3_mrlsq.common.exploration import draw_random_actions
from sb3_mrlsq.common.observations import map_parts
from sb3_mrlsq.common.settings.validation import as_count, check_wrapper_order


class RolloutDQN(DQN):
    """
    SB3's loop, with its order of events and its ``locals`` for callbacks. Subclasses say what is stored and learnt.

    Everything between two callbacks lives in ``_rollout``, not in local variables, so a checkpoint can hold it.
    """

    action_space: spaces.Discrete
    default_timesteps: int
    exploration_steps: int | None
    exploration_hold: int
    #: Closed when ``learn`` ends, however it ends. Callbacks can put their clean-up on it.
    while_learning: ExitStack
    _rng: np.random.Generator
    _rollout: dict[str, Any]
    # The number of steps that the exploration schedule's progress is measured against.
    _exploration_budget: int
    # Steps in the replay buffer's history from before num_timesteps last restarted.
    _earlier_steps: int
    # The schedule that the arguments describe. One that the user puts in its place gets SB3's measure of progress.
    _own_schedule: Schedule

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "while_learning"}

    def _prepare_learning(self) -> None:
        raise NotImplementedError

    def _enter_learning(self) -> None:
        """Put on ``while_learning`` what lasts only as long as ``learn``."""
        raise NotImplementedError

    def _add_to_replay(self, *step: Any) -> None:
        """Takes the arguments of ``ReplayBuffer.add``."""
        raise NotImplementedError

    def _cut_episodes(self) -> None:
        raise NotImplementedError

    def _on_game_end(self, score: float) -> None:
        raise NotImplementedError

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train. The arguments are SB3's.

        :param total_timesteps: Steps to take. Left out, this is ``default_timesteps`` or, with
            ``reset_num_timesteps=False``, what remains of the last call's number.
        :param reset_num_timesteps: ``False`` goes on with the step count, the episodes and all schedules
        """
        if self.env is None:
            raise ValueError("There is no environment to learn in: pass env to load, or call set_env.")
        if total_timesteps is None:
            resuming = not reset_num_timesteps and self._total_timesteps > 0
            total_timesteps = max(self._total_timesteps - self.num_timesteps, 0) if resuming else self.default_timesteps
            # The last rollout may have run past the budget, which must not move the learning rate's schedule.
            budget = self._total_timesteps if resuming else None
        else:
            total_timesteps, budget = as_count("total_timesteps", total_timesteps, 0), None
        check_wrapper_order(self.env)
        assert isinstance(self.train_freq, TrainFreq)
        if self.n_envs > 1 and self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            raise ValueError(f"train_freq in episodes needs one environment, not {self.n_envs}.")

        try:
            with ExitStack() as self.while_learning:
                self.while_learning.enter_context(guarded(self.env, self._vec_normalize_env))
                name = tb_log_name or type(self).__name__
                total_timesteps, callback = self._setup_learn(
                    total_timesteps, callback, reset_num_timesteps, name, progress_bar
                )
                self._enter_learning()
                total_timesteps = self._total_timesteps = budget or total_timesteps
                callback.on_training_start(locals(), globals())
                while self.num_timesteps < total_timesteps or self._rollout["steps"]:
                    assert self.replay_buffer is not None
                    rollout = self.collect_rollouts(
                        self.env, callback, self.train_freq, self.replay_buffer, None, self.learning_starts, log_interval
                    )
                    if not rollout.continue_training:
                        break
                    gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
                    if gradient_steps > 0 and self._ready_to_train():
                        self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)
                callback.on_training_end()
        except BadStepError as error:
            # The environment has moved on, so a later call must reset it.
            self._last_obs = None
            raise BadStepError(f"At step {self.num_timesteps + 1:,} the environment returned {error}.") from None
        return self

    @property
    def _experience(self) -> int:
        """What the warm-up and ``exploration_steps`` count. If they restarted, a loop of short calls would never learn."""
        return self._earlier_steps + self.num_timesteps

    def _ready_to_train(self) -> bool:
        """The second condition matters when a model was loaded without its buffer."""
        buffer = self.replay_buffer
        assert buffer is not None
        filled = buffer.full or buffer.size() * self.n_envs >= max(self.learning_starts, 1)
        return self._experience > self.learning_starts and filled

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._prepare_learning()
        if reset_num_timesteps:
            assert self.replay_buffer is not None
            self._earlier_steps = self._experience if self.replay_buffer.size() else 0
        if reset_num_timesteps or self._last_obs is None:
            self._cut_episodes()
            self._rollout = {
                "steps": 0,
                "episodes": 0,
                "unstored": None,
                "held": {},
                "totals": np.zeros(self.n_envs),
                "updates_at_start": np.full(self.n_envs, self._n_updates),
            }
        total_timesteps, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None
        self._has_vec_monitor = is_vecenv_wrapped(self.env, VecMonitor)
        if self.num_timesteps == 0 or self._exploration_budget == 0:
            self._exploration_budget = total_timesteps
        if self._explored_steps == 0:
            self.exploration_rate = self.exploration_initial_eps
        return total_timesteps, callback

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        self.policy.set_training_mode(False)
        progress = self._rollout
        callback.on_rollout_start()
        while True:
            if progress["unstored"] is not None:
                self._finish_step(replay_buffer, log_interval)
            num_collected_steps, num_collected_episodes = progress["steps"], progress["episodes"]
            if not should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
                break
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            progress["steps"] = num_collected_steps = num_collected_steps + 1
            progress["unstored"] = (buffer_actions, new_obs, rewards, dones, infos)
            callback.update_locals(locals())
            if not callback.on_step():
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training=False)
        callback.on_rollout_end()
        progress.update(steps=0, episodes=0)
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training=True)

    def _finish_step(self, replay_buffer: ReplayBuffer, log_interval: int | None) -> None:
        progress = self._rollout
        actions, new_obs, rewards, dones, infos = progress["unstored"]
        self._store_transition(replay_buffer, actions, new_obs, rewards, dones, infos)
        progress["unstored"] = None
        self._update_info_buffer(infos, dones)
        # The last rollout may run past the budget, where a linear schedule would be negative.
        self._update_current_progress_remaining(min(self.num_timesteps, self._total_timesteps), self._total_timesteps)
        self._update_exploration_rate()
        self._on_step()
        for index in dones.nonzero()[0].tolist():
            progress["held"].pop(index, None)
            progress["episodes"] += 1
            self._episode_num += 1
            if log_interval is not None and self._episode_num % log_interval == 0:
                self.dump_logs()

    @property
    def _explored_steps(self) -> int:
        """As in SB3, a schedule in shares of the budget restarts with it."""
        in_steps = self.exploration_steps is not None and self.exploration_schedule is self._own_schedule
        return self._experience if in_steps else self.num_timesteps

    def _update_exploration_rate(self) -> None:
        if self.exploration_schedule is self._own_schedule:
            horizon = self._exploration_budget if self.exploration_steps is None else self.exploration_steps
            self.exploration_rate = self._own_schedule(1 - self._explored_steps / max(horizon, 1))
        else:
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        normalizer = self._vec_normalize_env
        if normalizer is None:
            obs, raw_obs, terminal_key = self._last_obs, new_obs, "terminal_observation"
        else:
            obs, raw_obs, terminal_key = self._last_original_obs, normalizer.get_original_obs(), RAW_TERMINAL
            reward = normalizer.get_original_reward()
        # An environment whose episode ended has already been reset.
        next_obs = raw_obs
        for index in dones.nonzero()[0].tolist():
            if (terminal := infos[index].get(terminal_key)) is not None:
                next_obs = map_parts(np.copy, raw_obs) if next_obs is raw_obs else next_obs
                map_parts(lambda part, value, row=index: part.__setitem__(row, value), next_obs, terminal)
        self._add_to_replay(obs, next_obs, buffer_action, reward, dones, infos)
        self._last_obs, self._last_original_obs = new_obs, raw_obs

        progress = self._rollout
        for index, score in finished_games(progress["totals"], reward, dones, infos, self._has_vec_monitor):
            # A game that began before learning did says nothing about the network.
            if progress["updates_at_start"][index] > 0:
                self._on_game_end(score)
            progress["updates_at_start"][index] = self._n_updates

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        warming_up = self._experience < learning_starts
        if not warming_up and getattr(self.predict, "__func__", None) is not RolloutDQN.predict:
            # As in SB3, a subclass's predict chooses the actions, for instance to mask some.
            actions, _ = self.predict(self._last_obs, deterministic=False)
            return actions, actions
        rate = 1.0 if warming_up else self.exploration_rate
        # Training has its own generator, so that evaluating or predicting on the side cannot change the run.
        coins = self._rng.random(n_envs).tolist()
        random_actions = draw_random_actions(coins, rate, self.action_space, self.exploration_hold, self._rollout["held"])
        if len(random_actions) == n_envs:
            actions = np.empty(n_envs, np.int64)
        else:
            actions, _ = self.policy.predict(self._last_obs, deterministic=True)
        for index, action in random_actions.items():
            actions[index] = action
        return actions, actions

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy actions or, unless ``deterministic``, each one replaced by a random one at ``exploration_rate``."""
        actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        if not deterministic:
            coins = np.random.random(actions.size).tolist()
            for index, action in draw_random_actions(coins, self.exploration_rate, self.action_space, 1, {}).items():
                actions.flat[index] = action
        return actions, state
