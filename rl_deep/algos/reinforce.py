"""REINFORCE (Williams 1992): one gradient step on the Monte Carlo returns of whole episodes."""

from typing import ClassVar, Literal, override

from rl_deep.algos.base import Problem, describe_time_limit
from rl_deep.algos.critic import compute_gae
from rl_deep.algos.on_policy import OnPolicyAgent, OnPolicyConfig
from rl_deep.engine.base import to_numpy
from rl_deep.engine.losses import SampleLoss, TorchLoss
from rl_deep.engine.ops import batch_range, where
from rl_deep.engine.types import Array, Value
from rl_deep.envs.base import Task
from rl_deep.equations.reward_scale import RewardScale
from rl_deep.errors import UserError
from rl_deep.settings import Count

MAX_HORIZON = 10_000  # steps, beyond which the horizon stops doubling
NEGLIGIBLE_DISCOUNT = 0.01


class ReinforceConfig(OnPolicyConfig):
    baseline: Literal["none", "learned"]
    value_epochs: Count
    episode_steps: Count

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        keys = ("value_lr", "value_epochs", "batch_size") if self.baseline == "none" else ()
        return super().get_inactive_settings() | dict.fromkeys(keys, "with algo.baseline=none")


def compute_reinforce_loss(
    log_prob: Value, entropy: Value, advantage: Value, entropy_bonus: Value
) -> Value:
    """The advantage is the return-to-go, less any baseline."""
    return -(log_prob * advantage + entropy_bonus * entropy)


def mark_early_episodes(latest: int, terminated: Array, truncated: Array, weight: Array) -> None:
    """Set `weight` to 1 on the steps of episodes that began at time `latest` or before, else 0.

    Selecting episodes by their start leaves the gradient unbiased. Selecting those that happened
    to finish would favor short ones.
    """
    for t in range(len(weight)):
        for i in batch_range(weight[t]):
            if t <= latest:
                weight[t, i] = 1
            else:
                is_done = terminated[t - 1, i] | truncated[t - 1, i]
                weight[t, i] = where(is_done, 0.0, weight[t - 1, i])


class Reinforce(OnPolicyAgent):
    """A rollout starts from a reset and lasts two horizons, and the episodes that begin in its
    first half are the ones that count. The horizon is the time limit, so they end within the
    rollout. Without a time limit, the horizon doubles whenever one of them does not.
    """

    Config = ReinforceConfig
    config: ReinforceConfig
    saved: ClassVar = {
        "horizon_doublings": "horizon_doublings",  # first, since it sets the others' shapes
        **OnPolicyAgent.saved,
        "reward_scale": "reward_scale",
    }
    loss: ClassVar[TorchLoss] = SampleLoss(compute_reinforce_loss)

    def __init__(self, config: ReinforceConfig, problem: Problem) -> None:
        super().__init__(config, problem, has_critic=config.baseline == "learned")
        self.reward_scale = RewardScale(self.engine, 1)
        self._compute_gae = self.engine.create_kernel(compute_gae)
        self._mark_episodes = self.engine.create_kernel(mark_early_episodes)
        self.horizon_doublings = 0
        if self.envs.unwrapped.may_duplicate_rows and not self.critic:
            raise UserError(
                "This VectorEnv spends a step on each reset, and the step that takes its place "
                "needs a critic. Set algo.baseline=learned, or algo.num_envs=1."
            )

    @classmethod
    @override
    def get_inactive_settings(cls, task: Task) -> dict[str, str]:
        inactive = {"episode_steps": describe_time_limit(task)} if task.max_steps else {}
        return super().get_inactive_settings(task) | inactive

    @override
    def collect(self) -> None:
        self.envs.reset()
        super().collect()

    @override
    def update(self) -> None:
        rollout, transitions, peaks = (
            self.rollout,
            self.rollout.transitions,
            self.reward_scale.peaks,
        )
        peaks[:] = peaks.clip(abs(transitions.reward).max(), None)
        self.reward_scale.update()
        self._mark_episodes(
            self.horizon, transitions.terminated, transitions.truncated, self._weight
        )
        advantage = self._compute_advantages() * self._weight.reshape(-1) * self.reward_scale.scale
        self.actor.train_step(
            rollout.obs,
            action=rollout.sample,
            advantage=advantage,
            entropy_bonus=self.config.entropy_bonus,
        )
        if self.critic:
            rollout.shuffle()
            self.critic.fit(self.config.batch_size)

    def _compute_advantages(self) -> Array:
        transitions, zeros = self.rollout.transitions, self._zeros
        if self.critic:
            return self.critic.compute_advantages(transitions.reward, gae_lambda=1.0)
        flags, gamma = (transitions.terminated, transitions.truncated), self.problem.gamma
        self._compute_gae(transitions.reward, zeros, zeros, *flags, gamma, 1.0, self._returns)
        return self._returns.reshape(-1)

    @property
    def horizon(self) -> int:
        return self.task.max_steps or self.config.episode_steps << self._doublings

    @property
    def horizon_doublings(self) -> int:
        return self._doublings

    @horizon_doublings.setter
    def horizon_doublings(self, count: int) -> None:
        self.engine.synchronize()  # the last update may still be reading the old rollout
        self._doublings = count
        self.allocate_rollout(2 * self.horizon, self.config.value_epochs)
        shape = self.rollout.transitions.reward.shape
        self._zeros, self._returns, self._weight = (self.engine.zeros(shape) for _ in range(3))

    def _needs_longer_horizon(self) -> bool:
        if self.task.max_steps or 2 * self.horizon > MAX_HORIZON:
            return False
        transitions = self.rollout.transitions
        is_running = ~to_numpy(transitions.terminated[-1] | transitions.truncated[-1])
        is_incomplete = (to_numpy(self._weight[-1])[is_running] > 0).any()
        return bool(is_incomplete) and self.problem.gamma**self.horizon > NEGLIGIBLE_DISCOUNT

    @override
    def learn(self, until: int) -> None:
        while self.steps < until:
            if self._needs_longer_horizon():
                self.horizon_doublings += 1
            super().learn(until if self.task.max_steps else self.steps + 1)
