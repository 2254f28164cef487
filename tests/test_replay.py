"""Compact replay against a plain list of transitions, and against SB3's buffer."""

import io
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer
from sb3_mrlsq.common.replay.prioritized import PrioritizedReplayBuffer, SumTree
from sb3_mrlsq.common.storage.archive import read_archive, write_archive
from tests.toys import IMAGE, MIXED, VECTOR, small

ACTIONS = spaces.Discrete(4)
STACK = spaces.Box(0, 255, (3, 32, 32), np.uint8)


def play(rng, n_envs, n_rows, sliding):
    """Rows of (obs, next_obs, action, reward, done, truncated, cut), with games, lost lives and resets from outside."""

    def frame():
        return rng.integers(0, 256, (1, 32, 32), np.uint8)

    def fresh():
        return np.concatenate([np.zeros((2, 32, 32), np.uint8), frame()])

    stacks, rows = [fresh() for _ in range(n_envs)], []
    for _ in range(n_rows):
        following = [np.concatenate([s[1:], frame()] if sliding else [frame(), s[:1], frame()]) for s in stacks]
        events = rng.choice(["none", "life", "game", "limit"], n_envs, p=[0.7, 0.1, 0.1, 0.1])
        cut = rng.random() < 0.1
        actions, rewards = rng.integers(0, 4, n_envs), rng.normal(size=n_envs).astype(np.float32)
        rows.append((np.stack(stacks), np.stack(following), actions, rewards, events != "none", events == "limit", cut))
        stacks = [fresh() if cut or event in ("game", "limit") else s for s, event in zip(following, events, strict=True)]
    return rows


def fill(buffer, rows):
    for *step, truncated, cut in rows:
        buffer.add(*step, [{"TimeLimit.truncated": flag} for flag in truncated])
        if cut:
            buffer.cut_episodes()


@pytest.mark.parametrize("seed", range(30))
def test_returns_equal_a_plain_list(seed):
    rng = np.random.default_rng(seed)
    n_envs, n_rows, n_steps, n_played = (int(rng.integers(1, high)) for high in (5, 20, 7, 50))
    gamma, compress = float(rng.uniform(0.5, 1)), bool(seed % 2)
    rows = play(rng, n_envs, n_played, sliding=seed % 3 > 0)
    saved, buffer = (CompactReplayBuffer(n_rows * n_envs, STACK, ACTIONS, "cpu", n_envs, compress=compress) for _ in range(2))
    # Half of the history goes through a file.
    fill(saved, rows[: n_played // 2])
    file = io.BytesIO()
    write_archive(file, "test", saved.get_state())
    buffer.set_state(read_archive(file, "test", allow_pickle=False))
    fill(buffer, rows[n_played // 2 :])

    batch = buffer.gather(np.arange(buffer.size() * n_envs), n_steps, gamma)
    for time in range(max(n_played - n_rows, 0), n_played):
        for env in range(n_envs):
            total = 0.0
            for length, row in enumerate(rows[time : time + n_steps], 1):
                total += gamma ** (length - 1) * row[3][env]
                if row[4][env] or row[6]:
                    break
            slot = time % n_rows * n_envs + env
            np.testing.assert_array_equal(batch.observations[slot], rows[time][0][env])
            np.testing.assert_array_equal(batch.next_observations[slot], row[1][env])
            assert batch.actions[slot] == rows[time][2][env]
            assert batch.rewards[slot].item() == pytest.approx(total, abs=1e-5)
            assert batch.discounts[slot].item() == pytest.approx(0 if row[4][env] and not row[5][env] else gamma**length)


@pytest.mark.parametrize(
    "space", [VECTOR, IMAGE, MIXED, spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(4)]
)
def test_samples_equal_sb3s(space):
    def observations():
        samples = [space.sample() for _ in range(2)]
        return {key: np.stack([s[key] for s in samples]) for key in space} if space is MIXED else np.stack(samples)

    rng = np.random.default_rng(0)
    theirs = (DictReplayBuffer if space is MIXED else ReplayBuffer)(20, space, ACTIONS, "cpu", 2)
    ours = CompactReplayBuffer(20, space, ACTIONS, "cpu", 2)
    for _ in range(13):
        dones = rng.random(2) < 0.5
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5} for done in dones]
        step = (observations(), observations(), rng.integers(0, 4, 2), rng.normal(size=2), dones, infos)
        ours.add(*step)
        theirs.add(*step)
    samples = []
    for buffer in (ours, theirs):
        np.random.seed(0)
        samples.append(tuple(buffer.sample(40)))
    th.testing.assert_close(*samples, rtol=0, atol=0)


def test_an_atari_transition_costs_one_frame_and_old_frames_are_freed():
    rng = np.random.default_rng(0)
    stack = np.zeros((1, 4, 84, 84), np.uint8)
    tracemalloc.start()
    buffer = CompactReplayBuffer(500, spaces.Box(0, 255, (4, 84, 84), np.uint8), ACTIONS, "cpu")
    for _ in range(1500):
        following = np.concatenate([stack[:, 1:], rng.integers(0, 256, (1, 1, 84, 84), np.uint8)], axis=1)
        buffer.add(stack, following, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
        stack = following
    before = tracemalloc.get_traced_memory()[0]
    buffer.observations = buffer.next_observations = None
    held = before - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 84 * 84 < held / 500 < 7500


@pytest.mark.parametrize("kind", ["mlp", "dict"])
def test_a_custom_buffer_gets_the_same_n_step_returns(kind):
    settings = {"n_steps": 3, "learning_starts": 100, "gamma": 0.9}
    ours = small(kind=kind, **settings).learn(12).learn(20)
    buffer_class = DictReplayBuffer if kind == "dict" else ReplayBuffer
    theirs = small(kind=kind, replay_buffer_class=buffer_class, **settings).learn(12).learn(20).replay_buffer
    expected = ours.replay_buffer.gather(np.arange(30), 3, 0.9)
    actual = theirs._get_samples(np.arange(30))
    assert theirs.size() == 30
    th.testing.assert_close(actual.next_observations, expected.next_observations)
    th.testing.assert_close(actual.rewards, expected.rewards)
    th.testing.assert_close(0.9 * (1 - actual.dones), expected.discounts)


def test_returns_stop_at_the_reset_between_two_learn_calls():
    buffer = small(learning_starts=100).learn(4).learn(4).replay_buffer
    batch = buffer.gather(np.array([2]), 3, 0.5)
    assert batch.rewards.item() == pytest.approx(buffer.rewards[2, 0] + 0.5 * buffer.rewards[3, 0])
    assert batch.discounts.item() == 0.25


@pytest.mark.parametrize("size", [1, 31, 33, 1500])
def test_sum_tree_equals_a_cumulative_sum(size):
    rng = np.random.default_rng(size)
    tree, weights = SumTree(size), rng.random(size) * (rng.random(size) < 0.7)
    weights[0] = 1
    tree.set(np.arange(size), rng.random(size))
    tree.set(np.arange(size), weights)
    quantiles = np.r_[rng.random(200), 0, np.nextafter(1, 0)]
    expected = np.searchsorted(weights.cumsum(), quantiles[:-1] * weights.sum(), side="right")
    np.testing.assert_array_equal(tree.find(quantiles), [*expected, weights.nonzero()[0][-1]])


def test_priorities_and_weights_worked_by_hand():
    buffer = PrioritizedReplayBuffer(8, VECTOR, ACTIONS, "cpu", alpha=0.5, beta=0.0)
    step = (np.zeros((1, 3)), np.zeros((1, 3)), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    buffer.add(*step)
    buffer.add(*step)
    buffer.update_priorities(np.array([0, 1]), np.array([-1.0, 16.0]))
    buffer.add(*step)
    # Priorities 1, 4 and 4; halfway through the run, beta is 1/2.
    slots, weights = buffer.draw(9, np.random.default_rng(0), progress=0.5)
    assert slots.tolist() == [0] + [1] * 4 + [2] * 4
    assert weights[:, 0].tolist() == pytest.approx([1] + [0.5] * 8, abs=1e-5)


@pytest.mark.parametrize(
    ("budget", "beta_steps", "beta"),
    [
        *[(100, None, 0.1), (400, None, 0.1), (800, None, 0.05)],
        *[(60, None, 0.1), (50, None, 0.8), (48, None, 1)],
        *[(800, 80, 0.5), (100, 20, 1), (48, 400, 0.1)],
    ],
)
def test_beta_after_40_steps_of_a_policy_whose_default_budget_is_400(budget, beta_steps, beta):
    model = small(prioritized_replay=True, replay_buffer_kwargs={"alpha": 1.0, "beta_steps": beta_steps})
    model.default_timesteps = 400
    # The step at which a callback stops the run is not yet counted as progress.
    model.learn(budget, lambda *_: model.num_timesteps <= 40)
    model.replay_buffer.update_priorities(np.arange(40), np.tile([1.0, 4.0], 20))
    weights = model.replay.sample(200, np.random.default_rng(0)).weights
    assert weights.unique().tolist() == pytest.approx([4**-beta, 1])


class Lottery(gym.Env):
    """One step, which pays 1 every tenth time."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(1)
    draws = 0

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.draws += 1
        return np.ones(1, np.float32), float(self.draws % 10 == 0), True, False, {}


# Unweighted draws settle where q / (1 - q) = (1 / 9) ** (1 / (1 + alpha)).
@pytest.mark.parametrize(("beta_steps", "value"), [(None, 0.1), (10**9, 0.202)])
def test_a_short_run_with_priorities_ends_without_their_bias(beta_steps, value):
    model = small(
        env=Lottery(),
        prioritized_replay=True,
        replay_buffer_kwargs={"beta_steps": beta_steps},
        head="adam",
        n_steps=1,
        learning_rate=1e-3,
        buffer_size=100,
        batch_size=64,
        train_freq=1,
    )
    values = []
    model.learn(900, lambda *_: values.append(model.q_net(th.ones(1, 1)).item()) or True)
    assert np.mean(values[-100:]) == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize("steps", [0, -1, "many", float("nan")])
def test_bad_beta_steps_are_refused_at_construction(steps):
    with pytest.raises(ValueError, match="beta_steps must be a number of 1 or more"):
        small(prioritized_replay=True, replay_buffer_kwargs={"beta_steps": steps})


def test_a_setting_of_priorities_is_refused_without_them():
    with pytest.raises(ValueError, match="beta needs prioritized_replay=True"):
        small(replay_buffer_kwargs={"beta": 0.4})


def test_frames_from_before_a_reset_do_not_count_towards_memory(monkeypatch):
    needs = []
    monkeypatch.setattr("sb3_mrlsq.common.replay.buffer.require_memory", lambda _, needed: needs.append(needed))
    buffer, rng = CompactReplayBuffer(1000, STACK, ACTIONS, "cpu"), np.random.default_rng(0)
    for _ in range(2):
        for images in rng.integers(0, 256, (300, 2, 1, *STACK.shape), np.uint8):
            buffer.add(*images, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
        buffer.reset()
    assert needs == [6 * (32 * 32 + 48) * (1000 - 256)] * 2
