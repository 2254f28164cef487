"""Find what in a repository's files would run code of its author's choice when the run is played."""

import zipfile
from pathlib import Path
from typing import Any

from sb3_mrlsq.common.storage.archive import CustomCodeError
from sb3_mrlsq.integrations.hub.layout import Address
from sb3_mrlsq.integrations.hub.settings import wrapper_list
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS

# The zoo calls whatever a wrapper's name points to. These only transform steps: none takes code or writes a file.
HARMLESS_WRAPPERS = {
    f"{module}.{name}"
    for module, names in {
        "sb3_mrlsq.integrations.atari": "native_atari",
        "stable_baselines3.common.atari_wrappers": "AtariWrapper",
        "stable_baselines3.common.vec_env": "VecCheckNan VecExtractDictObs VecFrameStack VecTransposeImage",
        "sb3_contrib.common.wrappers": "TimeFeatureWrapper",
        "rl_zoo3.wrappers": "FrameSkip HistoryWrapper MaskVelocityWrapper TimeFeatureWrapper",
        "gymnasium.wrappers": "ClipReward FilterObservation FlattenObservation FrameStackObservation GrayscaleObservation "
        "ReshapeObservation ResizeObservation TimeAwareObservation TimeLimit",
    }.items()
    for name in names.split()
}


def custom_code(address: Address, model_file: Path, config: dict[str, Any]) -> list[str]:
    """Describe each piece of custom code, without running any. This also checks that the model's file loads."""
    found = []
    for key in ("env_wrapper", "vec_env_wrapper"):
        for wrapper in wrapper_list(config, key):
            names = wrapper if isinstance(wrapper, dict) else [wrapper]
            found += [f"the wrapper {name!r}" for name in names if str(name) not in HARMLESS_WRAPPERS]
    if isinstance(config.get("normalize"), str):
        found.append(f"the Python expression {config['normalize']!r}")
    try:
        ALGORITHMS[address.algo].load(model_file, device="cpu", allow_pickle=False)
        with zipfile.ZipFile(model_file) as archive:
            has_pickles = any(name.endswith(".pickle") for name in archive.namelist())
    except CustomCodeError:
        has_pickles = True
    return found + ["pickled objects in the model's file"] * has_pickles
