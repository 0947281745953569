"""Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al. 2018)."""

import math
from collections.abc import Callable
from typing import ClassVar, override

import numpy as np

from rl_deep.algos.base import Problem
from rl_deep.algos.off_policy import OffPolicyAgent, OffPolicyConfig
from rl_deep.algos.replay import Batch, Window, compute_n_step_return
from rl_deep.algos.transfer import Pretrained
from rl_deep.algos.twin_critic import TwinCritic
from rl_deep.engine.losses import SampleLoss, TorchLoss
from rl_deep.engine.ops import batch_range
from rl_deep.engine.types import Array, Kernel, Value
from rl_deep.heads import ActionHead, SquashedGaussianHead
from rl_deep.settings import Positive, Rate


class SACConfig(OffPolicyConfig):
    tau: Rate
    initial_alpha: Positive
    target_entropy: float | None


def compute_actor_loss(log_prob: Value, q: Value, alpha: Value) -> Value:
    """α·log π(a|s) − Q(s, a), where a is sampled from π by reparameterization."""
    return alpha * log_prob - q


def compute_targets(
    batch: Batch,
    stored_log_prob: Array,
    is_boundary: Array,
    window: Window,
    target: Array,
    next_q: Array,
    next_log_prob: Array,
    alpha: Array,
) -> None:
    """y = r − α·Σ γᵏ·log π(aₖ|sₖ) + γⁿ·(Q(s′, a′) − α·log π(a′|s′))

    The sum is over the window's later steps, 0 < k < n: Q(s, a) excludes the entropy of a itself.
    """
    for i in batch_range(target):
        total, _, _ = compute_n_step_return(stored_log_prob, is_boundary, batch.row[i], window)
        soft_reward = batch.reward[i] - alpha[0] * (total - stored_log_prob[batch.row[i]])
        target[i] = soft_reward + batch.discount[i] * (next_q[i] - alpha[0] * next_log_prob[i])


def _store_log_probs(stored_log_prob: Array, write_index: Array, log_prob: Array) -> None:
    for i in batch_range(write_index):
        stored_log_prob[write_index[i]] = log_prob[i]


class SAC(OffPolicyAgent):
    Config = SACConfig
    config: SACConfig
    saved: ClassVar = {
        **OffPolicyAgent.saved,
        "log_alpha": "log_alpha",
        "alpha_optimizer": "alpha_optimizer",
        "update_rng": "update_streams",
    }
    pretrained_settings = ("initial_alpha",)
    loss: ClassVar[TorchLoss] = SampleLoss(compute_actor_loss)

    def __init__(self, config: SACConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        engine, head = self.engine, self.create_head()
        self.critic = TwinCritic(self, config.tau)
        self.actor = self.create_network("actor", head, self.loss)
        self.log_alpha = engine.to_array(np.full(1, math.log(config.initial_alpha), np.float32))
        self.alpha_optimizer = self.create_optimizer(self.log_alpha)
        target_entropy = config.target_entropy
        self.target_entropy = -head.entry_count if target_entropy is None else target_entropy
        self._acting_log_prob = engine.zeros(config.num_envs)
        self.setup_loop(self.actor, head)

        self.update_streams = self.create_random_streams("update", config.batch_size)
        self.noise, self.action, self._scaled_action = engine.zeros(
            (3, config.batch_size, head.entry_count)
        )
        self.log_prob, self.target = engine.zeros((2, config.batch_size))
        self._sample = head.create_sampler(engine, self.update_streams, self.noise)
        self._compute_log_prob = head.create_term_kernel(engine, "log_prob")
        replay = self.replay
        stored = replay.extra_columns["log_prob"], replay.storage.is_boundary, replay.window
        self._compute_targets = engine.create_kernel(
            compute_targets, replay.batch, *stored, self.target
        )

    def create_head(self) -> ActionHead:
        return SquashedGaussianHead(self.task.actions)

    @override
    def update(self) -> None:
        batch, alpha = self.replay.sample(), math.e**self.log_alpha

        # The critics move towards the soft value of the next state.
        self._sample_action(batch.next_obs)
        next_q = self.critic.compute_target_q(batch.next_obs, self.action)
        self._compute_targets(next_q, self.log_prob, alpha)
        self.critic.train_step(batch.obs, batch.action, self.target)
        self.blend_targets()

        # The actor moves up the lesser critic, and towards entropy.
        self._sample_action(batch.obs)
        tangent = self.critic.linearize(batch.obs, self.action)
        self.actor.train_step(batch.obs, noise=self.noise, alpha=alpha, **tangent)

        # The temperature rises while the entropy is below its target.
        self.alpha_optimizer.gradient[0] = -self.log_prob.mean() - self.target_entropy
        self.alpha_optimizer.step()

    def _sample_action(self, obs: Array) -> None:
        """Write `noise`, `action` and `log_prob`."""
        self._sample(outputs := self.actor(obs), self.action, self._scaled_action, None)
        self._compute_log_prob(self.log_prob, outputs, self.noise)

    @override
    def create_sampler(self) -> Kernel:
        """Also record each action's log-probability, for n-step returns."""
        engine = self.acting.engine
        noise = self.head.allocate_samples(engine, self.config.num_envs)
        sample_actions = self.head.create_sampler(engine, self.acting_streams, noise)
        compute_log_prob = self.head.create_term_kernel(engine, "log_prob")
        log_prob = self.acting.mirror(self._acting_log_prob)

        def sample_and_record(outputs: Array, sample: Array, action: Array, _: None) -> None:
            sample_actions(outputs, sample, action, None)
            compute_log_prob(log_prob, outputs, noise)

        return sample_and_record

    @override
    def create_store(self) -> Callable[[], None]:
        replay, store_transitions = self.replay, super().create_store()
        replay.extra_columns["log_prob"] = stored = self.engine.zeros(len(replay.storage.reward))
        store_log_probs = self.engine.create_kernel(
            _store_log_probs, stored, replay.write_index, self._acting_log_prob
        )

        def store() -> None:
            store_log_probs()
            store_transitions()

        return store

    @override
    def load_value_state(self, pretrained: Pretrained) -> None:
        super().load_value_state(pretrained)
        self.log_alpha[:] = float(pretrained.state["log_alpha"])

    @override
    def compute_update_metrics(self) -> dict[str, float]:
        value = float(self.target.mean()) / float(self.replay.reward_scale.scale[0])
        return {"train/entropy": -float(self.log_prob.mean()), "train/value": value}

    @override
    def get_metrics(self) -> dict[str, float]:
        return {**super().get_metrics(), "train/alpha": math.exp(self.log_alpha[0])}
