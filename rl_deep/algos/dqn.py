"""Deep Q-learning (Mnih et al. 2015) with double Q (van Hasselt et al. 2016) and n-step returns."""

import math
from collections.abc import Mapping
from typing import ClassVar, override

import numpy as np

from rl_deep.algos.base import Problem
from rl_deep.algos.off_policy import OffPolicyAgent, OffPolicyConfig
from rl_deep.algos.transfer import limit_epsilon
from rl_deep.engine.losses import SampleLoss, TorchLoss
from rl_deep.engine.ops import argmax, batch_range, clip, gather
from rl_deep.engine.types import Array, Index, Kernel, Value
from rl_deep.heads import ActionValueHead
from rl_deep.heads.selection import create_value_head
from rl_deep.settings import Count, Fraction, Positive


class DQNConfig(OffPolicyConfig):
    target_every: Count
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_fraction: Fraction
    double: bool
    huber_delta: Positive | None
    replay: bool
    target_network: bool
    joint_actions: bool | None

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = super().get_inactive_settings()
        if not self.replay:
            inactive["buffer_size"] = "with algo.replay=false"
            if self.train_every <= self.num_envs:
                inactive["n_step"] = "with algo.replay=false and one step between updates"
        if not self.target_network:
            inactive |= dict.fromkeys(("target_every", "double"), "with algo.target_network=false")
        if not self.epsilon_fraction:
            inactive["epsilon_start"] = "with algo.epsilon_fraction=0"
        return inactive


def compute_td_loss(q: Value, target: Value, huber_delta: Value) -> Value:
    """The Huber loss of Q(s, a) − y: half its square up to δ, and linear beyond."""
    error = q - target
    clipped_error = clip(error, -huber_delta, huber_delta)
    return clipped_error * (error - clipped_error / 2)


class DQN(OffPolicyAgent):
    Config = DQNConfig
    config: DQNConfig
    head: ActionValueHead
    loss: ClassVar[TorchLoss] = SampleLoss(compute_td_loss)

    @staticmethod
    def compute_next_value(online_q: Array, target_q: Array, i: Index, epsilon: Value) -> Value:
        """Q_target(s′, argmax Q_online(s′, ·)). Without double Q, both are the target's rows."""
        return gather(target_q, i, argmax(online_q, i))

    def __init__(self, config: DQNConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        head = self.create_head()
        self.q_network = self.target_network = self.create_network("q", head, self.loss)
        if config.target_network:
            self.target_network = self.create_target_network("q")
            self.target_interval = config.target_every
        self.epsilon = self.engine.zeros(config.num_envs, np.float64)
        # Without replay, the buffer holds only the steps since the last round of updates.
        self.setup_loop(self.q_network, head, None if config.replay else config.train_every)
        self.target = self.engine.zeros(config.batch_size)
        self._compute_targets = self._create_target_kernel()
        self._compute_q = head.create_term_kernel(self.engine, "q")

    def create_head(self) -> ActionValueHead:
        return create_value_head(self.task, self.config.joint_actions)

    @override
    def create_sampler(self) -> Kernel:
        config, engine = self.config, self.acting.engine
        epsilon = self.add_schedule(
            self.epsilon, config.epsilon_start, config.epsilon_end, config.epsilon_fraction
        )
        return self.head.create_epsilon_greedy_sampler(engine, self.acting_streams, epsilon)

    def _create_target_kernel(self) -> Kernel:
        compute_next_value, get_columns = self.compute_next_value, self.head.get_columns
        entry_count, batch = self.head.entry_count, self.replay.batch

        def compute_targets(
            reward: Array,
            discount: Array,
            epsilon: Array,
            target: Array,
            online_q: Array,
            target_q: Array,
        ) -> None:
            """y = r + γⁿ·V(s′), where V sums over the entries of an action."""
            for i in batch_range(target):
                next_value = 0.0
                for k in range(entry_count):
                    columns = get_columns(k)
                    next_value += compute_next_value(
                        online_q[:, columns], target_q[:, columns], i, epsilon[0]
                    )
                target[i] = reward[i] + discount[i] * next_value

        arrays = batch.reward, batch.discount, self.epsilon, self.target
        return self.engine.create_kernel(compute_targets, *arrays)

    @override
    def update(self) -> None:
        batch = self.replay.sample()
        target_q = self.target_network(batch.next_obs)
        online_q = self.q_network(batch.next_obs) if self.config.double else target_q
        self._compute_targets(online_q, target_q)
        huber_delta = self.config.huber_delta or math.inf
        self.q_network.train_step(
            batch.obs, action=batch.action, target=self.target, huber_delta=huber_delta
        )

    @override
    def compute_update_metrics(self) -> dict[str, float]:
        batch, scale = self.replay.batch, float(self.replay.reward_scale.scale[0])
        q = self.engine.zeros(len(self.target))
        self._compute_q(q, self.q_network(batch.obs), batch.action)
        loss = float(((q - self.target) ** 2).mean() / 2)
        return {"train/value": float(q.mean()) / scale, "train/value_loss": loss / scale**2}

    @classmethod
    @override
    def get_fine_tuning_defaults(cls, settings: Mapping[str, object]) -> dict[str, object]:
        return limit_epsilon(settings)

    @override
    def get_metrics(self) -> dict[str, float]:
        return {**super().get_metrics(), "train/epsilon": float(self.epsilon[0])}
