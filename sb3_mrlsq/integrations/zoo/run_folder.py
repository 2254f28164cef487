"""One run's files, in the zoo's layout."""

import json
import os
import pickle
import shlex
import sys
from collections import OrderedDict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_mrlsq.common.storage.atomic import atomic_write, remove_with_drafts

_MARKS_VERSION = 1


@dataclass(frozen=True)
class LogMark:
    """Where a run's logs stood at one step."""

    step: int
    seconds: float = 0.0
    #: Relative to the run's folder.
    tensorboard_folder: str | None = None
    #: Bytes in each monitor file.
    sizes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RunFolder:
    """
    :param path: The folder, such as ``logs/mrls_dqn/CartPole-v1_1``
    :param env_name: The environment's id as the zoo writes it in file names
    """

    path: Path
    env_name: str

    @classmethod
    def at(cls, path: Path) -> RunFolder | None:
        """Return the run in ``path``, if one got as far as recording its settings."""
        return next((cls(path, file.parent.name) for file in path.glob("*/args.yml")), None)

    @property
    def settings(self) -> Path:
        return self.path / self.env_name

    @property
    def model(self) -> Path:
        return self.path / f"{self.env_name}.zip"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.zip"

    @property
    def _marks(self) -> Path:
        return self.path / "checkpoint.json"

    @property
    def is_finished(self) -> bool:
        return self.model.exists() and not self.checkpoint.exists()

    def write_settings(self, entry: dict[str, Any], arguments: dict[str, Any]) -> None:
        # args.yml comes last, as it is what marks a folder as a run.
        for name, text in (
            ("command.txt", shlex.join(sys.orig_argv)),
            ("config.yml", yaml.dump(OrderedDict(sorted(entry.items())))),
            ("args.yml", yaml.dump(OrderedDict(sorted(arguments.items())))),
        ):
            with atomic_write(self.settings / name) as file:
                file.write(text.encode())

    def read_settings(self, name: str) -> dict[str, Any]:
        """Read ``args.yml`` or ``config.yml``. As in the zoo, they may name Python objects."""
        try:
            return dict(yaml.unsafe_load((self.settings / name).read_bytes()))
        except (yaml.YAMLError, TypeError) as error:
            raise ValueError(f"Cannot read {self.settings / name}: {error}") from None

    def save_normalization(self, model: BaseAlgorithm) -> None:
        if (normalization := model.get_vec_normalize_env()) is not None:
            with atomic_write(self.settings / "vecnormalize.pkl") as file:
                pickle.dump(normalization, file)

    def mark_logs(self, mark: LogMark, previous: LogMark | None) -> LogMark:
        """Note where the logs stand before a checkpoint. The previous mark stays, as the checkpoint may not get written."""
        mark = replace(mark, sizes={file.name: file.stat().st_size for file in self.path.glob("*monitor.csv")})
        marks = [asdict(each) for each in (mark, previous) if each is not None]
        with atomic_write(self._marks) as file:
            file.write(json.dumps({"version": _MARKS_VERSION, "marks": marks}).encode())
        return mark

    def rewind_logs(self, step: int) -> LogMark:
        """Drop the episodes played after the checkpoint at ``step``, and return its mark."""
        # A checkpoint that was copied in alone has no mark; its logs are only appended to.
        if not self._marks.exists():
            return LogMark(step)
        stored = json.loads(self._marks.read_bytes())
        if stored["version"] != _MARKS_VERSION:
            raise ValueError(f"{self._marks} has format {stored['version']}: resume it with a newer sb3-mrlsq.")
        mark = next((LogMark(**mark) for mark in stored["marks"] if mark["step"] == step), LogMark(step))
        for file in self.path.glob("*monitor.csv"):
            if file.stat().st_size > mark.sizes.get(file.name, sys.maxsize):
                os.truncate(file, mark.sizes[file.name])
        return mark

    def remove_checkpoint(self) -> None:
        remove_with_drafts(self.checkpoint)
        self._marks.unlink(missing_ok=True)
