"""Proximal policy optimization with an adaptive KL penalty (Schulman et al. 2017, section 4).

Two divergences appear, and they do different jobs. KL(old ‖ new) keeps each step small, and leaves
the goal alone. KL(policy ‖ reference) changes the goal, as in RLHF: it is a cost in the reward.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, ClassVar, Literal, override

import numpy as np
from pydantic import Field, model_validator

from rl_deep.algos.base import Problem
from rl_deep.algos.critic import Critic
from rl_deep.algos.on_policy import OnPolicyAgent, OnPolicyConfig
from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.engine.losses import SampleLoss, TorchLoss
from rl_deep.engine.ops import batch_range, clip, exp, minimum, where
from rl_deep.engine.types import Array, Value
from rl_deep.envs.base import Task
from rl_deep.errors import UserError
from rl_deep.settings import Count, Fraction, NonNegative, Positive, Text

FINE_TUNING_BETA = 0.1  # β halves at most once a rollout, which delays a short run


class PPOConfig(OnPolicyConfig):
    rollout_steps: Count
    epochs: Count
    gae_lambda: Fraction
    objective: Literal["adaptive_kl", "fixed_kl", "clip"]
    kl_target: Positive
    kl_limit: Annotated[float, Field(ge=1)] | None
    beta: NonNegative
    beta_min: Positive
    beta_max: Positive
    clip_range: Positive
    reference: Text | None
    reference_beta: NonNegative

    @model_validator(mode="after")
    def _check_beta_bounds(self) -> "PPOConfig":
        if self.beta_min > self.beta_max:
            raise ValueError("algo.beta_min should not exceed algo.beta_max")
        return self

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = super().get_inactive_settings()
        if self.objective != "adaptive_kl":
            keys = "kl_target", "kl_limit", "beta_min", "beta_max"
            inactive |= dict.fromkeys(keys, "unless algo.objective=adaptive_kl")
        if self.objective != "clip":
            inactive["clip_range"] = "unless algo.objective=clip"
        elif self.beta:  # a weight of 0 asks for no effect
            inactive["beta"] = "with algo.objective=clip"
        if self.reference is None and self.reference_beta:
            inactive["reference_beta"] = "without algo.reference"
        return inactive


def compute_ppo_loss(
    log_prob: Value,
    kl: Value,
    entropy: Value,
    old_log_prob: Value,
    advantage: Value,
    beta: Value,
    clip_range: Value,
    entropy_bonus: Value,
) -> Value:
    """With `clip_range` = ∞ this is the paper's penalized objective, and with β = 0 its clipped."""
    ratio = exp(log_prob - old_log_prob)
    surrogate = minimum(ratio * advantage, clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)
    return -(surrogate - beta * kl + entropy_bonus * entropy)


def adapt_beta(beta: Array, kl: Array, kl_target: float, low: float, high: float) -> None:
    """Double β if the KL was above 1.5 × `kl_target`, and halve it if below `kl_target` / 1.5."""
    for i in batch_range(beta):
        factor = where(kl[i] > 1.5 * kl_target, 2.0, where(kl[i] < kl_target / 1.5, 0.5, 1.0))
        beta[i] = clip(beta[i] * factor, low, high)


class PPO(OnPolicyAgent):
    Config = PPOConfig
    config: PPOConfig
    critic: Critic
    saved: ClassVar = {**OnPolicyAgent.saved, "beta": "beta"}
    supports_concurrency = True
    loss: ClassVar[TorchLoss] = SampleLoss(compute_ppo_loss)

    def __init__(self, config: PPOConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        engine, is_clipped = self.engine, config.objective == "clip"
        self.clip_range = config.clip_range if is_clipped else math.inf
        self.beta = engine.to_array(np.array([0.0 if is_clipped else config.beta]))
        self.kl, self.reference_kl = engine.zeros(1), engine.zeros(1)
        self._adapt_beta = engine.create_kernel(adapt_beta, self.beta, self.kl)
        self.allocate_rollout(config.rollout_steps, config.epochs)
        self._compute_log_prob = self.head.create_term_kernel(engine, "log_prob")
        self._compute_kl = self.head.create_term_kernel(engine, "kl")
        self._old_log_prob, self._scratch = engine.zeros((2, self.rollout.row_count))
        self._old_parameters = engine.zeros(len(self.actor.flat_parameters))

    @override
    def update(self) -> None:
        config, rollout = self.config, self.rollout
        self._compute_log_prob(self._old_log_prob, rollout.outputs, rollout.sample)
        reward = rollout.transitions.reward
        if reference := self.problem.reference:
            reward = reward - self._compute_reference_penalty(reference(rollout.obs))
        advantage = self.critic.compute_advantages(reward, config.gae_lambda)
        advantage = advantage - advantage.mean()
        advantage /= (advantage * advantage).mean() ** 0.5 + 1e-20

        rollout.shuffle()
        self.engine.run_concurrently(
            partial(self._update_policy, advantage),
            partial(self.critic.fit, config.batch_size),
            flops=config.batch_size * len(self.actor.flat_parameters),
        )

    def _compute_reference_penalty(self, reference_outputs: Array) -> Array:
        """β_ref·log(π(a|s) / reference(a|s)), whose mean over actions is β_ref·KL."""
        rollout, scratch = self.rollout, self._scratch
        self._compute_kl(scratch, reference_outputs, rollout.outputs)
        self.reference_kl[0] = scratch.mean()
        self._compute_log_prob(scratch, reference_outputs, rollout.sample)
        log_ratio: Array = (self._old_log_prob - scratch).reshape(rollout.transitions.reward.shape)
        return self.config.reference_beta * log_ratio

    def _update_policy(self, advantage: Array) -> None:
        config, rollout, parameters = self.config, self.rollout, self.actor.flat_parameters
        self._old_parameters[:] = parameters
        for batch in rollout.iterate_minibatches(
            config.batch_size,
            obs=rollout.obs,
            action=rollout.sample,
            old_outputs=rollout.outputs,
            old_log_prob=self._old_log_prob,
            advantage=advantage,
        ):
            self.actor.train_step(
                batch["obs"],
                beta=self.beta,
                clip_range=self.clip_range,
                entropy_bonus=config.entropy_bonus,
                **batch,
            )

        self._compute_kl(self._scratch, self.actor(rollout.obs), rollout.outputs)
        self.kl[0] = self._scratch.mean()
        if config.objective != "adaptive_kl":
            return
        self._adapt_beta(config.kl_target, config.beta_min, config.beta_max)
        if config.kl_limit is not None:
            # β responds one rollout late, so a single update can overshoot. The KL grows with the
            # square of the step's length, which gives the factor that removes the excess.
            excess = (self.kl / (config.kl_limit * config.kl_target)).clip(1, None)
            parameters[:] += (excess**-0.5 - 1) * (parameters - self._old_parameters)

    @classmethod
    @override
    def get_fine_tuning_defaults(cls, settings: Mapping[str, object]) -> dict[str, object]:
        return {"beta": FINE_TUNING_BETA} if settings.get("objective") == "adaptive_kl" else {}

    @classmethod
    @override
    def get_reference_name(cls, config: PPOConfig) -> str | None:
        return config.reference

    @classmethod
    @override
    def validate_reference(cls, config: PPOConfig, task: Task, policy: Policy) -> NetworkPolicy:
        setting = f"algo.reference={config.reference}"
        if not isinstance(policy, NetworkPolicy) or "kl" not in policy.head.terms:
            raise UserError(
                f"{setting} has no action distribution from which PPO can compute a KL divergence. "
                "Name a run of ppo or reinforce."
            )
        if (head := policy.head.to_data()) != (expected := config.create_head(task).to_data()):
            raise UserError(f"{setting} has the head {head}, but this run has {expected}.")
        return policy

    @override
    def get_metrics(self) -> dict[str, float]:
        metrics = {"train/kl": float(self.kl[0]), "train/beta": float(self.beta[0])}
        if self.problem.reference is not None:
            metrics["train/reference_kl"] = float(self.reference_kl[0])
        return super().get_metrics() | metrics
