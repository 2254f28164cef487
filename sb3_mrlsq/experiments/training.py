"""Carry out one run. It reads and writes no file, so it works the same in a local process and on a cluster."""

import gc
from contextlib import ExitStack, closing

import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import sync_envs_normalization
from threadpoolctl import threadpool_limits

from sb3_mrlsq.experiments.curve import Curve, Series
from sb3_mrlsq.experiments.plan import Run
from sb3_mrlsq.experiments.provenance import describe_process
from sb3_mrlsq.experiments.recorder import Recorder
from sb3_mrlsq.integrations.evaluation import play_episodes, time_limit_kwargs
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.manager import Manager

# Far from the seeds of the training environments, which follow the run's seed.
EVALUATION_SEED_OFFSET = 1_000_000


def train(run: Run, threads: int | None, device: str) -> Curve:
    """:param threads: None leaves the choice to torch."""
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
        model = manager.create_model(env)
        provenance = describe_process(model.device)

        def evaluate() -> float:
            if manager.normalize:
                sync_envs_normalization(env, evaluation_env)
            evaluation_env.seed(run.seed + EVALUATION_SEED_OFFSET)
            return play_episodes(model, evaluation_env, settings.evaluation_episodes, deterministic=True).mean()

        recorder = Recorder(settings, evaluate)
        model.set_logger(Logger(folder=None, output_formats=[recorder]))
        model.learn(manager.n_timesteps, callback=[*manager.callbacks, recorder])
        seconds = recorder.seconds
    return Curve(
        settings=settings,
        seed=run.seed,
        provenance=provenance,
        steps=model.num_timesteps,
        seconds=round(seconds, 3),
        returns=Series.from_points(recorder.returns),
        evaluations=Series.from_points(recorder.evaluations),
        logged={key: Series.from_points(points) for key, points in recorder.logged.items()},
    )
