import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env

from sb3_mrlsq.common.exploration import draw_random_actions
from tests.toys import Noise, small

ACTIONS = spaces.Discrete(3, start=-1)


def test_each_environment_has_its_own_coin():
    model = small(env=make_vec_env(Noise, 600), exploration_hold=1).learn(0)
    model.exploration_rate, model._last_obs = 0.6, np.zeros((600, 3), np.float32)
    greedy = model.predict(model._last_obs, deterministic=True)[0][0]
    for actions in (model.predict(model._last_obs)[0], model._sample_action(0, None, 600)[0]):
        assert np.bincount((actions - greedy) % 3) / 600 == pytest.approx([0.6, 0.2, 0.2], abs=0.07)


def test_durations_follow_the_inverse_square_for_every_action():
    held = {}
    actions = draw_random_actions(np.arange(0.5, 147) / 147, 1.0, ACTIONS, 3, held)
    durations = [1 + held.get(index, (0, 0))[1] for index in actions]
    # 1, 1/4 and 1/9 are as 36, 9 and 4.
    assert durations == ([1] * 36 + [2] * 9 + [3] * 4) * 3
    assert list(actions.values()) == [-1] * 49 + [0] * 49 + [1] * 49


def test_a_held_action_ignores_the_coins_until_it_ends():
    held = {1: (-1, 2)}
    assert [draw_random_actions([0.9, 0.9], 0.1, ACTIONS, 5, held) for _ in range(3)] == [{1: -1}, {1: -1}, {}]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.integers(1, 20))
def test_the_share_of_random_steps_is_the_rate(rate, longest):
    held, coins = {}, np.random.default_rng(0).random((1000, 40)).tolist()
    counts = [len(draw_random_actions(step, rate, ACTIONS, longest, held)) for step in coins]
    assert np.mean(counts) / 40 == pytest.approx(rate, abs=0.02)


def test_a_held_action_ends_with_its_episode():
    model = small(exploration_hold=100, learning_starts=100, train_freq=1).learn(3)
    model._rollout["held"][0] = (2, 50)
    model.learn(40, reset_num_timesteps=False)
    actions = model.replay_buffer.gather(np.arange(3, 42), 1, 1.0).actions.flatten().tolist()
    assert actions[:4] == [2] * 4
    assert set(actions[4:]) == {0, 1, 2}
