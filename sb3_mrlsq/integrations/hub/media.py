"""The replay video and the learning curve of a model card."""

from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import get_monitor_files, load_results
from stable_baselines3.common.vec_env import VecEnv


def record_replay(model: BaseAlgorithm, env: VecEnv, steps: int, deterministic: bool, path: Path) -> None:
    """Frames go straight to the encoder: a thousand of them can take a gigabyte."""
    observation = env.reset()
    height, width, _ = np.asarray(env.render()).shape
    fps = env.unwrapped.metadata.get("render_fps") or 30
    # Browsers play H.264 only at even sizes.
    encoder = imageio_ffmpeg.write_frames(str(path), (width, height), fps=fps, macro_block_size=2, ffmpeg_log_level="error")
    with closing(encoder):
        encoder.send(None)
        for _ in range(steps):
            encoder.send(np.ascontiguousarray(env.render(), np.uint8))
            observation = env.step(model.predict(observation, deterministic=deterministic)[0])[0]  # type: ignore[arg-type]
    if not path.exists() or not path.stat().st_size:
        raise OSError("ffmpeg wrote no video. Pass --no-render to upload without one.")


def draw_learning_curve(run_folder: Path, path: Path) -> None:
    """Draw the returns of the training episodes, if the run logged any."""
    episodes = load_results(str(run_folder)) if get_monitor_files(str(run_folder)) else None
    if episodes is None or episodes.empty:
        return
    steps, window = episodes["l"].cumsum(), int(np.clip(len(episodes) // 20, 5, 100))
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="environment steps", ylabel="return")
    axes.plot(steps, episodes["r"], ".", color="C0", alpha=0.25, markersize=3, label="training episodes")
    axes.plot(steps, episodes["r"].rolling(window, min_periods=1).mean(), color="C0", label=f"mean of the last {window}")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
