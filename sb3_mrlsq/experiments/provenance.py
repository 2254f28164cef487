"""Describe the code, the hardware and the model behind a run, without paths or host names."""

import json
import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import torch as th
from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_mrlsq
from sb3_mrlsq.experiments.curve import Provenance
from sb3_mrlsq.integrations.zoo.settings import COMMAND_LINE_FLAGS, setting_annotations

LIBRARIES = ("stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "numpy")


def describe_process(device: th.device) -> Provenance:
    commit, uncommitted_changes = source_commit(Path(sb3_mrlsq.__file__).parent)
    versions = {"python": platform.python_version(), "sb3-mrlsq": sb3_mrlsq.__version__}
    name = th.cpu.get_capabilities().get("cpu_name")
    return Provenance(
        commit=commit,
        uncommitted_changes=uncommitted_changes,
        versions=versions | {library: metadata.version(library) for library in LIBRARIES},
        processor=f"{name or platform.machine()} ({th.backends.cpu.get_cpu_capability()})",
        cores=psutil.cpu_count() or 1,
        threads=th.get_num_threads(),
        device=th.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    )


def arguments_in_effect(model: BaseAlgorithm) -> dict[str, JsonValue]:
    """What is not plain data is given by its name, which unlike its address is the same in every run."""
    names = setting_annotations(type(model)).keys() - COMMAND_LINE_FLAGS.keys()
    arguments = {name: value for name, value in vars(model).items() if name in names}
    return to_jsonable_python(arguments, fallback=lambda value: getattr(value, "__name__", type(value).__name__))


@cache
def source_commit(package: Path) -> tuple[str | None, bool]:
    """The package's commit, and whether its files differ from it. Cached, as a process keeps the code that it imported."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(package), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    # An environment inside someone else's repository must not report that repository's commit.
    if shutil.which("git") and git("ls-files", "__init__.py"):
        return git("rev-parse", "HEAD"), bool(git("status", "--porcelain", "."))
    for distribution in metadata.distributions(name="sb3-mrlsq", path=[str(package.parent)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id"), False
    return None, False
