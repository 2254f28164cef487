"""Find an environment's entry in the zoo's hyperparameter files."""

import os
import re
import runpy
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3.exp_manager import ExperimentManager

import sb3_mrlsq
from sb3_mrlsq.common.settings.validation import find_conflict
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS, algorithm_class
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.settings import check_settings, setting_annotations
from sb3_mrlsq.integrations.zoo.spelling import closest, did_you_mean
from sb3_mrlsq.integrations.zoo.yaml_files import read_yaml


def _hyperparams_folder(package_file: str) -> Path:
    """A wheel holds the folder inside the package; a checkout, beside it."""
    package = Path(package_file).parent
    return package / "hyperparams" if (package / "hyperparams").is_dir() else package.parent / "hyperparams"


SHIPPED = _hyperparams_folder(sb3_mrlsq.__file__)


def shipped_file(algo: str) -> Path:
    """Return the file that is read without ``-conf``."""
    return SHIPPED / "tuned.yml" if algo in ALGORITHMS else _hyperparams_folder(rl_zoo3.__file__) / f"{algo}.yml"


def shipped_entries(algo: str) -> dict[str, Any]:
    """Return that file's entries. Our algorithms share one, so each leaves out the settings of another head."""
    defaults = getattr(ALGORITHMS.get(algo), "method_defaults", {})
    return {name: _without_conflicts(entry, defaults) for name, entry in read_yaml(shipped_file(algo)).items()}


def read_entry(
    algo: str, env_id: str, config: str | os.PathLike | None = None, overrides: dict[str, Any] | None = None
) -> dict[str, Any]:
    """
    Return an environment's checked hyperparameters, in the zoo's format.

    An entry without ``policy`` leaves the choice to the observation space.

    :param algo: One of our algorithms or one of the zoo's
    :param env_id: A Gymnasium id
    :param config: A YAML file, a Python file, a module, or a shipped file such as ``papers/NAME.yml``
    :param overrides: Values that replace the entry's, like ``--hyperparams``
    """
    algorithm = algorithm_class(algo)
    register_environment(env_id)
    entry = None if config is None else _user_entry(algorithm, os.fspath(config), env_id)
    if entry is None:
        entry = _shipped_entry(algo, env_id, announce=True)
    try:
        entry = check_settings(algorithm, entry)
    except ValueError as error:
        raise ValueError(f"In the entry for {env_id} in {config or shipped_file(algo)}: {error}") from None
    entry = override(entry, check_settings(algorithm, overrides or {}))
    if "n_timesteps" not in entry:
        entry["n_timesteps"] = int(_shipped_entry(algo, env_id, announce=False)["n_timesteps"])
    return entry


def override(entry: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply ``overrides`` and drop the settings that they make meaningless, which the constructor would refuse."""
    return _without_conflicts(entry, overrides) | overrides


def _without_conflicts(entry: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if not find_conflict(key, value, others)}


def read_entries(config: str) -> dict[str, Any]:
    """Return all the entries of a YAML file, a Python file or a module."""
    path = Path(config)
    if path.suffix.lower() in (".yml", ".yaml", ".py") or path.is_file():
        path = _existing_file(path)
        entries = runpy.run_path(str(path)).get("hyperparams") if path.suffix == ".py" else read_yaml(path)
    else:
        try:
            entries = getattr(import_module(config), "hyperparams", None)
        except ModuleNotFoundError as error:
            raise ValueError(f"{config} is neither a file nor a module that can be imported: {error}.") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{config} must map environment ids to their hyperparameters (in Python, a dict named hyperparams).")
    return entries


def _existing_file(path: Path) -> Path:
    if path.is_file():
        return path
    # An installed package has no checkout for hyperparams/papers/NAME.yml to be found in.
    shipped = {file.relative_to(SHIPPED).as_posix(): file for file in SHIPPED.rglob("*.yml")}
    if (name := path.as_posix().removeprefix("hyperparams/")).startswith("papers/") and name in shipped:
        return shipped[name]
    neighbours = [*path.parent.glob("*.y*ml"), *(name for name in shipped if name.startswith("papers/"))]
    raise ValueError(f"There is no hyperparameter file {path}.{did_you_mean(path, neighbours)}")


def _entry_names(env_id: str) -> tuple[str, str]:
    return env_id, "atari" if ExperimentManager.is_atari(env_id) else "default"


def entry_name(entries: dict[str, Any], env_id: str) -> str | None:
    """Return the name of the entry that applies to an environment, if one does."""
    return next((name for name in _entry_names(env_id) if name in entries), None)


def _shipped_entry(algo: str, env_id: str, announce: bool) -> dict[str, Any]:
    entries = shipped_entries(algo)
    if (name := entry_name(entries, env_id)) is None:
        raise ValueError(f"{algo} has no hyperparameters for {env_id}: give them in a file with -conf.")
    if name == "default" and algo in ALGORITHMS:
        if announce:
            print(f"{algo} has no entry for {env_id}: training on the defaults.")
        return {key: value for key, value in entries[name].items() if key != "policy"}
    return entries[name]


def _user_entry(algorithm: type, config: str, env_id: str) -> dict[str, Any] | None:
    entries = read_entries(config)
    if stray := [key for key in setting_annotations(algorithm) if key in entries]:
        raise ValueError(f"{stray[0]} is outside every entry in {config}: indent it under a line such as '{env_id}:'.")
    if env_id not in entries:
        _refuse_near_misses(entries, env_id, config)
    if (name := entry_name(entries, env_id)) is None:
        print(f"{config} has no entry for {env_id}: using the shipped hyperparameters.")
        return None
    if name == "default":
        print(f"{config} has no entry for {env_id}: using its default entry.")
    if not isinstance(entries[name], dict):
        raise ValueError(f"The entry {name} in {config} must hold indented 'key: value' lines, not {entries[name]!r}.")
    return entries[name]


def _refuse_near_misses(entries: dict[str, Any], env_id: str, config: str) -> None:
    """Training on other settings because of a typo would waste the run."""
    other_version = re.compile(re.escape(re.sub(r"-v\d+$", "", env_id)) + r"-v\d+")
    unknown = [name for name in entries if name not in gym.registry and not other_version.fullmatch(str(name))]
    for wanted in _entry_names(env_id):
        if wanted not in entries and (match := closest(wanted, unknown, cutoff=0.8)) is not None:
            raise ValueError(f"{config} has an entry {match!r}, which is no environment. Did you mean {wanted!r}?")
