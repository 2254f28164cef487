"""Describe the code and the hardware of this process, without paths or host names."""

import json
import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import torch as th

import sb3_mrlsq
from sb3_mrlsq.experiments.curve import Provenance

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
