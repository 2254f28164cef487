"""LS-DQN's refit against dense float64 solutions."""

import numpy as np
import pytest
import torch as th

from sb3_mrlsq import LSDQN
from sb3_mrlsq.common.maths.least_squares import solve_towards_prior
from sb3_mrlsq.common.maths.temporal_difference import bootstrap_targets, loss_slope, mean_loss
from tests.toys import small


def test_solution_worked_by_hand():
    # [[2, 1], [1, 4]] w = (2, 5) + (2, 4) has w = (1, 2).
    system = th.tensor([[1.0, 1.0], [1.0, 3.0]])
    th.testing.assert_close(
        solve_towards_prior(system, th.tensor([2.0, 5.0]), th.tensor([2.0, 4.0]), 1.0), th.tensor([1.0, 2.0])
    )


def test_targets_and_losses_worked_by_hand():
    rewards, discounts, values = th.tensor([[1.0], [2.0]]), th.tensor([[0.5], [0.0]]), th.tensor([[2.0, 6.0], [9.0, 9.0]])
    assert bootstrap_targets(rewards, discounts, [values]).tolist() == [[4], [2]]
    assert bootstrap_targets(rewards, discounts, [values], online=-values).tolist() == [[2], [2]]
    errors = th.tensor([0.5, -3.0])
    assert loss_slope(errors, "huber").tolist() == [0.5, -1]
    assert mean_loss(errors, "huber") == (0.125 + 2.5) / 2
    assert mean_loss(errors, "mse") == (0.125 + 4.5) / 2


@pytest.mark.parametrize("method", ["fqi", "lspi"])
@pytest.mark.parametrize("dueling", [False, True])
def test_refit_equals_the_dense_solution(method, dueling, monkeypatch):
    monkeypatch.setattr("sb3_mrlsq.common.algorithm.MOST_ROWS_AT_ONCE", {"vector": 10})
    settings = {"ls_method": method, "ls_regularization": 0.3, "ls_interval": 10**6, "policy_kwargs": {"dueling": dueling}}
    model = small(LSDQN, n_steps=1, **settings).learn(56)
    buffer, network = model.replay_buffer, model.q_net
    states, following = (th.tensor(array[:56, 0]) for array in (buffer.observations, buffer.next_observations))
    rewards, discounts = buffer.rewards[:56, 0], 0.99 * (1 - buffer.dones[:56, 0] * (1 - buffer.timeouts[:56, 0]))

    def blocks(observations, actions):
        hidden = np.c_[network.q_net[:-1](observations).double(), np.ones(56)]
        return np.einsum("ma,mn->man", np.eye(3)[actions], hidden).reshape(56, -1)

    with th.no_grad():
        phi = blocks(states, buffer.actions[:56, 0, 0])
        if method == "fqi":
            a, y = phi.T @ phi, rewards + discounts * model.q_net_target(following).amax(1).numpy()
        else:
            a, y = phi.T @ (phi - discounts[:, None] * blocks(following, network(following).argmax(1))), rewards
        prior = network.action_weights().numpy().ravel()
        np.testing.assert_allclose(phi @ prior, network(states)[range(56), buffer.actions[:56, 0, 0]], atol=1e-5)
        expected = np.linalg.solve(a / 56 + 0.3 * np.eye(len(a)), phi.T @ y / 56 + 0.3 * prior)
    model.refit_head()
    assert np.abs(expected - prior).max() > 0.01
    np.testing.assert_allclose(network.action_weights().ravel(), expected, atol=1e-5)


def test_refits_come_at_their_interval(monkeypatch):
    steps = []
    monkeypatch.setattr("sb3_mrlsq.common.algorithm.refit_head_", lambda *_: steps.append(model.num_timesteps))
    model = small(LSDQN, ls_interval=24)
    model.learn(80)
    assert steps == [24, 48, 72]


def test_a_wide_refit_is_the_same_on_two_threads():
    heads = []
    for threads in (2, 1):
        model = small(LSDQN, policy_kwargs={"net_arch": [512]}, ls_interval=1000).learn(40)
        th.set_num_threads(threads)
        model.refit_head()
        heads.append(model.q_net.action_weights())
    th.testing.assert_close(*heads)
