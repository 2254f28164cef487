"""Which networks the historical-best bank keeps, and what it computes from them."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_mrlsq import HistoricalBestDQN
from sb3_mrlsq.common.environments.scores import finished_games
from tests.toys import Noise, small


def set_values(network, values):
    with th.no_grad():
        network.head.weight.zero_()
        network.head.bias.copy_(th.tensor(values))


def bank_values(model):
    return th.cat(model.bank.values(th.zeros(1, 3), None, False)).amax(0).tolist()


def test_the_maximum_runs_over_the_last_t_targets():
    model = small(HistoricalBestDQN, n_targets=3, n_best=1)
    for network in (model.q_net_target, *model.bank.snapshots):
        set_values(network, [99.0] * 3)
    set_values(model.q_net_target, [-9.0] * 3)
    seen = []
    for step, values in enumerate(([5.0, 0, 0], [0, 4.0, 0], [0, 0, 3.0], [1.0, 1, 1], [-1.0, -1, -1]), 1):
        set_values(model.q_net, values)
        model.bank.refresh_target(step, 1.0, keep_previous=True)
        seen.append(bank_values(model))
    assert seen == [[5, 0, 0], [5, 4, 0], [5, 4, 3], [1, 4, 3], [1, 1, 3]]


@pytest.mark.parametrize(
    "settings, value",
    [({}, 2), ({"double_q": True}, 1), ({"target_rule": "max"}, 7), ({"target_rule": "max", "double_q": True}, 4)],
)
def test_snapshots_choose_the_action_and_only_the_papers_rule_takes_their_value(settings, value):
    model = small(HistoricalBestDQN, n_targets=2, n_best=1, learning_starts=20, **settings).learn(6)
    set_values(model.q_net_target, [4.0, 0, 0])
    set_values(model.q_net, [1.0, 2, 3])
    model.bank.refresh_target(1, 1.0, keep_previous=True)
    set_values(model.q_net, [0, 7.0, 0])
    model.bank.offer(0, 2)
    set_values(model.q_net, [8.0, 0, 0])
    batch = model.replay.sample(8, np.random.default_rng(0))
    th.testing.assert_close(model._targets(batch, model._next_values(batch)), batch.rewards + batch.discounts * value)


def test_a_better_episode_replaces_the_worst_snapshot():
    model = small(HistoricalBestDQN, n_targets=1, n_best=2)
    set_values(model.q_net_target, [0.0] * 3)
    for step, (score, values) in enumerate(((-20, [1.0, 0, 0]), (-21, [0, 2.0, 0]), (-21, [9.0, 9, 9]), (-19, [0, 0, 3.0]))):
        set_values(model.q_net, values)
        model.bank.offer(score, step)
    assert bank_values(model) == [1, 0, 3]
    figures = {key.removeprefix("snapshots/"): value for key, value in model.bank.report(10).items()}
    assert figures == {"highest_score": -19, "lowest_score": -20, "oldest": 10, "youngest": 7, "auxiliary_share": 1}


def test_an_old_snapshot_leaves_the_maximum_and_frees_its_place():
    model = small(HistoricalBestDQN, n_targets=1, n_best=2)
    set_values(model.q_net_target, [0.0] * 3)
    for step, score, values in ((10, 9, [1.0, 0, 0]), (20, 8, [0, 2.0, 0])):
        set_values(model.q_net, values)
        model.bank.offer(score, step)
    model.bank.drop_best_before(20)
    assert bank_values(model) == [0, 2, 0]
    set_values(model.q_net, [0, 0, 3.0])
    model.bank.offer(-5, 30)
    assert bank_values(model) == [0, 2, 3]


@pytest.mark.parametrize("settings, kept", [({}, False), ({"max_snapshot_age": 0}, True)])
def test_only_the_papers_rule_keeps_an_unbeaten_snapshot_for_good(settings, kept):
    model = small(HistoricalBestDQN, target_update_interval=100, train_freq=100, **settings).learn(0)
    model.bank.offer(1e9, 0)
    assert 1e9 in model.learn(500).bank.scores
    assert (1e9 in model.learn(100).bank.scores) == kept


@pytest.mark.parametrize("n_envs", [1, 3])
def test_only_episodes_that_began_after_the_first_update_are_scored(n_envs):
    model = small(HistoricalBestDQN, env=make_vec_env(Noise, n_envs), n_best=3, learning_starts=16 * n_envs).learn(60 * n_envs)
    # Episodes last 7 steps, and the first update follows step 20: the fourth episode is the first that counts.
    scores = [info["r"] for info in model.ep_info_buffer][3 * n_envs :]
    assert sorted(model.bank.scores.tolist()) == sorted(scores)[-3:]


@pytest.mark.parametrize("monitor", ["Monitor", "VecMonitor", None])
def test_a_lost_life_is_not_a_game(monitor):
    totals, games = np.zeros(2), []
    for lives in (2, 1, 0):
        info = {"lives": lives, "episode_frame_number": 9}
        if monitor == "VecMonitor" or (monitor and not lives):
            info["episode"] = {"r": 1.0 if monitor == "VecMonitor" else 70.0}
        games += finished_games(totals, np.ones(2), np.array([False, True]), [{}, info], monitor == "VecMonitor")
    assert games == [(1, 70.0 if monitor == "Monitor" else 3.0)]
    assert totals.tolist() == [3, 0]
