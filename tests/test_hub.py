"""Uploads and downloads with the real client, against the loopback server of hub_server.py."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest
import torch as th
import yaml
from huggingface_hub import ModelCard, constants
from rl_zoo3.utils import create_test_env, get_saved_hyperparams
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from sb3_mrlsq.cli import main
from sb3_mrlsq.common.storage.archive import CustomCodeError
from sb3_mrlsq.integrations.hub.load import load_from_hub
from sb3_mrlsq.integrations.hub.package import Evaluation
from sb3_mrlsq.integrations.hub.push import push_model, push_to_hub
from sb3_mrlsq.integrations.hub.transfer import HubError
from tests.hub_server import TOKEN, USER, Repository, serving

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")

ENV = "CartPole-v1"
RUN = ("mrls_dqn", ENV, USER)
REPO, MODEL = f"{USER}/mrls_dqn-{ENV}", f"mrls_dqn-{ENV}.zip"
FLAGS = ["--env", ENV, "-orga", USER]
QUICK = Evaluation(episodes=1, video_length=0)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit_config(logs, **changes):
    path = logs / "mrls_dqn" / f"{ENV}_1" / ENV / "config.yml"
    path.write_text(yaml.dump(yaml.unsafe_load(path.read_text()) | changes))


def play(model_file, algorithm=MRLSDQN, episodes=2):
    """Give the observations and the returns of greedy episodes, in the environment that the zoo builds for a run."""
    hyperparams, stats = get_saved_hyperparams(str(model_file.with_suffix("")), test_mode=True)
    env = create_test_env(ENV, 1, stats, 0, None, False, hyperparams, hyperparams.get("env_kwargs"))
    model, observations, returns = algorithm.load(model_file), [env.reset()], []
    while len(returns) < episodes:
        observation, _, _, (info,) = env.step(model.predict(observations[-1], deterministic=True)[0])
        observations.append(observation)
        returns += [info["episode"]["r"]] if "episode" in info else []
    return np.concatenate(observations).tolist(), returns


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = [
        "normalize:'dict(norm_reward=False)'",
        "env_wrapper:'gymnasium.wrappers.TimeAwareObservation'",
        "learning_starts:100",
        "learning_rate:lin_0.001",
        "policy_kwargs:dict(net_arch=[128, 128], activation_fn=th.nn.Tanh)",
    ]
    private = ["--tensorboard-log", str(folder / "boards"), "--wandb-entity", "a-private-name"]
    evaluation = ["--eval-freq", "100", "--eval-episodes", "1", "--env-kwargs", "max_episode_steps:50"]
    main(
        [
            "train",
            "--env",
            ENV,
            "--seed",
            "1",
            "-n",
            "300",
            "-f",
            str(folder / "logs"),
            *private,
            *evaluation,
            "--hyperparams",
            *settings,
        ]
    )
    return folder / "logs"


@pytest.fixture(scope="module")
def packaged(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaged")
    with serving() as hub:
        main(["push-to-hub", *FLAGS, "-f", str(trained), "-n", "12", "--eval-episodes", "2", "--dry-run", str(folder)])
        assert not hub.calls
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The client waits between its retries.
    for module in ("utils._http", "file_download"):
        monkeypatch.setattr(f"huggingface_hub.{module}.time", SimpleNamespace(sleep=lambda _: None))
    with serving() as server:
        yield server


@pytest.fixture
def published(hub, packaged):
    hub.repositories[REPO] = Repository(files=files_in(packaged))
    return hub.repositories[REPO]


@pytest.fixture
def logs(hub, trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "mine")


def test_a_run_plays_the_same_after_a_round_trip_without_a_pickle(hub, trained, monkeypatch):
    assert push_to_hub(*RUN, trained, evaluation=QUICK, commit_message="First") == f"{hub.url}/{REPO}"
    assert (hub.repositories[REPO].messages, hub.repositories[REPO].private) == (["First"], False)
    assert {"put_object", "put_part", "complete", "verify"} <= set(hub.calls)
    with monkeypatch.context() as patch:
        for name in ("pickle.load", "pickle.loads", "pickle.Unpickler", "cloudpickle.loads", "torch.load"):
            patch.setattr(name, None)
        model_file = load_from_hub(*RUN)
        MRLSDQN.load(model_file)
    original = trained / "mrls_dqn" / f"{ENV}_1" / f"{ENV}.zip"
    assert model_file == Path("logs/mrls_dqn") / f"{ENV}_1" / f"{ENV}.zip"
    for name in (f"{ENV}.zip", "0.monitor.csv", "evaluations.npz"):
        assert (model_file.parent / name).read_bytes() == (original.parent / name).read_bytes()
    assert play(model_file) == play(original)


def test_the_card_has_results_a_video_a_curve_and_settings(packaged, trained):
    names = "README.md args.yml config.yml env_kwargs.yml learning_curve.png replay.mp4 results.json train_eval_metrics.zip"
    assert set(files_in(packaged)) == {*names.split(), "vec_normalize.zip", MODEL}
    card = ModelCard.load(packaged / "README.md")
    _, returns = play(trained / "mrls_dqn" / f"{ENV}_1" / f"{ENV}.zip")
    (result,) = card.data.eval_results
    assert (result.dataset_name, result.metric_value) == (ENV, f"{np.mean(returns):.2f} +/- {np.std(returns):.2f}")
    assert json.loads((packaged / "results.json").read_text())["mean_reward"] == np.mean(returns)
    assert "(replay.mp4)" in card.text and "(learning_curve.png)" in card.text
    video = imageio_ffmpeg.read_frames(str(packaged / "replay.mp4"))
    assert next(video)["size"] == (600, 400)
    frames = list(video)
    assert len(frames) == 12 and frames[0] != frames[-1]


def test_the_card_s_commands_play_the_model_and_train_it_again(published, capsys):
    card = published.files["README.md"].decode()
    Path("settings.yml").write_text(re.search(r"```yaml\n(.*?)```", card, re.DOTALL)[1])
    load, enjoy, train = (shlex.split(line) for line in re.findall(r"^sb3-mrlsq (.*)", card, re.MULTILINE))
    main(load)
    main([*enjoy, "--no-render", "-n", "60"])
    assert "Episode Reward" in capsys.readouterr().out
    main(train)
    downloaded, again = (MRLSDQN.load(f"logs/mrls_dqn/{ENV}_{number}/{ENV}.zip").q_net.state_dict() for number in (1, 2))
    assert all(th.equal(downloaded[name], again[name]) for name in downloaded)


def test_an_upload_holds_nothing_private(packaged, trained):
    contents = list(files_in(packaged).values())
    for path in packaged.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            contents += map(archive.read, archive.namelist())
    for private in (trained.parent.name, "a-private-name", TOKEN, str(Path.cwd())):
        assert not any(private.encode() in content for content in contents)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"monitor_kwargs": {"filename": "/data/me/episodes"}}, "monitor_kwargs.filename holds a local path"),
        ({"replay_buffer_kwargs": "dict(folder='C:\\\\Users\\\\me')"}, "replay_buffer_kwargs holds a local path"),
        ({"monitor_kwargs": {"key": TOKEN}}, "holds your token"),
        ({"monitor_kwargs": {"key": "hf_" + "x" * 34}}, "holds a token"),
    ],
)
def test_private_settings_stop_an_upload(hub, logs, changes, message):
    edit_config(logs, **changes)
    with pytest.raises(ValueError, match=message):
        push_to_hub(*RUN, logs, evaluation=QUICK)
    assert not hub.calls


def test_a_pickled_function_s_path_stops_an_upload(hub, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    with pytest.raises(ValueError, match=r"\.pickle holds the path of .* define it in an importable module"):
        push_model(MRLSDQN("MlpPolicy", ENV, learning_rate=lambda left: left / 1000), ENV, USER, evaluation=QUICK)
    assert not hub.calls


def test_a_second_upload_removes_stale_files_and_keeps_others(hub, published, logs):
    published.files["LICENSE"] = b"MIT"
    main(["push-to-hub", *FLAGS, "-f", str(logs), "--no-render", "--load-best"])
    assert "replay.mp4" not in published.files and published.files["LICENSE"] == b"MIT"
    assert published.files[MODEL] == (logs / "mrls_dqn" / f"{ENV}_1" / "best_model.zip").read_bytes()


def test_private_repositories(hub, published, trained, monkeypatch):
    with pytest.raises(HubError, match="exists and is public"):
        push_to_hub(*RUN, trained, evaluation=QUICK, private=True)
    assert not published.messages
    main(["push-to-hub", *FLAGS, "-f", str(trained), "--no-render", "--private", "-name", "secret"])
    assert load_from_hub(*RUN, repo_name="secret").exists()
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match="or it is private"):
        load_from_hub(*RUN, repo_name="secret")


@pytest.mark.parametrize(
    ("failures", "options", "message"),
    [
        ({}, {"token": "wrong"}, "did not accept your token"),
        ({"create": 403, "info": 404}, {}, "no right to do this"),
        ({"preupload": 429}, {}, "rate limit"),
        ({"put_part": 500}, {}, "answered 500"),
        ({"commit": 503}, {}, "answered 503"),
    ],
)
def test_a_failed_upload_names_its_cause_and_changes_nothing(hub, published, trained, failures, options, message):
    hub.failures, before = failures, dict(published.files)
    with pytest.raises(HubError, match=message):
        push_to_hub(*RUN, trained, evaluation=QUICK, **options)
    assert published.files == before


def test_only_a_dry_run_works_without_a_token(hub, trained, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(SystemExit, match="hf auth login"):
        main(["push-to-hub", *FLAGS, "-f", str(trained)])
    assert Path(push_to_hub(*RUN, trained, evaluation=QUICK, dry_run="new/folder"), MODEL).exists()
    with pytest.raises(ValueError, match="is not empty"):
        push_to_hub(*RUN, trained, evaluation=QUICK, dry_run="new")
    assert not hub.calls


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("push-to-hub --env CartPole-v1 -orga me", "folder was not found|No model found"),
        ("push-to-hub --env CartPole-v1 -orga me --algo mrlsdqn", "Did you mean 'mrls_dqn'"),
        ("load-from-hub --env CartPole-v1 -orga me/too", "Check the organisation"),
    ],
)
def test_mistaken_flags(hub, command, message):
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert not hub.calls


@pytest.mark.parametrize(
    ("trouble", "flags", "message"),
    [
        ({}, ["-name", "absent"], "no repository your-name/absent"),
        ({}, ["--revision", "v2"], "no such revision"),
        ({}, ["--algo", "hb_dqn", "-name", f"mrls_dqn-{ENV}"], f"has no hb_dqn-{ENV}.zip"),
        ({"resolve": 429}, [], "rate limit"),
        ({"get_object": "cut"}, [], "No connection"),
        ("stopped", [], "No connection"),
        ("offline", [], "HF_HUB_OFFLINE"),
    ],
)
def test_a_failed_download_names_its_cause_and_keeps_the_old_run(hub, published, logs, monkeypatch, trouble, flags, message):
    if trouble == "stopped":
        hub.stop()
    elif trouble == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        hub.failures = trouble
    before = files_in(logs)
    with pytest.raises(SystemExit, match=message):
        main(["load-from-hub", *FLAGS, "-f", str(logs), "--exp-id", "1", "--force", *flags])
    assert files_in(logs) == before


def test_where_a_download_goes(published, logs):
    runs = logs / "mrls_dqn"
    assert load_from_hub(*RUN, logs).parent == runs / f"{ENV}_2"
    with pytest.raises(ValueError, match="--force"):
        load_from_hub(*RUN, logs, exp_id=1)
    assert (runs / f"{ENV}_1" / "best_model.zip").exists()
    load_from_hub(*RUN, logs, exp_id=1, force=True)
    assert not (runs / f"{ENV}_1" / "best_model.zip").exists()
    for _ in range(2):
        assert load_from_hub(*RUN, logs, exp_id=-1, force=True) == runs / f"{ENV}.zip"
    assert (runs / f"{ENV}_2" / f"{ENV}.zip").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env_wrapper: my_package.Wrapper", "the wrapper 'my_package.Wrapper'"),
        ("vec_env_wrapper: [{builtins.print: {end: hello}}]", "the wrapper 'builtins.print'"),
        ("normalize: print('hello')", "the Python expression"),
    ],
)
def test_code_in_the_settings_needs_consent(published, line, message):
    published.files["config.yml"] = line.encode()
    with pytest.raises(SystemExit, match=f"{message}.*--trust-remote-code"):
        main(["load-from-hub", *FLAGS])
    assert not files_in("logs")
    assert load_from_hub(*RUN, trust_remote_code=True).exists()


class Halving:
    """A schedule that only a pickle can store."""

    def __call__(self, progress_remaining):
        return progress_remaining / 2


def test_a_model_with_custom_code_says_so_and_needs_consent(hub):
    push_model(MRLSDQN("MlpPolicy", ENV, learning_rate=Halving()), ENV, USER, evaluation=QUICK)
    card = hub.repositories[REPO].files["README.md"].decode()
    assert "This model runs custom code" in card and "--trust-remote-code" in card
    with pytest.raises(CustomCodeError, match="pickled objects"):
        load_from_hub(*RUN)
    assert MRLSDQN.load(load_from_hub(*RUN, trust_remote_code=True)).lr_schedule(1) == 0.5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yml", b"normalize: !!python/object/apply:builtins.print [hello]", "not plain YAML"),
        ("config.yml", b"", "does not map names"),
        (MODEL, b"PK", "truncated, damaged"),
        ("train_eval_metrics.zip", b"PK", "is damaged"),
        ("vec_normalize.zip", None, "has no vec_normalize.zip"),
    ],
)
def test_a_damaged_repository_is_refused(published, name, content, message):
    published.files = {key: value for key, value in (published.files | {name: content}).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        load_from_hub(*RUN)
    assert not files_in("logs")


def test_a_stock_model_is_refused_even_with_consent(published):
    DQN("MlpPolicy", ENV, buffer_size=1).save("stock.zip")
    published.files[MODEL] = Path("stock.zip").read_bytes()
    with pytest.raises(ValueError, match="not saved by sb3_mrlsq"):
        load_from_hub(*RUN, trust_remote_code=True)


def test_no_other_file_of_the_repository_reaches_the_run(published):
    with zipfile.ZipFile("metrics.zip", "w") as archive:
        for name in ("0.monitor.csv", "best_model.zip", f"{ENV}/vecnormalize.pkl", "../0.monitor.csv"):
            archive.writestr(name, "theirs")
    theirs = {
        "args.yml": b"theirs",
        "vec_normalize.pkl": b"theirs",
        "train_eval_metrics.zip": Path("metrics.zip").read_bytes(),
    }
    published.files |= theirs
    load_from_hub(*RUN)
    assert [name for name, content in files_in("logs").items() if content == b"theirs"] == [f"mrls_dqn/{ENV}_1/0.monitor.csv"]


@pytest.mark.parametrize(
    ("algo", "algorithm", "wrap"),
    [
        ("hb_dqn", HistoricalBestDQN, VecNormalize),
        ("ls_dqn", LSDQN, lambda env: VecNormalize(VecFrameStack(env, 3))),
    ],
)
def test_a_model_from_python_travels_with_its_wrappers(hub, algo, algorithm, wrap):
    env = wrap(make_vec_env(ENV))
    model = algorithm("MlpPolicy", env, gamma=0.5, tensorboard_log=str(Path.cwd())).learn(50)
    push_model(model, ENV, USER, evaluation=QUICK)
    assert "gamma: 0.5" in hub.repositories[f"{USER}/{algo}-{ENV}"].files["README.md"].decode()
    observations, _ = play(load_from_hub(algo, ENV, USER), algorithm, episodes=1)
    model.get_vec_normalize_env().training = False
    env.seed(0)
    expected = env.reset()
    assert observations[:2] == [expected[0].tolist(), env.step(model.predict(expected, deterministic=True)[0])[0][0].tolist()]


def test_an_atari_run_needs_no_consent_and_gets_a_video(hub):
    game, short = "ALE/Pong-v5", ["--env-kwargs", "max_num_frames_per_episode:200"]
    main(["train", "--env", game, "-n", "8", "--eval-freq", "-1", *short, "--hyperparams", "buffer_size:100", "n_envs:1"])
    push_to_hub("mrls_dqn", game, USER, evaluation=Evaluation(episodes=1, video_length=3))
    files = hub.repositories[f"{USER}/mrls_dqn-ALE-Pong-v5"].files
    assert "replay.mp4" in files and json.loads(files["results.json"])["is_deterministic"] is False
    assert load_from_hub("mrls_dqn", game, USER) == Path("logs/mrls_dqn/ALE-Pong-v5_2/ALE-Pong-v5.zip")


def test_an_environment_of_one_s_own_that_cannot_render(hub, capsys):
    own = ["--env", "Staircase-v0", "--gym-packages", "tests.study_envs"]
    main(["train", *own, "-n", "8", "--eval-freq", "-1"])
    main(
        ["push-to-hub", *own[:2], "-orga", USER, "--stochastic", "--eval-episodes", "3", "--env-kwargs", "max_episode_steps:2"]
    )
    assert "no rgb_array render mode" in capsys.readouterr().out
    files = hub.repositories[f"{USER}/mrls_dqn-Staircase-v0"].files
    results = json.loads(files["results.json"])
    # Episodes cut to two steps pay 2, 4 and 6.
    assert (results["mean_reward"], results["is_deterministic"]) == (4, False)
    assert yaml.safe_load(files["env_kwargs.yml"]) == {"max_episode_steps": 2}
    assert "replay.mp4" not in files and f"enjoy --algo mrls_dqn {shlex.join(own)}" in files["README.md"].decode()
