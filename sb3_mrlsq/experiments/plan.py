"""Expand a study into runs whose settings are plain data, checked before any of them starts."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from pydantic import ValidationError

from sb3_mrlsq.experiments.curve import Goal, Settings
from sb3_mrlsq.experiments.study import Hyperparams, Study, require_known
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.hyperparameters import entry_name, override, read_entries, read_entry

BARE = Path(__file__).with_name("bare.yml")
# Those whose runs a study can checkpoint.
STUDY_ALGORITHMS = (*ALGORITHMS, "dqn", "qrdqn")


@dataclass(frozen=True)
class Run:
    arm: str
    seed: int
    settings: Settings
    checkpoint: Path | None = None

    def __str__(self) -> str:
        return f"{self.arm} on {self.settings.env}, seed {self.seed}"


def plan_runs(
    study: Study, study_folder: Path, arms: Sequence[str], envs: Sequence[str], seeds: Sequence[int] = ()
) -> list[Run]:
    """
    List the runs seed by seed, so that an unfinished study is balanced and all arms meet the same load on the machine.

    :param arms: The arms to keep; none means all. Likewise ``envs`` and ``seeds``.
    """
    require_known("arm", arms, study.arms)
    require_known("environment", envs, study.envs)
    require_known("seed", map(str, seeds), map(str, study.seeds))
    cells = []
    for env in dict.fromkeys(envs or study.envs):
        register_environment(env, study.gym_packages)
        for arm in dict.fromkeys(arms or study.arms):
            try:
                cells.append((arm, _settings(study, study_folder, arm, env)))
            except ValueError as error:
                raise ValueError(f"Arm {arm!r} on {env}: {error}") from error
    return [Run(arm, seed, settings) for seed in dict.fromkeys(seeds or study.seeds) for arm, settings in cells]


def _settings(study: Study, study_folder: Path, arm_name: str, env: str) -> Settings:
    arm, task = study.arms[arm_name], study.task(env)
    require_known("algorithm", [arm.algo], STUDY_ALGORITHMS)
    budget: Hyperparams = {"n_timesteps": task.steps} if task.steps else {}
    overrides = reduce(override, [budget, task.hyperparams, arm.hyperparams, arm.per_env.get(env, {})])
    config = arm.config and _config_file(arm.config, study_folder)
    # That a bare arm has no entry for the environment is not news.
    with redirect_stdout(None if arm.config == "bare" else sys.stdout):
        entry = read_entry(arm.algo, env, config, overrides)
    # Training would fall back on the shipped settings, and the report would credit them to this file.
    if config and entry_name(read_entries(config), env) is None:
        raise ValueError(f"{arm.config} has no entry for this environment.")
    goal = None
    if arm.until_threshold:
        if task.threshold is None:
            raise ValueError("until_threshold needs a threshold, in the study or for this environment.")
        goal = Goal(score=task.threshold, window=task.window)
    try:
        return Settings(
            algo=arm.algo,
            env=env,
            hyperparams=entry,
            episodes=task.episodes,
            seconds=arm.seconds or task.seconds,
            goal=goal,
            evaluation_episodes=task.evaluation_episodes,
            evaluate_every=task.evaluate_every,
            log=study.log,
            gym_packages=study.gym_packages,
        )
    except ValidationError as error:
        key = error.errors()[0]["loc"][1]
        raise ValueError(f"{key} must be plain data to be stored with the curves. Name classes in strings.") from None


def _config_file(config: str, study_folder: Path) -> str:
    """A name that is not beside the study is left for the reader, which knows the shipped files."""
    path = BARE if config == "bare" else study_folder / config
    return str(path) if path.is_file() else config
