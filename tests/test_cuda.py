"""What only a GPU can show. These tests are skipped without one."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.common.learning.update import DivergenceError
from sb3_mrlsq.common.networks import cuda_graphs
from sb3_mrlsq.integrations.atari import make_atari_vec_env
from tests.toys import ALGORITHMS, POLICY_SPACES, AtStep, assert_same, small, tensors

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


def assert_graphs_change_nothing(monkeypatch, run):
    recorded = run()
    assert recorded.q_net_target.cuda_graphs.graphs
    monkeypatch.setattr(cuda_graphs, "LARGEST_RECORDED_BATCH", 0)
    plain = run()
    assert not plain.q_net_target.cuda_graphs.graphs
    assert_same(recorded, plain)
    return recorded


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kind", POLICY_SPACES)
def test_cuda_agrees_with_the_cpu(algorithm, kind, monkeypatch):
    monkeypatch.setattr(th.backends.cudnn, "allow_tf32", False)
    settings = {"precision": "float32", "exploration_final_eps": 1, "prioritized_replay": False}
    cpu, cuda = (small(algorithm, kind, device=device, **settings) for device in ("cpu", "cuda"))
    cuda.set_parameters(cpu.get_parameters())
    th.testing.assert_close(tensors(cpu.learn(40)), tensors(cuda.learn(40)), rtol=1e-2, atol=1e-3, check_device=False)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kind", POLICY_SPACES)
def test_graphs_equal_plain_launches(algorithm, kind, monkeypatch):
    model = assert_graphs_change_nothing(monkeypatch, lambda: small(algorithm, kind, device="cuda").learn(100))
    assert len(model.q_net.cuda_graphs.graphs) == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"double_q": True, "gradient_steps": 3, "loss": "huber", "tau": 0.5},
        {"kind": "cnn", "precision": "bfloat16", "n_targets": 2, "n_best": 2},
        {"learning_rate": lambda remaining: remaining / 100, "policy_kwargs": {"optimizer_class": th.optim.RMSprop}},
    ],
)
def test_graphs_with_options(settings, monkeypatch):
    assert_graphs_change_nothing(monkeypatch, lambda: small(device="cuda", **settings).learn(100))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.q_net.load_from_vector(model.q_net.parameters_to_vector() / 2),
        lambda model: model.q_net.q_net[0].requires_grad_(False),
        lambda model: model.q_net.q_net[0].register_forward_hook(lambda _layer, _inputs, output: output / 2),
        lambda model: model.q_net.q_net[0].weight.register_hook(lambda gradient: -gradient),
        lambda model: model.q_net.q_net.__setitem__(1, nn.Tanh()),
        lambda model: setattr(model, "max_grad_norm", 0.01),
        lambda model: setattr(model, "batch_size", 5),
    ],
)
def test_graphs_follow_a_change_during_the_run(change, monkeypatch):
    assert_graphs_change_nothing(monkeypatch, lambda: small(device="cuda").learn(120, AtStep(60, change)))


def test_predicting_from_threads_and_copies():
    model = small(device="cuda", policy_kwargs={"net_arch": [32]})
    nn.init.normal_(model.q_net.head.weight)
    batches = np.random.default_rng(0).uniform(-1, 1, (200, 16, 3)).astype(np.float32)
    expected = [model.q_net(th.as_tensor(batch).cuda()).argmax(1).tolist() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda batch: model.predict(batch, deterministic=True)[0].tolist(), batches)) == expected
    assert model.q_net.cuda_graphs.graphs
    for copy in (deepcopy(model.policy), pickle.loads(pickle.dumps(model.policy))):
        assert [copy.predict(batch)[0].tolist() for batch in batches] == expected


def test_divergence_leaves_finite_weights():
    model = small(device="cuda").learn(60)
    model.replay_buffer.rewards[:] = np.inf
    with pytest.raises(DivergenceError):
        model.train(300, 8)
    assert all(tensor.isfinite().all() for tensor in tensors(model).values())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resumed_equals_unbroken(algorithm, tmp_path):
    def pong():
        return make_atari_vec_env("PongNoFrameskip-v4", 2)

    saver = AtStep(150, lambda model: model.save_checkpoint(tmp_path / "run"))
    unbroken = algorithm("CnnPolicy", pong(), learning_starts=50, exploration_steps=50, seed=0, device="cuda")
    unbroken.learn(300, saver)
    assert_same(unbroken, algorithm.load_checkpoint(tmp_path / "run", pong(), "cuda").learn(reset_num_timesteps=False))


@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_files_move_between_devices(saved_on, loaded_on, tmp_path):
    model = small(kind="cnn", device=saved_on, n_targets=2, n_best=1).learn(40)
    model.save_checkpoint(tmp_path / "run")
    loaded = MRLSDQN.load_checkpoint(tmp_path / "run", small(kind="cnn").env, loaded_on)
    th.testing.assert_close(tensors(loaded), tensors(model), rtol=0, atol=0, check_device=False)
    assert loaded.learn(40, reset_num_timesteps=False)._n_updates == model._n_updates + 10
