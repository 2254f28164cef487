"""Carry out one run. It touches no file but its checkpoint, so it works the same in a local process and on a cluster."""

import gc
from contextlib import ExitStack, closing

import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import sync_envs_normalization
from threadpoolctl import threadpool_limits

from sb3_mrlsq.experiments.checkpoint import StudyCheckpoint, curve_so_far, load_model
from sb3_mrlsq.experiments.curve import Curve
from sb3_mrlsq.experiments.plan import Run
from sb3_mrlsq.experiments.provenance import arguments_in_effect, describe_process
from sb3_mrlsq.experiments.recorder import Recorder
from sb3_mrlsq.integrations.evaluation import play_episodes, time_limit_kwargs
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.manager import Manager

# Far from the seeds of the training environments, which follow the run's seed.
EVALUATION_SEED_OFFSET = 1_000_000


def train(run: Run, threads: int | None, device: str, checkpoint_every: float = 0) -> Curve:
    """
    :param threads: None leaves the choice to torch.
    :param checkpoint_every: Seconds between checkpoints; 0 saves none.
    """
    # The previous run's replay buffer may still be held by a reference cycle.
    gc.collect()
    settings = run.settings
    register_environment(settings.env, settings.gym_packages)
    with ExitStack() as cleanup:
        if threads:
            th.set_num_threads(threads)
            cleanup.enter_context(threadpool_limits(threads))
        manager = Manager.from_entry(settings.algo, settings.env, settings.hyperparams, run.seed, device)
        if settings.evaluation_episodes:
            manager.eval_env_kwargs = time_limit_kwargs(settings.env) | manager.env_kwargs
            evaluation_env = cleanup.enter_context(closing(manager.create_envs(1, eval_env=True, no_log=True)))
        env = cleanup.enter_context(closing(manager.create_envs(manager.n_envs, no_log=True)))
        logger = Logger(folder=None, output_formats=[])
        if run.checkpoint and run.checkpoint.exists():
            start = curve_so_far(run.checkpoint).model_copy(update={"settings": settings})
            model = load_model(run.checkpoint, manager, env, logger)
            start.resumed_with.append(describe_process(model.device))
        else:
            model = manager.create_model(env)
            start = Curve.empty(settings, run.seed, describe_process(model.device))
            start.in_effect = arguments_in_effect(model)

        def evaluate() -> float:
            if manager.normalize:
                sync_envs_normalization(env, evaluation_env)
            evaluation_env.seed(run.seed + EVALUATION_SEED_OFFSET)
            return play_episodes(model, evaluation_env, settings.evaluation_episodes, deterministic=True).mean()

        recorder = Recorder(start, evaluate)
        logger.output_formats.append(recorder)
        model.set_logger(logger)
        callbacks = [*manager.callbacks, recorder]
        if run.checkpoint and checkpoint_every:
            callbacks.append(StudyCheckpoint(run.checkpoint, checkpoint_every, recorder))
        for callback in manager.callbacks:
            callback.n_calls = start.steps // manager.n_envs
        model.learn(manager.n_timesteps - start.steps, callbacks, reset_num_timesteps=not start.steps)
        return recorder.curve()
