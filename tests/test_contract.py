"""What an SB3 user expects of any algorithm, over every algorithm and policy."""

import io
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from minatar.gym import BaseEnv
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from tests.toys import ALGORITHMS, POLICY_SPACES, AtStep, Noise, assert_same, small, tensors

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


@every_algorithm
@pytest.mark.parametrize("kind", POLICY_SPACES)
def test_train_repeat_save_and_load(algorithm, kind, tmp_path):
    def make_env():
        return make_vec_env(lambda: Noise(POLICY_SPACES[kind][1]), 2)

    model = small(algorithm, kind, make_env())
    assert isinstance(model, DQN)
    before = model.q_net.head.weight.clone()
    model.learn(64)
    assert not th.equal(model.q_net.head.weight, before)
    assert_same(model, small(algorithm, kind, make_env()).learn(64))
    assert not th.equal(model.q_net.head.weight, small(algorithm, kind, make_env(), seed=1).learn(64).q_net.head.weight)

    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", allow_pickle=False)
    assert loaded.replay_buffer is None
    assert_same(model, loaded)
    model.policy.save(tmp_path / "policy")
    policy = type(model.policy).load(tmp_path / "policy", allow_pickle=False)
    observations = model.env.reset()
    for other in (loaded.policy, policy):
        assert th.equal(*(each.q_net(each.obs_to_tensor(observations)[0]) for each in (model.policy, other)))
    assert loaded.predict(observations)[0].shape == (2,)
    assert loaded.predict(model.observation_space.sample())[0].shape == ()


@every_algorithm
@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_all_options_together(algorithm, kind):
    options = {"double_q": True, "prioritized_replay": True, "compress_replay": True, "n_targets": 2, "n_best": 2, "tau": 0.5}
    model = small(algorithm, kind, policy_kwargs={"dueling": True, "layer_norm": True}, **options).learn(60)
    assert any(isinstance(module, th.nn.LayerNorm) for module in model.q_net.modules())
    assert len(set(model.replay_buffer.priorities.get(np.arange(60)))) > 10
    observation = model.policy.obs_to_tensor(model.observation_space.sample())[0]
    *advantages, value = model.q_net.head(model.q_net.features(observation))[0].tolist()
    assert model.q_net(observation)[0].tolist() == pytest.approx(value + np.array(advantages) - np.mean(advantages), abs=1e-5)


@every_algorithm
def test_parameters_move_between_models(algorithm, tmp_path):
    trained = small(algorithm).learn(60)
    trained.save(tmp_path / "model.zip")
    for source in (trained.get_parameters(), str(tmp_path / "model.zip")):
        other = small(algorithm, seed=1)
        other.set_parameters(source)
        assert_same(trained, other)


def test_a_network_saves_alone():
    network, file = small(kind="cnn").learn(24).q_net, io.BytesIO()
    network.save(file)
    th.testing.assert_close(type(network).load(file).state_dict(), network.state_dict())


class NoisyExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.layers = th.nn.Sequential(th.nn.BatchNorm1d(3), th.nn.Dropout(0.5))

    def forward(self, observations):
        return self.layers(observations)


@every_algorithm
def test_batch_norm_and_dropout_are_on_only_in_updates(algorithm):
    model = small(algorithm, policy_kwargs={"features_extractor_class": NoisyExtractor}, target_update_interval=1).learn(40)
    online, target = (network.features_extractor.layers[0] for network in (model.q_net, model.q_net_target))
    assert online.num_batches_tracked == model._n_updates == 6
    assert target.num_batches_tracked == 5
    before, observations = tensors(model), np.random.default_rng(0).normal(size=(50, 3))
    assert len({model.predict(observations, deterministic=True)[0].tobytes() for _ in range(5)}) == 1
    assert_same(before, model)


def test_callbacks_see_the_same_events_as_with_sb3():
    class Recorder(BaseCallback):
        def __init__(self):
            super().__init__()
            self.events = []

        def _on_step(self):
            self.events.append((self.num_timesteps, self.locals["num_collected_steps"], self.model._n_updates))
            return True

        def _on_rollout_start(self):
            self.events.append("start")

        def _on_rollout_end(self):
            self.events.append(("end", self.model.replay_buffer.pos))

    for settings in ({"train_freq": 3, "gradient_steps": 2}, {"train_freq": (2, "episode"), "gradient_steps": -1}):
        ours, theirs = Recorder(), Recorder()
        small(**settings).learn(40, ours)
        DQN("MlpPolicy", Noise(), learning_starts=16, buffer_size=64, **settings).learn(40, theirs)
        assert ours.events == theirs.events
        assert ours.locals.keys() >= theirs.locals.keys() - {"idx", "done", "continue_training"}


def test_evaluating_on_the_side_does_not_change_the_run():
    def make_env():
        return VecNormalize(make_vec_env(Noise))

    callback = EvalCallback(make_env(), eval_freq=10, n_eval_episodes=1, deterministic=False, verbose=0)
    assert_same(small(env=make_env()).learn(60, callback, progress_bar=True), small(env=make_env()).learn(60))


def test_exploration_follows_sb3s_schedule_and_goes_on_after_loading(tmp_path):
    model = small(exploration_fraction=0.5, exploration_final_eps=0.2).learn(200, AtStep(21, lambda _: False))
    assert model.exploration_rate == pytest.approx(1 - 0.8 * 20 / 100)
    model.save(tmp_path / "model")
    loaded = MRLSDQN.load(tmp_path / "model", Noise())
    updates = loaded._n_updates
    # No update comes before learning_starts transitions are stored again.
    assert loaded.learn(12, reset_num_timesteps=False)._n_updates == updates
    assert loaded.exploration_rate == pytest.approx(1 - 0.8 * 33 / 100)
    assert loaded.learn(4, reset_num_timesteps=False)._n_updates == updates + 1


@pytest.mark.parametrize(("n_envs", "updates"), [(1, 32), (4, 32), (32, 32)])
def test_more_environments_keep_the_number_of_updates(n_envs, updates):
    model = MRLSDQN("MlpPolicy", make_vec_env(Noise, n_envs), learning_starts=0).learn(64)
    assert model._n_updates == updates


@every_algorithm
def test_actions_need_not_start_at_zero(algorithm):
    # The environment pays an action's own number, and refuses illegal ones.
    model = small(algorithm, env=Noise(first_action=-1), gamma=0, learning_rate=1e-2, buffer_size=400, gradient_steps=4).learn(
        400
    )
    assert np.mean(model.predict(model.replay_buffer.observations[:, 0], deterministic=True)[0] == 1) > 0.7


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary([2, 2])])
def test_discrete_observations(space):
    assert small(env=Noise(space)).learn(24)._n_updates == 2


def test_channel_last_images_with_a_frame_stack_and_normalisation():
    def stacked():
        return VecFrameStack(make_vec_env(lambda: Noise(spaces.Box(0, 255, (40, 40, 1), np.uint8))), 2)

    model = small(kind="cnn", env=stacked()).learn(24)
    assert model.predict(np.zeros((40, 40, 2), np.uint8))[0].shape == ()
    normalized = VecNormalize(VecTransposeImage(stacked()))
    assert small(kind="cnn", env=normalized, policy_kwargs={"normalize_images": False}).learn(24)._n_updates == 2


@pytest.mark.parametrize(
    ("policy_kwargs", "expected"),
    [
        ({"normalize_images": False}, (1_000_000, True)),
        ({"normalize_images": True}, (100_000, False)),
        ({"features_extractor_kwargs": {"normalized_image": True}}, (1_000_000, True)),
        ({"features_extractor_kwargs": None}, (100_000, False)),
    ],
)
def test_scaled_images_in_a_dict_get_the_defaults_of_the_network_that_reads_them(policy_kwargs, expected):
    env = Noise(spaces.Dict(image=spaces.Box(0, 1, (2, 40, 40)), position=spaces.Box(0, 1, (2,))))
    model = MRLSDQN("MultiInputPolicy", env, buffer_size=50, policy_kwargs=policy_kwargs)
    convolves = any(isinstance(layer, th.nn.Conv2d) for layer in model.q_net.modules())
    assert (model.default_timesteps, convolves) == expected


def test_the_true_terminal_observation_is_stored_under_normalisation():
    class Outlier(Noise):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation + 1000 * (self.age == 7), *rest

    buffer = small(env=VecNormalize(make_vec_env(Outlier))).learn(8).replay_buffer
    np.testing.assert_allclose(buffer.next_observations[6], 1000, atol=1)


def test_logs_explain_the_methods(tmp_path):
    model = small(LSDQN, n_best=2, gamma=0.5, buffer_size=200)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(1050)
    assert {"ls/relative_change", "snapshots/auxiliary_share", "snapshots/oldest", "value/predicted", "train/loss"} <= set(
        pd.read_csv(tmp_path / "progress.csv")
    )
    small(tensorboard_log=str(tmp_path)).learn(30)
    (events,) = (tmp_path / "MRLSDQN_1").iterdir()
    assert b"rls/p_trace" in events.read_bytes()
    assert b"rls/gain" in events.read_bytes()


def test_realised_return_of_a_constant_reward():
    env = gym.wrappers.TransformReward(gym.make("MountainCar-v0", max_episode_steps=10**4), lambda _: 2.0)
    model = small(env=env, gamma=0.5, learning_rate=0.0, head="adam").learn(1000)
    model.logger.dump = lambda step: None
    model.dump_logs()
    # 2 + 1 + 1/2 ... over 7 steps, while the untrained network predicts almost nothing.
    assert model.logger.name_to_value["value/realised"] == pytest.approx(4 * (1 - 0.5**7), abs=0.01)
    assert abs(model.logger.name_to_value["value/predicted"]) < 1


def test_learning_restores_the_thread_count():
    th.set_num_threads(2)
    try:
        seen = []
        small().learn(8, AtStep(1, lambda _: seen.append(th.get_num_threads())))
        assert (seen, th.get_num_threads()) == ([1], 2)
    finally:
        th.set_num_threads(1)


def test_importing_leaves_the_heavy_libraries_out():
    code = "import sys; from sb3_mrlsq import *; print(*{'rl_zoo3', 'ray', 'sklearn', 'seaborn'} & sys.modules.keys(), end='')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b""


def test_the_defaults_solve_cartpole_on_rbf_features():
    model = MRLSDQN("RbfPolicy", "CartPole-v0", seed=0)
    assert model.default_timesteps == 20_000
    model.default_timesteps = 4_000
    assert model.learn().num_timesteps == 4_000
    assert evaluate_policy(model, model.env, 5)[0] >= 195


def test_the_default_bank_has_both_kinds_of_network():
    model = HistoricalBestDQN("MlpPolicy", "CartPole-v1")
    assert len(model.bank.snapshots) == model.n_targets - 1 + model.n_best
    assert model.n_best > 0


def test_small_features_stay_alive_under_an_rls_head():
    """Without LayerNorm, many units die under an Adam head too. With no floor on the running scale, all do."""

    def alive(head):
        env = BaseEnv("breakout", use_minimal_action_set=True)
        model = MRLSDQN("CnnPolicy", env, head=head, policy_kwargs={"net_arch": []}, seed=100).learn(8_000)
        return model.q_net.hidden(model.replay_buffer.sample(512).observations).any(0).sum()

    assert alive("rls") > 5 / 8 * alive("adam")
