"""Saving a policy or a network alone."""

from typing import Any

import torch as th
from stable_baselines3.common.utils import get_device

from sb3_mrlsq.common.storage.archive import FileLike, open_archive, write_archive


class SavedAsArchive:
    """Replaces the pickling ``save`` and ``load`` of SB3's policies. As there, the path is used as it is given."""

    def save(self: Any, path: FileLike) -> None:
        write_archive(path, "policy", {"arguments": self._get_constructor_parameters(), "weights": self.state_dict()}, "")

    @classmethod
    def load(cls: Any, path: FileLike, device: th.device | str = "auto", allow_pickle: bool = True) -> Any:
        with open_archive(path, ["policy"], allow_pickle, suffix="") as reader:
            module = cls(**reader.read("arguments"))
            module.load_state_dict(reader.read("weights"))
        return module.to(get_device(device))
