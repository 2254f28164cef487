"""The model card: results as metadata, the replay, the learning curve, the settings and the commands."""

import shlex
from collections.abc import Collection, Iterator
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData

from sb3_mrlsq import __version__
from sb3_mrlsq.integrations.hub import layout
from sb3_mrlsq.integrations.hub.settings import SharedSettings
from sb3_mrlsq.integrations.markdown import code_block, text
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS


def model_card(
    address: layout.Address, settings: SharedSettings, results: dict[str, Any], files: Collection[str], custom_code: list[str]
) -> str:
    """
    :param results: The content of ``results.json``.
    :param files: The names of the repository's other files.
    :param custom_code: What a download needs consent for.
    """
    name, env_id = ALGORITHMS[address.algo].__name__, address.env_id
    score = f"{results['mean_reward']:.2f} +/- {results['std_reward']:.2f}"
    actions = "greedy actions" if results["is_deterministic"] else "its last exploration rate"
    blocks = [
        f"---\n{_metadata(name, env_id, score).to_yaml()}\n---",
        f"# {name} on {text(env_id)}",
        f"Trained for {results['n_timesteps']:,} steps with sb3-mrlsq {__version__}, an extension of "
        "[Stable-Baselines3](https://github.com/DLR-RM/stable-baselines3). "
        f"It scores **{score}** (mean and standard deviation) over {results['n_eval_episodes']} episodes with {actions}.",
    ]
    if layout.VIDEO in files:
        blocks.append(f"[Watch a replay]({layout.VIDEO})")
    if layout.CURVE in files:
        blocks.append(f"![Returns during training]({layout.CURVE})")
    return "\n\n".join([*blocks, *_usage(address, settings, custom_code)]) + "\n"


def _metadata(name: str, env_id: str, score: str) -> ModelCardData:
    """The result and the tags have the form that the zoo's cards give them."""
    task = "reinforcement-learning"
    result = EvalResult(
        task_type=task,
        task_name=task,
        dataset_type=env_id,
        dataset_name=env_id,
        metric_type="mean_reward",
        metric_name="mean_reward",
        metric_value=score,
        verified=False,
    )
    tags = [env_id, "deep-reinforcement-learning", task, "stable-baselines3", "sb3-mrlsq"]
    return ModelCardData(model_name=name, library_name="sb3-mrlsq", pipeline_tag=task, tags=tags, eval_results=[result])


def _usage(address: layout.Address, settings: SharedSettings, custom_code: list[str]) -> Iterator[str]:
    def command(name: str, *arguments: str) -> str:
        return shlex.join(["sb3-mrlsq", name, "--algo", address.algo, "--env", address.env_id, *arguments, "-f", "logs"])

    packages = settings.arguments.get("gym_packages")
    imports = ["--gym-packages", *packages] if packages else []
    source = ["-orga", address.organization, *(["-name", address.repo_name] if address.repo_name else [])]
    yield "## Watch it play"
    if custom_code:
        source.append("--trust-remote-code")
        yield f"**This model runs custom code: {text('; '.join(custom_code))}.** Load it only if you trust its author."
    else:
        yield "The files are safetensors, JSON and plain YAML. Loading them runs no pickle."
    yield code_block(f"{command('load-from-hub', *source)}\n{command('enjoy', *imports)}", "shell")
    # A model that was trained from Python has no entry that would train it again.
    if "n_timesteps" in settings.config:
        yield "## Train it again"
        yield "Save these settings as `settings.yml`:"
        yield code_block(yaml.safe_dump({address.env_id: settings.config}), "yaml")
        if settings.left_out:
            yield f"These settings were Python objects, and are not shown: {text(', '.join(settings.left_out))}."
        seed = ["--seed", str(settings.arguments["seed"])] if "seed" in settings.arguments else []
        yield code_block(command("train", "-conf", "settings.yml", *seed, *imports), "shell")
    else:
        yield from ("## Settings", code_block(yaml.safe_dump(settings.config), "yaml"))
