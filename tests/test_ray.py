"""Studies on a real Ray cluster, started with ``ray start`` on the loopback interface."""

import os
import secrets
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from sb3_mrlsq.experiments.curve import read_curve
from sb3_mrlsq.experiments.run import run_study
from tests.study_envs import trapped_process, wait_until

pytest.importorskip("ray", reason="needs the extra 'ray'")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    """Yield the cluster's address and its working folder."""
    # Ray's socket paths must be short, which pytest's folders are not.
    with TemporaryDirectory() as home, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = free_port()
        # Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # With usage statistics off, Ray still sends one report that says so.
        monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # Keeps Ray on the loopback interface on Linux too, where it would look for its address by a route to a public one.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        work = Path(home, "work")
        work.mkdir()
        flags = (
            f"--head --block --node-ip-address=127.0.0.1 --port={port} --num-cpus=1 --num-gpus=0 --include-dashboard=false "
            f"--disable-usage-stats --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0 --temp-dir={home} "
            f"--ray-client-server-port={free_port()} --no-monitor --include-log-monitor=false"
        )
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONUNBUFFERED": "1"}
        log = Path(home, "start.log")
        with log.open("w") as output:
            command = [Path(sys.executable).with_name("ray"), "start", *flags.split()]
            head = psutil.Popen(command, cwd=work, env=environment, stdout=output, stderr=subprocess.STDOUT)
        try:
            wait_until(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}", work
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [head, *head.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            head.wait()


def test_a_study_survives_a_killed_worker_and_a_failed_run(cluster, tmp_path):
    address, work = cluster
    (tmp_path / "armed").touch()
    study = tmp_path / "study.yml"
    study.write_text(
        f"""
        envs: Staircase-v0
        gym_packages: tests.study_envs
        steps: 20
        seeds: [1]
        arms:
          killed: {{algo: mrls_dqn, hyperparams: {{train_freq: 1, env_kwargs: {{trap: '{tmp_path}'}}}}}}
          failing: {{algo: dqn, hyperparams: {{env_kwargs: {{trouble: raise}}}}}}
          plain: {{algo: dqn}}
        """
    )

    def kill_worker():
        worker = psutil.Process(trapped_process(tmp_path))
        parent = worker.parent().name()
        worker.kill()
        return parent

    with ThreadPoolExecutor() as background:
        parent = background.submit(kill_worker)
        outcome = run_study(study, ray_address=address)
    assert parent.result() == "raylet"
    assert [(run.arm, str(error)) for run, error in outcome.failed] == [("failing", "the simulator fell over")]
    curves = {path.name: read_curve(path).returns.values for path in tmp_path.rglob("*.gz")}
    assert curves == {"killed.seed1.json.gz": [5, 10, 15, 20], "plain.seed1.json.gz": [5, 10, 15, 20]}
    assert not list(work.iterdir())
