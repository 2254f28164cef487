"""What SB3's users do to a model beyond its arguments: subclass it, copy it, freeze it, fill its buffer by hand."""

from copy import deepcopy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_mrlsq import MRLSDQN, ResumableCheckpoint
from sb3_mrlsq.common.networks.policies import CnnPolicy, MlpPolicy
from tests.toys import IMAGE, AtStep, Noise, assert_same, small, tensors


class BooleanDones(ReplayBuffer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.dones = self.dones.astype(bool)


def test_a_custom_buffer_gets_the_steps_as_they_happened():
    buffer = small(replay_buffer_class=BooleanDones).learn(28).replay_buffer
    assert np.flatnonzero(buffer.dones).tolist() == [6, 13, 20, 27]
    with pytest.raises(ValueError, match="stores dones as floats"):
        small(replay_buffer_class=BooleanDones, n_steps=3).learn(4)


def test_a_custom_buffers_returns_cannot_go_stale():
    model = small(replay_buffer_class=ReplayBuffer, n_steps=3).learn(8)
    model.gamma = 0.5
    with pytest.raises(ValueError, match=r"holds returns for n_steps=3, gamma=0\.99"):
        model.learn(8)


def test_a_custom_buffer_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1e6}))
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="buffer_size=1,000 needs"):
        small(kind="cnn", replay_buffer_class=ReplayBuffer, buffer_size=1000).learn(1)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_transitions_added_by_hand_chain_only_where_they_follow_on(kind):
    model = small(kind=kind).learn(0)
    with pytest.raises(ValueError, match="buffer is empty"):
        model.train(1, 8)
    a, b, c, d, e = (model.observation_space.sample() for _ in range(5))
    for reward, (first, second) in zip((1, 2, 4), ((a, b), (b, c), (d, e)), strict=True):
        model.replay_buffer.add(first, second, 0, reward, False, [{}])
    assert model.replay_buffer.gather(np.arange(3), 5, 1.0).rewards.flatten().tolist() == [3, 2, 4]


class ChannelsLast(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 3 * 7 * 8)
        self.convolution = th.nn.Conv2d(2, 3, 5, stride=5).to(memory_format=th.channels_last)

    def forward(self, observations):
        return self.convolution(observations).relu().flatten(1)


def test_fused_adam_follows_a_channels_last_layer(tmp_path):
    def make(**optimizer_kwargs):
        network = {"features_extractor_class": ChannelsLast, "features_extractor_kwargs": {}}
        network["optimizer_kwargs"] = {"eps": 1e-4, **optimizer_kwargs}
        return small(kind="cnn", prioritized_replay=False, policy_kwargs=network)

    make().learn(24).save_checkpoint(tmp_path / "run")
    fused = MRLSDQN.load_checkpoint(tmp_path / "run", Noise(IMAGE)).learn(16, reset_num_timesteps=False)
    th.testing.assert_close(tensors(fused), tensors(make(foreach=False).learn(40)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.AdamW])
@pytest.mark.parametrize("frozen", [0, 2])
def test_a_layer_can_be_frozen_and_released_mid_run(optimizer, frozen):
    model, seen = small(policy_kwargs={"optimizer_class": optimizer}), []
    layer = model.q_net.q_net[frozen]

    def switch(trains):
        return lambda _: seen.append(layer.requires_grad_(trains).weight.clone())

    model.learn(64, [AtStep(30, switch(False)), AtStep(50, switch(True))])
    assert th.equal(*seen)
    assert not th.equal(layer.weight, seen[0])


def test_an_optimiser_over_some_layers_trains_only_those():
    model = small(head="adam")
    model.policy.optimizer = model.policy.optimizer_class(model.q_net.head.parameters())
    before = model.q_net.q_net[0].weight.clone()
    assert len(model.learn(24).get_parameters()["policy.optimizer"]["state"]) == 2
    assert th.equal(model.q_net.q_net[0].weight, before)


def test_weights_can_be_rebound_mid_run():
    rebind = AtStep(22, lambda model: model.policy.load_from_vector(model.policy.parameters_to_vector()))
    th.testing.assert_close(tensors(small().learn(60, rebind)), tensors(small().learn(60)))


def test_callbacks_see_the_loss_and_the_gradients():
    seen = []
    model = small()
    model.learn(
        24, AtStep(22, lambda _: seen.extend([model.logger.name_to_value["train/loss"], model.q_net.head.weight.grad]))
    )
    assert seen[0] > 0
    assert seen[1].abs().sum() > 0


def test_an_overridden_predict_chooses_the_actions():
    class Masked(MRLSDQN):
        def predict(self, observation, *args, **kwargs):
            return np.full(len(observation), 2), None

    assert set(small(Masked).learn(40).replay_buffer.actions[16:40].flat) == {2}


def test_a_network_that_updates_would_bypass_is_refused():
    class Plain(MlpPolicy):
        make_q_net = DQNPolicy.make_q_net

    with pytest.raises(ValueError, match="must return a SplitQNetwork"):
        MRLSDQN(Plain, Noise())


class Caching(BaseFeaturesExtractor):
    scale = None

    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.layer = th.nn.Linear(3, 3)

    def forward(self, observations):
        self.scale = th.full((3,), 2.0) if self.scale is None else self.scale
        return self.layer(observations) * self.scale


def test_an_extractor_may_keep_a_tensor_from_predicting():
    model = small(policy_kwargs={"features_extractor_class": Caching})
    model.predict(model.observation_space.sample())
    assert model.learn(24)._n_updates == 2


def test_copies_made_mid_run_are_independent():
    copies = []

    def copy(model):
        deepcopy(model.env).reset()
        copies.append(deepcopy(model))

    original = small().learn(40, AtStep(24, copy, "rollout_start"))
    assert_same(original, small().learn(40))
    assert_same(original, copies[0].learn(reset_num_timesteps=False))


def test_a_schedule_of_ones_own_gets_sb3s_progress():
    model = small(exploration_steps=10)
    model.exploration_schedule = lambda remaining: remaining / 2
    assert model.learn(40, AtStep(31, lambda _: False)).exploration_rate == pytest.approx(0.125)


def test_changes_between_calls_reach_the_run_and_its_checkpoint(tmp_path):
    model = small().learn(24)
    model.lr_schedule, model.rls_k = lambda _: 0.03, 5.0
    model.save_checkpoint(tmp_path / "run")
    model.learn(24, reset_num_timesteps=False)
    assert_same(model, MRLSDQN.load_checkpoint(tmp_path / "run", Noise()).learn(24, reset_num_timesteps=False))


def test_settings_given_on_loading_are_used_or_refused(tmp_path):
    path = tmp_path / "run"
    small().learn(40).save_checkpoint(path)
    model = MRLSDQN.load(path, Noise(), custom_objects={"exploration_final_eps": 0.5, "tensorboard_log": str(tmp_path)})
    assert (model.learn(44).exploration_rate, model.tensorboard_log) == (0.5, str(tmp_path))
    model = MRLSDQN.load(path, Noise(), exploration_fraction=1, exploration_final_eps=0)
    assert model.learn(40, AtStep(61, lambda _: False), reset_num_timesteps=False).exploration_rate == 0.25
    with pytest.raises(ValueError, match="buffer_size and compress_replay cannot change"):
        MRLSDQN.load_checkpoint(path, Noise(), buffer_size=500)
    first, second = (MRLSDQN.load_checkpoint(path, Noise(), seed=seed).learn(8, reset_num_timesteps=False) for seed in (1, 2))
    assert not th.equal(first.q_net.head.weight, second.q_net.head.weight)
    first.save_replay_buffer(tmp_path / "buffer")
    with pytest.warns(UserWarning, match="keeps its own buffer_size=64"):
        small(buffer_size=500).load_replay_buffer(tmp_path / "buffer")


def test_loading_with_more_environments_keeps_the_updates_per_step(tmp_path):
    MRLSDQN("MlpPolicy", Noise(), learning_starts=0).save(tmp_path / "model")
    assert MRLSDQN.load(tmp_path / "model", make_vec_env(Noise, 8)).learn(128)._n_updates == 64


class Holder(gym.Env):
    """Holds a simulator as ``env`` without being a wrapper."""

    def __init__(self, name="CartPole-v1"):
        self.env = gym.make(name)
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)

    def step(self, action):
        return self.env.step(action)


def test_a_held_simulator_resumes_exactly_or_says_that_it_cannot(tmp_path):
    path = tmp_path / "run"
    unbroken = small(env=Holder()).learn(60, AtStep(30, lambda model: model.save_checkpoint(path)))
    assert_same(unbroken, MRLSDQN.load_checkpoint(path, Holder()).learn(reset_num_timesteps=False))
    small(env=Holder("LunarLander-v3")).learn(8).save_checkpoint(path)
    with pytest.warns(UserWarning, match="cannot be restored"):
        MRLSDQN.load_checkpoint(path, Holder("LunarLander-v3"))


def test_a_pooled_network_sees_a_pattern_alike_wherever_it_is():
    env = Noise(spaces.Box(0, 1, (14, 14, 3), bool))
    model = small(kind="grid", env=env, policy_kwargs={"features_extractor_kwargs": {"pooled": True}}).learn(24)
    grids = th.zeros(3, 14, 14, 3)
    grids[0, 5:7, 5, 0] = grids[1, 7:9, 8, 0] = grids[2, 5, 5:7, 0] = 1
    here, there, turned = model.q_net.hidden(grids)
    th.testing.assert_close(here, there)
    assert (here - turned).abs().max() > 0.01


class OwnCnnPolicy(CnnPolicy):
    pass


@pytest.mark.parametrize(
    "policy, options, shapes",
    [
        # 84 pixels become 20, 9 and 7.
        ("CnnPolicy", {}, [(16, 4, 8, 8), (32, 16, 4, 4), (256, 32 * 9 * 9)]),
        ("CnnPolicy", {"features_extractor_kwargs": {}}, [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 64 * 7 * 7)]),
        (OwnCnnPolicy, {}, [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 64 * 7 * 7)]),
    ],
)
def test_only_the_plain_cnn_policy_gets_the_narrow_network(policy, options, shapes, tmp_path):
    MRLSDQN(policy, Noise(spaces.Box(0, 255, (4, 84, 84), np.uint8)), policy_kwargs=options).save(tmp_path / "model")
    extractor = MRLSDQN.load(tmp_path / "model").q_net.features_extractor
    assert [weight.shape for weight in extractor.parameters() if weight.ndim > 1] == shapes


@pytest.mark.parametrize("interval", [{"every_steps": 100}, {"every_seconds": 100}])
def test_a_loop_of_short_calls_saves_checkpoints(tmp_path, monkeypatch, interval):
    model, path = small(), tmp_path / "run.zip"
    monkeypatch.setattr("sb3_mrlsq.common.callbacks.time", SimpleNamespace(monotonic=lambda: model.num_timesteps))
    for _ in range(6):
        model.learn(40, ResumableCheckpoint(path, **{"every_seconds": None} | interval), reset_num_timesteps=False)
    assert MRLSDQN.load(path).num_timesteps == 200


def test_a_loop_of_calls_shorter_than_the_warm_up_learns_as_one_call_does(tmp_path):
    model = small(learning_starts=16, exploration_steps=48, exploration_final_eps=0)
    for _ in range(3):
        model.learn(12)
    assert (model._n_updates, model.exploration_rate) == (5, pytest.approx(0.25))
    assert model.learn(0).exploration_rate == pytest.approx(0.25)
    model.save(tmp_path / "model")
    loaded = MRLSDQN.load(tmp_path / "model", Noise()).learn(12)
    assert (loaded._n_updates, loaded.exploration_rate) == (5, pytest.approx(0.75))


def test_an_exploration_fraction_restarts_with_each_call():
    model = small(exploration_fraction=2.0, exploration_final_eps=0)
    assert [model.learn(12).exploration_rate for _ in range(2)] == pytest.approx([0.5, 0.5])


def test_sb3_s_loop_written_out_by_hand_equals_learn():
    model = small()
    _, callback = model._setup_learn(40)
    for _ in range(10):
        model.collect_rollouts(model.env, callback, model.train_freq, model.replay_buffer, learning_starts=16)
        if model.num_timesteps > 16:
            model.train(1, 8)
    assert_same(model, small().learn(40))


def test_a_schedule_ends_at_zero_when_the_last_rollout_passes_the_budget():
    assert small(learning_rate=lambda left: 1e-3 * left).learn(22).policy.optimizer.param_groups[0]["lr"] == 0


def test_images_take_any_activation_and_an_action_does_not_depend_on_its_batch():
    model = small(kind="cnn", policy_kwargs={"net_arch": [4], "activation_fn": th.nn.Tanh}).learn(24)
    images = model.replay_buffer.observations[:24, 0]
    assert model.feature_norm == "batch"
    assert model.policy.predict(images)[0].tolist() == [model.policy.predict(image)[0] for image in images]


def test_a_trained_network_gives_a_saliency_map():
    model, observation = small().learn(40), th.ones(1, 3, requires_grad=True)
    (expected,) = th.autograd.grad(model.q_net(observation).max(), observation)
    model.q_net(observation).max().backward()
    assert th.equal(observation.grad, expected)
