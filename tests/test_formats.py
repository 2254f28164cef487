"""Files of every format version keep opening, with the values that they were written from."""

import json
from pathlib import Path

import numpy as np
import pytest

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.common.networks.policies import MlpPolicy
from sb3_mrlsq.common.settings.recipes import RECIPES
from sb3_mrlsq.common.storage.archive import FORMAT_VERSION
from sb3_mrlsq.experiments.curve import read_curve
from sb3_mrlsq.experiments.training import train
from tests.formats.write import MODELS, STUDY_ALGOS, checkpoint_env, describe, image_model, q_values, replay_sums, study_run

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return FORMATS / str(request.param)


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_described(model, description):
    for key, value in describe(model).items():
        assert value == pytest.approx(description[key], rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_and_learns_on(name, folder, expected):
    model = MODELS[name].load(folder / name, "CartPole-v1", device="cpu", allow_pickle=False)
    assert_described(model, expected[name])
    assert q_values(model.learn(40, reset_num_timesteps=False).policy) != pytest.approx(expected[name]["q_values"])


def test_a_policy_opens(folder, expected):
    assert q_values(MlpPolicy.load(folder / "policy.zip", device="cpu")) == pytest.approx(expected["policy"], rel=1e-4)


def test_a_buffer_opens(folder, expected):
    model = image_model()
    model.load_replay_buffer(folder / "buffer.zip")
    assert replay_sums(model) == expected["buffer"]


@pytest.mark.filterwarnings("error:The environment's state")
def test_a_checkpoint_opens_mid_episode(folder, expected):
    model = MRLSDQN.load_checkpoint(folder / "checkpoint", checkpoint_env(), device="cpu")
    assert_described(model, expected["checkpoint"])
    assert replay_sums(model) == pytest.approx(expected["checkpoint_replay"])
    assert model.env.step(np.array([0, 1]))[0].ravel().tolist() == pytest.approx(expected["next_observations"], rel=1e-4)
    assert model.learn(40, reset_num_timesteps=False).num_timesteps == expected["checkpoint"]["steps"] + 40


@pytest.mark.filterwarnings("error:The environment's state")
@pytest.mark.parametrize("algo", STUDY_ALGOS)
def test_a_studys_checkpoint_goes_on(algo, folder, expected):
    curve = train(study_run(algo, folder / f"study-{algo}.zip", 256), 1, "cpu")
    earlier, returns = expected["study_returns"][algo], curve.returns.values
    assert (curve.steps, len(curve.resumed_with)) == (256, 1)
    assert returns[: len(earlier)] == earlier != returns
    # No step is lost or repeated: CartPole pays 1 for each.
    assert curve.returns.steps[-1] == sum(returns)


def test_a_curve_opens():
    curve = read_curve(FORMATS / "curve-1.json.gz")
    assert (curve.settings.env, curve.seed, len(curve.returns.values)) == ("CartPole-v0", 100, 100)
    # CartPole pays 1 for each step.
    assert curve.returns.steps[-1] == sum(curve.returns.values)


def test_a_new_default_network_does_not_reach_a_saved_model(tmp_path, monkeypatch):
    model = MRLSDQN("RbfPolicy", "CartPole-v1")
    model.save(tmp_path / "model")
    monkeypatch.setitem(RECIPES, "linear", RECIPES["linear"]._replace(policy_kwargs={"dueling": True}))
    assert q_values(MRLSDQN.load(tmp_path / "model").policy) == q_values(model.policy)
