"""ale-py's native vector environment, with a record of play from which its state can be rebuilt."""

from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

# Seeding reloads the ROM, which costs as much as a few hundred steps; rebuilding replays all steps since the last seed.
RESEED_AFTER_STEPS = 10_000
_KEEP_SEED = -1


class Emulators:
    """
    Emulators whose state is a function of each one's last seed and the actions since.

    The native environment cannot copy its state, so that record is what a checkpoint holds.

    :param n_envs: Number of emulators
    :param in_colour: Also run a full-size colour twin in lockstep, as the native environment cannot render
    :param settings: Arguments of ``AtariVectorEnv``
    """

    def __init__(self, n_envs: int, in_colour: bool, **settings: Any):
        self._native = AtariVectorEnv(num_envs=n_envs, reward_clipping=False, **settings)
        screen: dict[str, Any] = {"grayscale": False, "stack_num": 1, "img_height": 210, "img_width": 160}
        self._twin = AtariVectorEnv(num_envs=n_envs, **settings | screen) if in_colour else None
        self.observation_space = self._native.single_observation_space
        self.action_space = self._native.single_action_space
        self.screens: np.ndarray | None = None
        self.seeds = [0] * n_envs
        self.actions = [bytearray() for _ in range(n_envs)]
        self._paddle_strengths = np.ones(n_envs, dtype=np.float32)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, list[int], list[bool], list[bool], list[int]]:
        """Return observations, raw rewards, game overs, timeouts and lives. Ended games await ``start_next_games``."""
        self._native.ale.send(actions, self._paddle_strengths)
        for record, action in zip(self.actions, actions.tolist(), strict=True):
            record.append(action)
        observations, rewards, terminated, truncated, info = self._native.ale.recv()
        if self._twin is not None:
            self.screens = self._twin.step(actions)[0][:, 0]
        return observations, rewards.tolist(), terminated.tolist(), truncated.tolist(), info["lives"].tolist()

    def start_games(self, seeds: dict[int, int]) -> tuple[np.ndarray, list[int]]:
        """Restart the emulators at the given indices from their seeds; return all emulators' observations and lives."""
        indices = sorted(seeds)
        arguments = np.array(indices), np.array([seeds[index] for index in indices])
        for index, seed in seeds.items():
            if seed != _KEEP_SEED:
                self.seeds[index], self.actions[index] = seed, bytearray()
        if self._twin is not None:
            self.screens = self._twin.ale.reset(*arguments)[0][:, 0]
        observations, info = self._native.ale.reset(*arguments)
        return observations, info["lives"].tolist()

    def start_next_games(self, indices: list[int]) -> tuple[np.ndarray, list[int]]:
        """Restart after a game's end, from a new seed once the record has grown long."""
        return self.start_games(
            {
                index: next_seed(self.seeds[index]) if len(self.actions[index]) >= RESEED_AFTER_STEPS else _KEEP_SEED
                for index in indices
            }
        )

    def replay(self, seeds: list[int], actions: list[bytes]) -> tuple[np.ndarray, list[int]]:
        """Rebuild the state that a record describes; return its observations and lives."""
        # All emulators step together, so those with shorter records idle first and are seeded later.
        length = max(map(len, actions))
        table = np.array([list(record.rjust(length, b"\0")) for record in actions], dtype=np.int64).T.copy()
        starts = [length - len(record) for record in actions]
        observations, lives = self.start_games(dict(enumerate(seeds)))
        for time, row in enumerate(table, start=1):
            observations, _, game_overs, timeouts, lives = self.step(row)
            restarts = {index: _KEEP_SEED for index in range(len(seeds)) if game_overs[index] or timeouts[index]}
            restarts |= {index: seed for index, seed in enumerate(seeds) if starts[index] == time}
            if restarts:
                observations, lives = self.start_games(restarts)
        return observations, lives


def next_seed(seed: int) -> int:
    """Scramble any seed into the 31 bits that ALE takes."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0]) >> 1
