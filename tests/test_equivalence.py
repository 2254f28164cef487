"""Each addition and each accelerated path against the plain computation."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sklearn.kernel_approximation import RBFSampler
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from sb3_mrlsq.common.learning.update import DivergenceError, Updater
from sb3_mrlsq.common.networks.rbf import RbfExtractor
from tests.toys import ALGORITHMS, IMAGE, POLICY_SPACES, VECTOR, Noise, assert_same, small, tensors


def record_batches(model):
    batches, sample = [], model.replay.sample
    model.replay.sample = lambda *args: batches.append(sample(*args)) or batches[-1]
    return batches


def rows_of(value, rows):
    return {key: part[rows] for key, part in value.items()} if isinstance(value, dict) else value[rows]


@pytest.mark.parametrize("kind", ["mlp", "cnn", "dict"])
@pytest.mark.parametrize("tau", [1.0, 0.3])
def test_with_every_addition_off_updates_equal_sb3s(kind, tau):
    shared = {"learning_rate": 1e-3, "max_grad_norm": 0.5, "tau": tau, "target_update_interval": 1}
    plain = {"head": "adam", "loss": "huber", "n_steps": 1, "precision": "float32", "policy_kwargs": {"net_arch": [16]}}
    ours = small(kind=kind, learning_starts=40, prioritized_replay=False, **plain, **shared).learn(40)
    policy, space = POLICY_SPACES[kind]
    theirs = DQN(policy, Noise(space), buffer_size=1, policy_kwargs=deepcopy(ours.policy_kwargs), device="cpu", **shared)
    theirs.set_logger(Logger(None, []))
    theirs.policy.load_state_dict(ours.policy.state_dict())
    start, batches = ours.policy.parameters_to_vector(), record_batches(ours)
    for _ in range(2):
        ours.train(3, 8)
        ours._on_step()
        for rows in (slice(0, 8), slice(8, 16), slice(16, 24)):
            obs, actions, rewards, following, discounts = (rows_of(part, rows) for part in batches[-1][:5])
            samples = ReplayBufferSamples(obs, actions, following, (discounts == 0).float(), rewards)
            theirs.replay_buffer.sample = lambda *_, samples=samples, **__: samples
            theirs.train(1, 8)
        theirs._on_step()
    assert np.abs(ours.policy.parameters_to_vector() - start).max() > 3e-3
    th.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=0, atol=2e-5)


def test_the_classes_differ_only_in_their_defaults():
    plain = small(MRLSDQN, head="adam").learn(60)
    assert_same(plain, small(HistoricalBestDQN, n_targets=1, n_best=0).learn(60))
    assert_same(plain, small(LSDQN, ls_interval=10**6).learn(60))


def test_a_hybrid_update_equals_the_paper_step_by_step():
    """Equations 4, 43 and 44 with the gradient clipped first, from autograd on a float64 copy."""
    settings = {"rls_covariance": "mean", "rls_forgetting": 1, "rls_alpha": 0.1, "rls_k": 0.5, "rls_l1": 0.01}
    model = small(feature_norm="batch", max_grad_norm=0.2, learning_starts=40, learning_rate=1e-3, **settings).learn(40)
    online, target = (deepcopy(network.q_net).double() for network in (model.q_net, model.q_net_target))
    batches = record_batches(model)
    model.train(1, 8)
    batch = batches[0]

    def features(network, observations):
        hidden = network[:-1](observations.double())
        return hidden / (hidden.mean() + 1e-12)

    phi, theta = features(online, batch.observations), online[-1].weight
    y = batch.rewards + batch.discounts * target[-1](features(target, batch.next_observations)).amax(1, keepdim=True)
    ((online[-1](phi).gather(1, batch.actions) - y) ** 2 / 2).mean().backward()
    assert th.nn.utils.clip_grad_norm_(online.parameters(), 0.2) > 0.2
    th.optim.Adam(online[:-1].parameters(), lr=1e-3).step()
    with th.no_grad():
        v = 0.1 * phi.mean(0)
        d = 1 + 0.5 * v @ phi.mean(0)
        theta -= 0.1 * theta.grad / d + 0.01 * theta.sign() @ (0.1 * th.eye(16) - 0.5 * th.outer(v, v) / d)
    th.testing.assert_close(model.q_net.q_net.state_dict(), online.float().state_dict(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"double_q": True}])
def test_sampling_for_several_updates_at_once_changes_nothing(settings, monkeypatch):
    together = small(n_targets=2, n_best=1, gradient_steps=5, **settings).learn(48)
    monkeypatch.setattr("sb3_mrlsq.common.algorithm.MOST_ROWS_AT_ONCE", {"vector": 1})
    apart = small(n_targets=2, n_best=1, gradient_steps=5, **settings).learn(48)
    th.testing.assert_close(tensors(together), tensors(apart), rtol=1e-3, atol=1e-5)


def test_cached_values_equal_recomputed_ones():
    model = small(HistoricalBestDQN, "cnn", n_targets=3, n_best=2, buffer_size=24, precision="float32", learning_rate=1e-2)
    values, hits = model.bank.values, []

    def compared(observations, slots, bfloat16):
        hits.append(np.isfinite(model.bank.cache[:, slots, 0]).sum())
        cached = values(observations, slots, bfloat16)
        th.testing.assert_close(cached, values(observations, None, bfloat16), rtol=1e-4, atol=1e-5)
        return cached

    model.bank.values = compared
    model.learn(120)
    assert sum(hits) > 100


@pytest.mark.parametrize("n_filters", [[4], [16, 32], [32, 64, 64]])
def test_reading_bytes_equals_sb3s_preprocessing(n_filters):
    options = {"net_arch": [], "features_extractor_kwargs": {"n_filters": n_filters}}
    network = small(kind="cnn", head="adam", policy_kwargs=options).q_net
    frames = th.randint(0, 256, (5, *IMAGE.shape), dtype=th.uint8)
    plain = network.q_net(network.features_extractor(frames / 255))
    th.testing.assert_close(network(frames), plain, rtol=0, atol=1e-6)
    th.testing.assert_close(network(frames.float()), plain, rtol=0, atol=1e-6)


@pytest.mark.parametrize("key", [None, "image"])
def test_the_background_is_the_static_scene_and_is_subtracted(key):
    scene, rng = np.arange(np.prod(IMAGE.shape)).reshape(IMAGE.shape).astype(np.uint8), np.random.default_rng(0)

    def with_a_moving_line(_):
        image = scene.copy()
        image[:, rng.integers(38)] = 255
        return image if key is None else {key: image}

    env = gym.wrappers.TransformObservation(Noise(), with_a_moving_line, IMAGE if key is None else spaces.Dict({key: IMAGE}))
    model = small(kind="dict" if key else "cnn", env=env, policy_kwargs={"subtract_background": True}).learn(20)
    for network in (model.q_net_target, model.q_net):
        extractor = network.features_extractor.extractors[key] if key else network.features_extractor
        np.testing.assert_array_equal(extractor.background[0], scene)
    frames = th.randint(0, 256, (5, *IMAGE.shape), dtype=th.uint8)
    plain = extractor.linear(extractor.cnn((frames.float() - th.from_numpy(scene)) / 255))
    th.testing.assert_close(extractor.read_bytes(frames), plain, rtol=0, atol=1e-5)
    th.testing.assert_close(extractor(frames / 255), plain, rtol=0, atol=1e-5)


def test_bfloat16_stays_within_two_percent_and_out_of_the_head():
    model = small(kind="cnn", precision="bfloat16").learn(24)
    frames = th.randint(0, 256, (16, *IMAGE.shape), dtype=th.uint8)
    fast, plain = (model.q_net.features(frames, bfloat16) for bfloat16 in (True, False))
    assert fast.dtype == th.float32
    assert 0 < (fast - plain).norm() / plain.norm() < 0.02
    assert {tensor.dtype for tensor in tensors(model).values()} == {th.float32, th.float64, th.int64, th.uint8}


def test_fused_adam_equals_torchs():
    plain = small(policy_kwargs={"optimizer_kwargs": {"foreach": False, "eps": 1e-4}}).learn(60)
    fused = small(policy_kwargs={"optimizer_kwargs": {"eps": 1e-4}}).learn(60)
    assert type(plain.policy.optimizer) is not type(fused.policy.optimizer)
    th.testing.assert_close(tensors(plain), tensors(fused), rtol=1e-4, atol=1e-5)


def test_rbf_features_equal_scikit_learns():
    th.manual_seed(0)
    seeds = th.randint(2**31, (3,)).tolist()
    th.manual_seed(0)
    extractor, states = RbfExtractor(VECTOR, gammas=(0.5, 2.0), n_components=20, n_samples=10**5), th.rand(6, 3)
    # Uniform on [-1, 1] has a variance of 1/3.
    expected = [
        RBFSampler(gamma=gamma, n_components=20, random_state=seed).fit_transform(states.double().numpy() * 3**0.5)
        for gamma, seed in zip((0.5, 2.0), seeds, strict=False)
    ]
    np.testing.assert_allclose(extractor(states), np.hstack(expected), atol=0.02)


def test_the_device_path_gives_the_same_weights_and_masks_divergence():
    def run(on_host):
        model = small(learning_starts=40, max_grad_norm=0.5).learn(40)
        model._updater.on_host = on_host
        model.train(6, 8)
        return model

    model = run(on_host=False)
    th.testing.assert_close(tensors(model), tensors(run(on_host=True)), rtol=1e-4, atol=1e-6)
    model.replay_buffer.rewards[:] = np.inf
    model.train(2, 8)
    assert all(tensor.isfinite().all() for tensor in tensors(model).values())
    with pytest.raises(DivergenceError):
        model.dump_logs()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kind", ["rbf", "cnn"])
def test_an_update_never_reads_from_the_device(algorithm, kind):
    """Meta tensors hold no data, so any read, or any tensor left on the CPU, raises."""
    model = small(algorithm, kind, policy_kwargs={"optimizer_class": th.optim.SGD, "dueling": True})
    for module in filter(None, (model.policy, model.bank, model.rls)):
        module.to("meta")
    model.policy.optimizer = th.optim.SGD(model.q_net.parameters())
    observations = th.as_tensor(model.observation_space.sample()[None]).to("meta")
    targets = model.bank.values(observations, None, False)[0][:, :1]
    errors = Updater(model.policy, model.rls, False).step(observations, targets.long(), targets, None, "huber", 1.0, 1)
    assert errors.is_meta
