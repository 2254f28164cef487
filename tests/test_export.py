"""SB3's recipe for ONNX, on every policy."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.envs import FakeImageEnv, IdentityEnv, SimpleMultiObsEnv

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Exportable(th.nn.Module):
    """The recipe's wrapper. It also gives the action values, as a barely trained agent may pick one action everywhere."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True), self.policy.q_net(observation)


def grid():
    space = spaces.Box(0, 1, (10, 10, 4), bool)
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: space.sample(), space)


def frames():
    return FakeImageEnv(screen_height=40, screen_width=40, n_channels=3)


CASES = {
    "rbf": (MRLSDQN, "RbfPolicy", "CartPole-v1", {}),
    "mlp": (MRLSDQN, "MlpPolicy", "Acrobot-v1", {"feature_norm": "running"}),
    "equation 44": (MRLSDQN, "MlpPolicy", "CartPole-v1", {"feature_norm": "batch"}),
    "dueling": (HistoricalBestDQN, "MlpPolicy", "Acrobot-v1", {"policy_kwargs": {"dueling": True, "layer_norm": True}}),
    "discrete": (LSDQN, "MlpPolicy", lambda: IdentityEnv(5), {}),
    "cnn": (MRLSDQN, "CnnPolicy", frames, {"precision": "bfloat16"}),
    "grid": (HistoricalBestDQN, "CnnPolicy", grid, {}),
    "pooled": (MRLSDQN, "CnnPolicy", grid, {"policy_kwargs": {"features_extractor_kwargs": {"pooled": True}}}),
    "dict": (LSDQN, "MultiInputPolicy", SimpleMultiObsEnv, {}),
}


# torch has two exporters. The newer one takes seconds for each model, so it gets one case for each policy.
@pytest.mark.parametrize(
    ("case", "dynamo", "as_float"),
    [
        *((case, False, True) for case in CASES),
        *((case, False, False) for case in ("discrete", "cnn", "grid", "dict")),
        *((case, True, False) for case in ("rbf", "mlp", "cnn", "dict")),
    ],
)
def test_an_exported_policy_picks_the_same_actions(case, dynamo, as_float, tmp_path):
    algorithm, policy, env, settings = CASES[case]
    short = {"buffer_size": 100, "learning_starts": 8, "batch_size": 4, "train_freq": 4, "gradient_steps": 1}
    model = algorithm(policy, env if isinstance(env, str) else env(), seed=0, device="cpu", **short, **settings).learn(16)
    space = model.observation_space
    space.seed(0)
    observations = batch_space(space, 32).sample()

    def tensors(count):
        def convert(array):
            return th.as_tensor(array[:count], dtype=th.float32 if as_float else None)

        return {key: convert(part) for key, part in observations.items()} if case == "dict" else convert(observations)

    path = tmp_path / "policy.onnx"
    names = list(space) if case == "dict" else ["input"]
    batch = {0: th.export.Dim.AUTO}
    any_batch = (
        {"dynamic_shapes": (dict.fromkeys(names, batch) if case == "dict" else batch,)}
        if dynamo
        else {"dynamic_axes": {name: {0: "batch"} for name in names}}
    )
    # By keyword, as the exporters take a trailing dict of inputs for keyword arguments.
    th.onnx.export(
        Exportable(model.policy).eval(),
        (),
        path,
        kwargs={"observation": tensors(2)},
        input_names=names,
        dynamo=dynamo,
        **any_batch,
    )
    inputs = tensors(32) if case == "dict" else {"input": tensors(32)}
    actions, values = onnxruntime.InferenceSession(path).run(None, {name: part.numpy() for name, part in inputs.items()})

    np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True)[0])
    expected = model.q_net(model.policy.obs_to_tensor(observations)[0]).detach().numpy()
    assert np.ptp(expected, axis=0).min() > 0
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
