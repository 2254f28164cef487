"""
Runs the examples of the README and of each page under docs/, top to bottom in an empty folder, on tiny budgets.

A block whose first line is ``# NAME.yml`` or ``# NAME.py`` is written to that file. Commands that install, test, benchmark
or repeat a published study are only checked to name things that exist.
"""

import configparser
import contextlib
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import optuna
import pytest
from markdown_it import MarkdownIt
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_mrlsq.cli import main
from sb3_mrlsq.common.rollouts import RolloutDQN
from sb3_mrlsq.experiments.study import read_study
from sb3_mrlsq.integrations.zoo.yaml_files import parse_yaml
from tests.hub_server import serving

ROOT = Path(__file__).parent.parent
STEPS = 300
SHELLS = ("sh", "bash", "shell")
FILE_NAME = re.compile(r"# ([\w./-]+\.(?:ya?ml|py))\n")
PLAYING = ("enjoy", "record-video", "rl_zoo3.enjoy")


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        (token.info, token.content) for token in tokens if token.type == "fence" and token.info in ("python", "yaml", *SHELLS)
    ]


PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


def shorten(learn):
    def short_learn(model, total_timesteps=None, *args, **kwargs):
        if total_timesteps is not None or kwargs.get("reset_num_timesteps", True):
            total_timesteps = min(total_timesteps or STEPS, STEPS)
        return learn(model, total_timesteps, *args, **kwargs)

    return short_learn


@pytest.fixture
def tiny_budgets(monkeypatch):
    for algorithm in (RolloutDQN, OffPolicyAlgorithm):
        monkeypatch.setattr(algorithm, "learn", shorten(algorithm.learn))
    optimize = optuna.Study.optimize
    monkeypatch.setattr(optuna.Study, "optimize", lambda *args, **kwargs: optimize(*args, **kwargs | {"n_trials": 1}))
    for spec in gym.registry.values():
        if "max_num_frames_per_episode" in spec.kwargs:
            monkeypatch.setitem(spec.kwargs, "max_num_frames_per_episode", 120)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("MPLBACKEND", "agg")
    with serving(), patch.dict(ALGOS), patch.dict(HYPERPARAMS_SAMPLER), patch.dict(HYPERPARAMS_CONVERTER):
        yield


def check_extras(words):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for extras in re.findall(r"\.\[(.*?)\]", " ".join(words)):
        assert set(extras.split(",")) <= set(setup["options.extras_require"])


def run_python(words):
    script = words[1] if words[0] == "-m" else words[0]
    if script.startswith(("benchmarks/", "benchmarks.")):
        assert (ROOT / script).is_file() or (ROOT / f"{script.replace('.', '/')}.py").is_file()
    elif script in ("pip", "venv", "pytest"):
        check_extras(words)
    else:
        with patch.object(sys, "argv", words[words.index(script) :]):
            (runpy.run_module if words[0] == "-m" else runpy.run_path)(script, run_name="__main__")


def run_command(line):
    words = shlex.split(line, comments=True)
    while words and re.fullmatch(r"[A-Z_]+=.*", words[0]):
        del words[0]
    if not words:
        return
    program, *arguments = words
    if set(arguments[:2]) & set(PLAYING):
        arguments += ["-n", "5"]
    match Path(program).name:
        case "sb3-mrlsq" if arguments[0] in ("experiment", "report") and (ROOT / arguments[1]).is_file():
            assert read_study(ROOT / arguments[1]).arms
        case "sb3-mrlsq":
            main(arguments)
        case "python" | "python3":
            run_python(arguments)
        case "rl_zoo3":
            run_python(["-m", "rl_zoo3.cli", *arguments])
        case "make":
            assert set(arguments) <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
        case "pip":
            check_extras(arguments)
        case "git" | "cd" | "source" | "." | "hf" | "tensorboard":
            pass
        case _:
            assert (ROOT / program).is_file(), f"This test does not know how to run: {line}"


@contextlib.contextmanager
def succeeding():
    try:
        yield
    except SystemExit as stop:
        assert not stop.code, stop.code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules after import:RuntimeWarning")
@pytest.mark.usefixtures("tiny_budgets", "empty_folder")
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for language, text in blocks(page):
        print(text)
        if file_name := FILE_NAME.match(text):
            Path(file_name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file_name[1]).write_text(text, encoding="utf-8")
        elif language == "yaml":
            assert isinstance(parse_yaml(text), dict)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            for line in re.split(r"\n|&&", text.replace("\\\n", " ")):
                with succeeding():
                    run_command(line)
