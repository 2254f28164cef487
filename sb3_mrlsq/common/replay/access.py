"""One way to fill and read replay, whichever buffer class a model has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_mrlsq.common.replay.batch import Batch
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer
from sb3_mrlsq.common.replay.custom import make_return_window, pass_on_oldest_return, require_room_for_arrays, sample_custom
from sb3_mrlsq.common.replay.prioritized import PrioritizedReplayBuffer


class ReplayAccess:
    """Reads the model's settings and ``replay_buffer`` at each call, as users may change them between calls."""

    def __init__(self, model: Any) -> None:
        self.model = model
        #: For a custom buffer with n-step returns: the steps that wait for theirs.
        self.window: CompactReplayBuffer | None = None
        self._returns_held: str | None = None

    def build(self, buffer_size: int, **overrides: Any) -> ReplayBuffer:
        model = self.model
        buffer_class = model.replay_buffer_class
        options = {"optimize_memory_usage": model.optimize_memory_usage, **model.replay_buffer_kwargs}
        if buffer_class is None:
            buffer_class = PrioritizedReplayBuffer if model.prioritized_replay else CompactReplayBuffer
            options["compress"] = model.compress_replay
            if not model.prioritized_replay and (stray := sorted(options.keys() & {"alpha", "beta", "beta_steps"})):
                raise ValueError(f"replay_buffer_kwargs: {stray[0]} needs prioritized_replay=True.")
        elif issubclass(buffer_class, HerReplayBuffer):
            options["env"] = model.env
        arguments = (buffer_size, model.observation_space, model.action_space)
        return buffer_class(*arguments, device=model.device, n_envs=model.n_envs, **{**options, **overrides})

    def check(self) -> None:
        """Refuse what cannot work, without allocating the buffer."""
        model = self.model
        buffer_class = model.replay_buffer_class
        if buffer_class is None or issubclass(buffer_class, CompactReplayBuffer):
            probe: Any = self.build(model.n_envs)
            probe.require_room_for(model.buffer_size)
        elif model.n_steps > 1 and (
            model.optimize_memory_usage or issubclass(buffer_class, (HerReplayBuffer, NStepReplayBuffer))
        ):
            raise ValueError(
                f"n_steps={model.n_steps} cannot work with this {buffer_class.__name__}, which relies on single steps "
                "being stored in order. Pass n_steps=1."
            )

    def allocate(self) -> None:
        model = self.model
        if model.replay_buffer is None:
            self.check()
            buffer = self.build(model.buffer_size)
            if not isinstance(buffer, CompactReplayBuffer):
                require_room_for_arrays(buffer)
            model.replay_buffer = buffer
        if not isinstance(model.replay_buffer, CompactReplayBuffer):
            if model.replay_buffer.size():
                self._require_returns(self._returns_held or self._wanted_returns())
            self._returns_held = self._wanted_returns()
        if isinstance(model.replay_buffer, CompactReplayBuffer) or model.n_steps == 1:
            self.window = None
        elif self.window is None or self.window.buffer_size != model.n_steps:
            self.window = make_return_window(model.replay_buffer, model.n_steps)

    def add(self, *step: Any) -> None:
        if self.window is None:
            self.model.replay_buffer.add(*step)
            return
        self.window.add(*step)
        if self.window.full:
            pass_on_oldest_return(self.window, self.model.replay_buffer, self.model.gamma)

    def cut_episodes(self) -> None:
        for buffer in (self.window, self.model.replay_buffer):
            if isinstance(buffer, CompactReplayBuffer):
                buffer.cut_episodes()

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        model = self.model
        buffer, normalizer = model.replay_buffer, model._vec_normalize_env
        if buffer is None or buffer.size() == 0:
            raise ValueError("There is nothing to learn from: the replay buffer is empty.")
        if not isinstance(buffer, CompactReplayBuffer):
            return sample_custom(buffer, count, model.gamma, normalizer)
        slots, weights = buffer.draw(count, rng, self._beta_progress())
        batch = buffer.gather(slots, model.n_steps, model.gamma, normalizer)
        return batch if weights is None else batch._replace(weights=weights)

    def _beta_progress(self) -> float:
        """How much of its rise prioritised replay's beta has made."""
        model = self.model
        budget, spent = model._total_timesteps, 1 - model._current_progress_remaining
        beta_steps = getattr(model.replay_buffer, "beta_steps", None)
        # Importance weights slow learning, so a short run brings them in no sooner than one of the default length.
        horizon = beta_steps or max(budget, model.default_timesteps)
        progress = model._earlier_steps / horizon + spent * (budget / horizon)
        # Without them values are biased, so every run has them in full for its last sixth.
        return progress if beta_steps else max(progress, 6 * spent - 4)

    def sweep(self, batch_size: int) -> Iterator[Batch]:
        """Every stored transition once. A custom buffer can only be sampled, so it gives as many random ones."""
        model = self.model
        buffer, normalizer = model.replay_buffer, model._vec_normalize_env
        stored = buffer.size() * buffer.n_envs
        for start in range(0, stored, batch_size):
            slots = np.arange(start, min(start + batch_size, stored))
            if isinstance(buffer, CompactReplayBuffer):
                yield buffer.gather(slots, model.n_steps, model.gamma, normalizer)
            else:
                yield sample_custom(buffer, len(slots), model.gamma, normalizer)

    def get_state(self) -> dict[str, Any]:
        buffer = self.model.replay_buffer
        state = {"n_envs": buffer.n_envs, "spaces": [buffer.observation_space, buffer.action_space]}
        if isinstance(buffer, CompactReplayBuffer):
            return {**state, "capacity": buffer.capacity, "compress": buffer.compress, "contents": buffer.get_state()}
        window = None if self.window is None else self.window.get_state()
        return {**state, "custom": buffer, "window": window, "returns": self._returns_held}

    def _wanted_returns(self) -> str:
        """What the rewards in a custom buffer depend on."""
        return "n_steps=1" if self.model.n_steps == 1 else f"n_steps={self.model.n_steps}, gamma={self.model.gamma}"

    def _require_returns(self, held: str) -> None:
        if held != self._wanted_returns():
            raise ValueError(f"This custom buffer holds returns for {held}, not for {self._wanted_returns()}.")

    def set_state(self, state: dict[str, Any]) -> None:
        model = self.model
        if state["n_envs"] != model.n_envs:
            raise ValueError(
                f"The replay buffer was saved with {state['n_envs']} environments, and the model has {model.n_envs}."
            )
        if state["spaces"] != [model.observation_space, model.action_space]:
            raise ValueError(f"The replay buffer was saved with other spaces than the model's: {state['spaces']}.")
        if "custom" in state:
            self._adopt_custom(state)
            return
        if model.replay_buffer_class is not None and not issubclass(model.replay_buffer_class, CompactReplayBuffer):
            raise ValueError("The replay buffer is of the default class, and the model has a replay_buffer_class of its own.")
        buffer: Any = self.build(state["capacity"], compress=state["compress"])
        buffer.set_state(state["contents"])
        model.replay_buffer, model.buffer_size = buffer, state["capacity"]
        model.compress_replay = state["compress"] and model.replay_buffer_class is None

    def _adopt_custom(self, state: dict[str, Any]) -> None:
        model, buffer = self.model, state["custom"]
        self._require_returns(state["returns"])
        buffer.device = model.device
        if isinstance(buffer, HerReplayBuffer):
            buffer.set_env(model.env)
        model.replay_buffer, self._returns_held = buffer, state["returns"]
        self.allocate()
        if self.window is not None:
            self.window.set_state(state["window"])
