"""The one agent behind all three algorithms."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn import policies as sb3_policies

from sb3_mrlsq.common.learning.bank import TargetBank
from sb3_mrlsq.common.learning.hardware import has_large_convolutions, keep_freed_memory, threads_for, use_bfloat16
from sb3_mrlsq.common.learning.heads import RLS_RULES, RlsRule
from sb3_mrlsq.common.learning.refit import refit_head_
from sb3_mrlsq.common.learning.update import Updater
from sb3_mrlsq.common.learning.value_check import compare_values
from sb3_mrlsq.common.maths.temporal_difference import bootstrap_targets
from sb3_mrlsq.common.networks.images import fit_backgrounds_
from sb3_mrlsq.common.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RbfPolicy
from sb3_mrlsq.common.networks.q_network import SplitQNetwork
from sb3_mrlsq.common.observations import map_parts
from sb3_mrlsq.common.persistence import PersistentDQN
from sb3_mrlsq.common.replay.access import ReplayAccess
from sb3_mrlsq.common.replay.batch import Batch
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer
from sb3_mrlsq.common.replay.prioritized import PrioritizedReplayBuffer
from sb3_mrlsq.common.settings.recipes import RECIPES, choose_recipe, default_network, fill_defaults
from sb3_mrlsq.common.settings.validation import check_settings, check_spaces, check_wrapper_order

# Several updates' transitions are sampled, and their targets computed, at once: as many as stay in the CPU's cache.
MOST_ROWS_AT_ONCE = {"linear": 512, "vector": 1024, "small_image": 256, "image": 64}
STEPS_PER_VALUE_CHECK = 1_000
IMAGES_PER_BACKGROUND = 255

_OWN_POLICIES: dict[type, Any] = {
    sb3_policies.MlpPolicy: MlpPolicy,
    sb3_policies.CnnPolicy: CnnPolicy,
    sb3_policies.MultiInputPolicy: MultiInputPolicy,
}


class ModularDQN(PersistentDQN):
    """
    DQN with a choice of how the last layer learns, where targets come from and how replay is sampled.

    Every argument of SB3's ``DQN`` keeps its name and meaning. One that is left at ``None`` takes a value that suits the
    policy. These are the others:

    :param exploration_steps: Steps over which exploration falls, in place of ``exploration_fraction``
    :param exploration_hold: The most steps for which training repeats a random action; 1 is SB3's exploration
    :param head: How the last layer learns: ``"adam"`` with the other layers, ``"rls"`` by recursive least squares, or
        ``"ls"`` with the other layers and by periodic least squares
    :param loss: ``"mse"`` (half the squared error) or ``"huber"`` (SB3's)
    :param double_q: Let the online network choose the action that the targets value
    :param feature_norm: What the last hidden layer is divided by: its ``"running"`` mean size, its ``"batch"`` mean
        (the paper's equation 44), or ``"none"``
    :param rls_covariance: What P learns from: each batch's ``"mean"`` features (the paper's rule) or the ``"full"`` batch
    :param rls_alpha: P starts as this times the identity, and forgetting keeps it near or below that
    :param rls_forgetting: The forgetting factor (lambda), in (0, 1]
    :param rls_k: Weight of each batch in P
    :param rls_l1: Strength of the L1 penalty on the last layer (eta)
    :param n_targets: Number of recent target networks (T)
    :param n_best: Number of snapshots kept for their episode's score (K)
    :param target_rule: What the highest value over those networks gives: ``"choose"`` for the action, which the newest target
        then values, or ``"max"`` for the value too, as in the paper
    :param max_snapshot_age: Steps after which a best snapshot is dropped; 0 keeps it until it is beaten, as in the paper
    :param ls_method: ``"fqi"`` or ``"lspi"``
    :param ls_interval: Steps between two least-squares refits
    :param ls_regularization: How strongly a refit is pulled towards the current last layer
    :param prioritized_replay: Sample transitions by their TD error
    :param compress_replay: Compress stored image frames losslessly
    :param precision: Of the layers below the last, while training: ``"float32"``, ``"bfloat16"``, or ``"auto"`` for
        bfloat16 where it is faster
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
        "RbfPolicy": RbfPolicy,
    }
    #: What tells the public classes apart.
    method_defaults: ClassVar[dict[str, Any]] = {"head": "adam", "n_targets": 1, "n_best": 0}

    policy: MlpPolicy
    rls: RlsRule | None

    def __init__(
        self,
        policy: str | type[sb3_policies.DQNPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        target_update_interval: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_grad_norm: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        exploration_steps: int | None = None,
        exploration_hold: int | None = None,
        head: str | None = None,
        loss: str | None = None,
        double_q: bool | None = None,
        feature_norm: str | None = None,
        rls_covariance: str | None = None,
        rls_alpha: float | None = None,
        rls_forgetting: float | None = None,
        rls_k: float | None = None,
        rls_l1: float | None = None,
        n_targets: int | None = None,
        n_best: int | None = None,
        target_rule: str = "choose",
        max_snapshot_age: int | None = None,
        ls_method: str | None = None,
        ls_interval: int | None = None,
        ls_regularization: float | None = None,
        prioritized_replay: bool | None = None,
        compress_replay: bool = False,
        precision: str = "auto",
    ) -> None:
        if env is not None:
            env = maybe_make_env(env, verbose)
            check_spaces(env.observation_space, env.action_space)
        # Typed loosely because _setup_model replaces each None.
        inherited: Any = (
            *(policy, env, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma, train_freq, gradient_steps),
            *(replay_buffer_class, replay_buffer_kwargs, optimize_memory_usage, n_steps, target_update_interval),
            *(exploration_fraction, exploration_initial_eps, exploration_final_eps, max_grad_norm, stats_window_size),
            *(tensorboard_log, dict(policy_kwargs or {}), verbose, seed, device, False),
        )
        super().__init__(*inherited)
        self.exploration_steps = exploration_steps
        self.exploration_hold: Any = exploration_hold
        self.head: Any = self.method_defaults["head"] if head is None else head
        self.loss: Any = loss
        self.double_q = double_q
        self.feature_norm = feature_norm
        self.rls_covariance: Any = rls_covariance
        self.rls_alpha: Any = rls_alpha
        self.rls_forgetting: Any = rls_forgetting
        self.rls_k: Any = rls_k
        self.rls_l1: Any = rls_l1
        self.n_targets = self.method_defaults["n_targets"] if n_targets is None else n_targets
        self.n_best = self.method_defaults["n_best"] if n_best is None else n_best
        self.target_rule = target_rule
        self.max_snapshot_age = max_snapshot_age
        self.ls_method: Any = ls_method
        self.ls_interval: Any = ls_interval
        self.ls_regularization: Any = ls_regularization
        self.prioritized_replay = prioritized_replay
        self.compress_replay = compress_replay
        self.precision = precision

        self.replay = ReplayAccess(self)
        # Saved, so that a later release's default network cannot change a saved model's.
        self._network_is_chosen = False
        self._exploration_budget = 0
        self._earlier_steps = 0
        self._updates_at_target_refresh = 0
        self._steps_at_refit = 0
        self._steps_at_value_check = 0
        if _init_setup_model:
            self._setup_model()
            # Not on loading: a model that only plays needs no buffer.
            self.replay.check()

    def _setup_model(self) -> None:
        self.policy_class = _OWN_POLICIES.get(self.policy_class, self.policy_class)
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError(f"policy: {self.policy_class.__name__} must derive from one of sb3_mrlsq's policies.")
        if self.env is not None:
            check_wrapper_order(self.env)
        self._recipe = choose_recipe(vars(self))
        recipe = RECIPES[self._recipe]
        check_settings(vars(self))
        fill_defaults(vars(self), recipe, self.n_envs)
        self.default_timesteps = recipe.timesteps
        if not self._network_is_chosen and not self.policy_kwargs.keys() & {"net_arch", "features_extractor_class"}:
            self.policy_kwargs = default_network(recipe, self.policy_class) | self.policy_kwargs
        self._network_is_chosen = True

        self._convert_train_freq()
        self._setup_lr_schedule()
        fraction = 1.0 if self.exploration_fraction is None else self.exploration_fraction
        self._own_schedule = LinearSchedule(self.exploration_initial_eps, self.exploration_final_eps, fraction)
        self.exploration_schedule = self._own_schedule
        self.set_random_seed(self.seed)
        options = {**self.policy_kwargs, "rls_head": self.head == "rls", "feature_norm": self.feature_norm}
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **options).to(self.device)
        self._create_aliases()
        network = self.policy.q_net
        if type(network).forward is not SplitQNetwork.forward:
            raise ValueError(
                "policy: make_q_net must return a SplitQNetwork with its own forward, as updates call the layers below the "
                "last and the last apart. Override its hidden or values method, or use a features_extractor_class."
            )
        self.bank = TargetBank(network, self.policy.q_net_target, self.n_targets, self.n_best).to(self.device)
        self.rls = None
        if self.head == "rls":
            self.rls = RLS_RULES[self.rls_covariance](network.head.in_features, *self._rls_constants()).to(self.device)
        self._prepare_updates()

    def _rls_constants(self) -> tuple[float, float, float, float]:
        return self.rls_alpha, self.rls_forgetting, self.rls_k, self.rls_l1

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        # Without a seed of its own, a run follows NumPy's global one, as SB3's does.
        entropy = np.random.randint(2**31) if seed is None else seed
        self._rng = np.random.default_rng([entropy, self.num_timesteps, 1])

    def _prepare_updates(self) -> None:
        network, buffer, normalizer = self.policy.q_net, self.replay_buffer, self._vec_normalize_env
        if self.rls is not None:
            self.rls.set_constants(*self._rls_constants())
        self._updater = Updater(self.policy, self.rls, use_bfloat16(self.precision, network, self.device))
        # A cached value holds only while a network's value for an observation is fixed, and pays only for large networks.
        fixed = self.feature_norm != "batch" and not (normalizer is not None and normalizer.norm_obs)
        pays = self.n_targets + self.n_best > 1 and self.device.type == "cpu" and has_large_convolutions(network)
        self.bank.prepare(buffer.capacity if fixed and pays and isinstance(buffer, CompactReplayBuffer) else 0)

    def _prepare_learning(self) -> None:
        self.replay.allocate()
        keep_freed_memory()
        self._prepare_updates()

    def _enter_learning(self) -> None:
        self.while_learning.enter_context(threads_for(self.q_net, self.batch_size))
        self.while_learning.push(self._check_divergence)

    def _check_divergence(self, error_type: Any = None, *_: Any) -> None:
        if error_type is None:
            self._updater.raise_if_diverged(self._n_updates)

    def _add_to_replay(self, *step: Any) -> None:
        assert self.replay_buffer is not None
        first_slot = self.replay_buffer.pos * self.n_envs
        self.replay.add(*step)
        self.bank.forget(slice(first_slot, first_slot + self.n_envs))

    def _cut_episodes(self) -> None:
        self.replay.cut_episodes()

    @property
    def _clock(self) -> int:
        """Steps over the model's whole life. Unlike ``num_timesteps``, it never restarts."""
        return self._n_calls * self.n_envs

    def _on_game_end(self, score: float) -> None:
        self.bank.offer(score, self._clock)

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            # With no update since the last refresh, keeping the previous target would fill the bank with copies.
            self.bank.refresh_target(self._clock, self.tau, keep_previous=self._n_updates > self._updates_at_target_refresh)
            self._updates_at_target_refresh = self._n_updates
            if self.max_snapshot_age:
                self.bank.drop_best_before(self._clock - self.max_snapshot_age)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        network, updater = self.policy.q_net, self._updater
        self._update_learning_rate(self.policy.optimizer)
        if network.has_custom_layers:
            self.policy.set_training_mode(True)
        if self._n_updates == 0 and network.subtract_background:
            observations = self.replay.sample(IMAGES_PER_BACKGROUND, self._rng).observations
            for each in (network, self.policy.q_net_target):
                fit_backgrounds_(each.features_extractor, observations)
        # Targets are frozen for this whole call. Priorities are not, and equation 44 ties a value to its batch.
        one_by_one = self.prioritized_replay or self.feature_norm == "batch"
        together = 1 if one_by_one else max(MOST_ROWS_AT_ONCE[self._recipe] // batch_size, 1)
        for first in range(0, gradient_steps, together):
            count = min(together, gradient_steps - first)
            batch = self.replay.sample(count * batch_size, self._rng)
            with th.inference_mode():
                next_values = self._next_values(batch)
                targets = None if self.double_q else self._targets(batch, next_values)
            for start in range(0, count * batch_size, batch_size):
                rows = slice(start, start + batch_size) if count > 1 else None
                errors = updater.step(
                    _select(batch.observations, rows),
                    _select(batch.actions, rows),
                    self._targets(batch, next_values, rows) if targets is None else _select(targets, rows),
                    batch.weights,
                    self.loss,
                    self.max_grad_norm,
                    self._n_updates + 1,
                )
                self._n_updates += 1
                if isinstance(self.replay_buffer, PrioritizedReplayBuffer):
                    assert batch.slots is not None
                    self.replay_buffer.update_priorities(batch.slots, errors.cpu().numpy()[:, 0])
        if self.head == "ls" and self._clock - self._steps_at_refit >= self.ls_interval:
            self.refit_head()
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", updater.recent_loss)

    def _next_values(self, batch: Batch) -> list[th.Tensor]:
        return self.bank.values(batch.next_observations, batch.next_slots, self._updater.bfloat16)

    def _targets(self, batch: Batch, next_values: list[th.Tensor], rows: slice | None = None) -> th.Tensor:
        online = None
        if self.double_q:
            with th.no_grad():
                online = self.policy.q_net.frozen_values(_select(batch.next_observations, rows), self._updater.bfloat16)
        frozen = [_select(values, rows) for values in next_values]
        return bootstrap_targets(
            _select(batch.rewards, rows), _select(batch.discounts, rows), frozen, self.target_rule, online
        )

    def refit_head(self) -> None:
        """Solve for the last layer over the whole replay buffer now, as ``head="ls"`` does every ``ls_interval`` steps."""
        if self.head != "ls" or self.replay_buffer is None or self.replay_buffer.size() == 0:
            raise ValueError("refit_head needs head='ls' and a replay buffer that is not empty.")
        self.policy.set_training_mode(False)
        change = refit_head_(
            self.policy.q_net,
            self.replay.sweep(MOST_ROWS_AT_ONCE[self._recipe]),
            lambda batch: self._targets(batch, self._next_values(batch)),
            self.ls_method,
            self.ls_regularization,
            self._updater.bfloat16,
        )
        self._steps_at_refit = self._clock
        self._updater.figures["ls/relative_change"] = change

    def dump_logs(self) -> None:
        self._check_divergence()
        figures = {**self._updater.report(), **self.bank.report(self._clock)}
        due = self._clock - self._steps_at_value_check >= STEPS_PER_VALUE_CHECK
        if due and self._n_updates and isinstance(self.replay_buffer, CompactReplayBuffer):
            self._steps_at_value_check = self._clock
            self.policy.set_training_mode(False)
            figures.update(compare_values(self.policy.q_net, self.replay_buffer, self.gamma, self._vec_normalize_env))
        for key, value in figures.items():
            self.logger.record(key, value)
        super().dump_logs()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "bank", *(["rls"] if self.head == "rls" else [])], []


def _select(value: Any, rows: slice | None) -> Any:
    return value if rows is None else map_parts(lambda part: part[rows], value)
