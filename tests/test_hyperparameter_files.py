import gymnasium as gym
import pytest
import yaml

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.hyperparameters import SHIPPED, override, read_entry, shipped_entries, shipped_file
from sb3_mrlsq.integrations.zoo.manager import Manager
from sb3_mrlsq.integrations.zoo.yaml_files import parse_yaml, read_yaml

CLEAN = "CartPole-v1:\n  policy: MlpPolicy\n  n_timesteps: 1000\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **kwargs):
        (tmp_path / "mine.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_entry("mrls_dqn", "CartPole-v1", tmp_path / "mine.yml", **kwargs)

    return read


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("learning_rate: 1e-3", 0.001),
        ("learning_rate: '1E-3'", 0.001),
        ("learning_rate: lin_1e-3", "lin_0.001"),
        ("gamma: .5", 0.5),
        ("gamma: 1", 1.0),
        ("rls_k: 1/32", 0.03125),
        ("rls_k: 1 / 32", 0.03125),
        ("buffer_size: 1e6", 1_000_000),
        ("buffer_size: !!float 1e6", 1_000_000),
        ("buffer_size: 1_000", 1000),
        ("buffer_size: 1000.0", 1000),
        ("batch_size: 064", 64),
        ("max_grad_norm: .inf", float("inf")),
        ("exploration_steps: None", None),
        ("double_q: 'False'", False),
        ("double_q: yes", True),
        ("feature_norm: none", "none"),
        ("train_freq: [1, episode]", [1, "episode"]),
        ("policy_kwargs: {optimizer_kwargs: {eps: 1e-5}}", {"optimizer_kwargs": {"eps": 1e-5}}),
        ("env_kwargs: {label: '1e3'}", {"label": "1e3"}),
    ],
)
def test_values_as_people_type_them(read, line, expected):
    value = read(f"{CLEAN}  {line}\n")[line.split(":")[0]]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert read(f"{CLEAN}  # γ\n".replace("\n", "\r\n").encode(encoding)) == {"policy": "MlpPolicy", "n_timesteps": 1000}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "  learning_rte: 0.1", r"mine\.yml.*'learning_rte'\. Did you mean 'learning_rate'"),
        (CLEAN + "  learning_rate: 0,001", "learning_rate must be a number.*'0,001'"),
        (CLEAN + "  buffer_size: 100k", "buffer_size must be a number"),
        (CLEAN + "  batch_size: 1/3", "batch_size must be a whole number"),
        (CLEAN + "  batch_size: true", "batch_size must be a number"),
        (CLEAN + "  rls_k: 1/0", "rls_k must be a number"),
        (CLEAN + "  double_q: maybe", "double_q must be true or false"),
        (CLEAN + "  n_envs: 0", "n_envs must be at least 1"),
        (CLEAN + "  seed: 1", "set it with --seed"),
        (CLEAN + "  n_timesteps: 5", r"(?s)'n_timesteps' is given twice.*line 4"),
        (CLEAN + "\tgamma: 0.9", r"(?s)Invalid YAML.*line 4"),
        (CLEAN + "gamma: 0.9", "gamma is outside every entry"),
        (CLEAN.replace("CartPole", "Cartpole"), "'Cartpole-v1'.*Did you mean 'CartPole-v1'"),
        (CLEAN.replace("-v1", ""), "Did you mean 'CartPole-v1'"),
        (CLEAN.replace("CartPole-v1", "defaults"), "Did you mean 'default'"),
        (CLEAN.replace("MlpPolicy", "MLPPolicy"), "Did you mean 'MlpPolicy'"),
        ("CartPole-v1:\n", "must hold indented"),
        ("", "must map environment ids"),
    ],
)
def test_mistakes_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    "entry",
    [
        {"policy_kwargs": "dict(net_arch=[64)"},
        {"policy": "no_such_module.Policy"},
        {"normalize": "maybe"},
        {"env_wrapper": "no_such_module.Wrapper"},
        {"callback": [{"stable_baselines3.common.callbacks.Missing": {}}]},
    ],
)
def test_python_in_an_entry_fails_with_its_key(entry):
    with pytest.raises(ValueError, match=f"Cannot use {next(iter(entry))}"):
        Manager.from_entry("mrls_dqn", "CartPole-v1", entry | {"n_timesteps": 1}, seed=0)


def test_a_file_without_the_environment_gives_the_defaults_and_says_so(read, capsys):
    assert read(CLEAN.replace("v1", "v0")) == read_entry("mrls_dqn", "CartPole-v1")
    assert "no entry for CartPole-v1: using the shipped hyperparameters" in capsys.readouterr().out


def test_python_files_and_missing_files(tmp_path):
    (tmp_path / "mine.py").write_text("hyperparams = {'default': dict(n_timesteps=1e3, gamma=0.5)}", encoding="utf-8-sig")
    assert read_entry("hb_dqn", "Acrobot-v1", tmp_path / "mine.py") == {"n_timesteps": 1000, "gamma": 0.5}
    with pytest.raises(ValueError, match=r"no hyperparameter file .*absent\.yml"):
        read_entry("hb_dqn", "Acrobot-v1", tmp_path / "absent.yml")


def test_overrides_drop_what_they_replace():
    entry = {"exploration_steps": 10, "rls_k": 0.5, "gamma": 0.9}
    assert override(entry, {"exploration_fraction": 0.1}) == {"exploration_fraction": 0.1, "rls_k": 0.5, "gamma": 0.9}
    assert override({"max_snapshot_age": 800}, {"n_best": 0}) == {"n_best": 0}
    assert override(entry, {"head": "adam"}) == {"exploration_steps": 10, "gamma": 0.9, "head": "adam"}
    assert override(entry, {"head": "rls"}) == entry | {"head": "rls"}


def test_anchors_may_be_overridden():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb:\n  <<: *a\n  x: 3")["b"] == {"x": 3, "y": 2}


def test_papers_are_found_outside_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = next(file for file in SHIPPED.glob("papers/*.yml") if "CartPole-v0" in read_yaml(file))
    assert read_entry("mrls_dqn", "CartPole-v0", f"papers/{file.name}") == read_entry("mrls_dqn", "CartPole-v0", file)


def test_every_shipped_entry_is_valid_and_means_the_same_to_the_stock_zoo():
    algo = "mrls_dqn"
    stock = yaml.safe_load(shipped_file(algo).read_bytes())
    assert stock == read_yaml(shipped_file(algo))
    for name in stock:
        env_id = {"atari": "ALE/Pong-v5", "default": "FrozenLake-v1"}.get(name, name)
        assert read_entry(algo, env_id)["n_timesteps"] == stock[name]["n_timesteps"]


@pytest.mark.parametrize(("algo", "rls_k"), [("mrls_dqn", 1), ("hb_dqn", None), ("ls_dqn", None)])
def test_each_algorithm_takes_from_the_shared_file_only_what_its_head_uses(algo, rls_k):
    entry = read_entry(algo, "LunarLander-v3")
    assert entry.get("rls_k") == shipped_entries(algo)["LunarLander-v3"].get("rls_k") == rls_k
    manager = Manager.from_entry(algo, "LunarLander-v3", entry, seed=0)
    model = manager.create_model(manager.create_envs(1, no_log=True))
    assert (model.rls_k, model.learning_starts) == (rls_k, 6000)


def test_environment_ids():
    register_environment("MinAtar/Breakout-v1")
    env = gym.make("MinAtar/Breakout-v1", render_mode="rgb_array")
    env.reset(seed=0)
    frame = env.render()
    assert (frame.shape, frame.dtype) == ((320, 320, 3), "uint8")
    assert frame.max() > 100
    with pytest.raises(ValueError, match="Did you mean 'MinAtar/Breakout-v1'"):
        register_environment("minatar/breakout-v1")
    with pytest.raises(ValueError, match="Cannot import 'no_such_package' for --gym-packages"):
        register_environment("Mine-v0", ["no_such_package"])


def test_the_linear_defaults_are_the_papers_settings():
    (paper,) = yaml.safe_load((SHIPPED / "papers/mrls_q.yml").read_text()).values()
    model = MRLSDQN(paper.pop("policy"), "CartPole-v0")
    settings = {**vars(model), "n_timesteps": model.default_timesteps, "train_freq": model.train_freq.frequency}
    assert {name: settings[name] for name in paper} == paper
