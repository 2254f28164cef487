"""Turn a run's folder into the files of its repository."""

import json
import shutil
import zipfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import create_test_env, get_saved_hyperparams
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_mrlsq.integrations.evaluation import play_episodes, time_limit_kwargs
from sb3_mrlsq.integrations.hub import layout
from sb3_mrlsq.integrations.hub.card import model_card
from sb3_mrlsq.integrations.hub.media import draw_learning_curve, record_replay
from sb3_mrlsq.integrations.hub.normalization import pack_normalization
from sb3_mrlsq.integrations.hub.settings import shared_settings
from sb3_mrlsq.integrations.hub.trust import custom_code
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder


@dataclass(frozen=True)
class Evaluation:
    """
    How an agent plays for its card.

    :param deterministic: Whether actions are greedy. By default they are, except on Atari and MiniGrid, as in the zoo.
    :param video_length: Steps in the replay; 0 makes none.
    :param env_kwargs: Environment arguments that replace the run's, in the upload too.
    """

    episodes: int = 10
    deterministic: bool | None = None
    video_length: int = 1000
    seed: int = 0
    device: str = "auto"
    env_kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.episodes < 1 or self.video_length < 0:
            raise ValueError("An evaluation needs at least one episode, and a video length of 0 or more.")


def package_run(address: layout.Address, run: RunFolder, model_file: Path, evaluation: Evaluation, folder: Path) -> None:
    settings = shared_settings(run, evaluation.env_kwargs)
    register_environment(address.env_id, settings.arguments.get("gym_packages", ()))
    env_kwargs = settings.config.get("env_kwargs", {})
    plain = {layout.CONFIG: settings.config, layout.ARGUMENTS: settings.arguments, layout.ENV_KWARGS: env_kwargs}
    for name, content in plain.items():
        (folder / name).write_text(yaml.safe_dump(content), encoding="utf-8")
    # A run that is still training may replace its best model, so the copy is what gets evaluated.
    model_file = Path(shutil.copyfile(model_file, folder / address.model_name.filename))
    model = ALGORITHMS[address.algo].load(model_file, device=evaluation.device, seed=evaluation.seed)
    results = _evaluate(model, address.env_id, run, env_kwargs, evaluation, folder / layout.VIDEO)
    (folder / layout.RESULTS).write_text(json.dumps(results, indent=2))
    if settings.config.get("normalize"):
        pack_normalization(run.settings / "vecnormalize.pkl", folder / layout.NORMALIZATION)
    with zipfile.ZipFile(folder / layout.METRICS, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(run.path.iterdir()):
            if layout.METRICS_MEMBER.fullmatch(path.name):
                archive.write(path, path.name)
    draw_learning_curve(run.path, folder / layout.CURVE)
    files = [path.name for path in folder.iterdir()]
    card = model_card(address, settings, results, files, custom_code(address, model_file, settings.config))
    (folder / layout.CARD).write_text(card, encoding="utf-8")


def _evaluate(
    model: BaseAlgorithm, env_id: str, run: RunFolder, env_kwargs: dict[str, Any], evaluation: Evaluation, video: Path
) -> dict[str, Any]:
    def open_env(**extra: Any) -> closing[VecEnv]:
        hyperparams, stats_path = get_saved_hyperparams(str(run.settings), test_mode=True)
        kwargs = time_limit_kwargs(env_id) | env_kwargs | extra
        return closing(create_test_env(env_id, 1, stats_path, evaluation.seed, None, False, hyperparams, kwargs, DummyVecEnv))

    deterministic, is_atari = evaluation.deterministic, ExperimentManager.is_atari(env_id)
    if deterministic is None:
        deterministic = not (is_atari or ExperimentManager.is_minigrid(env_id))
    with open_env() as env:
        returns = play_episodes(model, env, evaluation.episodes, deterministic)
        can_render = is_atari or "rgb_array" in env.unwrapped.metadata.get("render_modes", ())
    if evaluation.video_length and can_render:
        with open_env(render_mode="rgb_array") as env:
            record_replay(model, env, evaluation.video_length, deterministic, video)
    elif evaluation.video_length:
        print(f"{env_id} has no rgb_array render mode, so the card has no video.")
    return {
        "mean_reward": float(returns.mean()),
        "std_reward": float(returns.std()),
        "is_deterministic": deterministic,
        "n_eval_episodes": len(returns),
        "n_timesteps": model.num_timesteps,
    }
