"""A learned state value, and the advantages that follow from it."""

from functools import partial
from typing import Any, ClassVar

from numpy.typing import NDArray

from rl_deep.algos.deep import FROZEN_COUNT, DeepAgent, compute_value_loss
from rl_deep.algos.policy import CriticSnapshot
from rl_deep.algos.rollout_buffer import RolloutBuffer
from rl_deep.algos.transfer import Pretrained, fit_outputs
from rl_deep.engine.base import to_numpy
from rl_deep.engine.losses import SampleLoss
from rl_deep.engine.ops import batch_range, where
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.equations.normalization import RunningMeanStd
from rl_deep.heads import ScalarHead


def compute_gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    gae_lambda: float,
    advantage: Array,
) -> None:
    """Aₜ = δₜ + γλ·Aₜ₊₁ within an episode, where δₜ = rₜ + γ·V(s′ₜ) − V(sₜ).

    Generalized advantage estimation (Schulman et al. 2016). A time limit is not a termination, so
    V(s′) still counts there. With λ = 1, Aₜ + V(sₜ) is the Monte Carlo return-to-go.
    The arrays are (time, environment).
    """
    last = len(reward) - 1
    for t in range(last, -1, -1):
        for i in batch_range(reward[t]):
            bootstrap = where(terminated[t, i], 0.0, gamma * next_value[t, i])
            estimate = reward[t, i] + bootstrap - value[t, i]
            if t < last:
                is_done = terminated[t, i] | truncated[t, i]
                estimate = estimate + where(is_done, 0.0, gamma * gae_lambda * advantage[t + 1, i])
            advantage[t, i] = estimate


class Critic:
    """Its network predicts standardized returns, so that the size of rewards does not matter."""

    saved: ClassVar = {"return_statistics": "return_statistics"}

    def __init__(self, agent: DeepAgent, lr: float) -> None:
        loss = SampleLoss(compute_value_loss)
        self.network = agent.create_network("critic", ScalarHead(), loss, lr=lr)
        self.return_statistics = RunningMeanStd(agent.engine, 1)
        self._engine, self._gamma = agent.engine, agent.problem.gamma
        self._compute_gae = agent.engine.create_kernel(compute_gae)

    def attach_rollout(self, rollout: RolloutBuffer) -> None:
        self._rollout = rollout
        self.value, self.next_value, self.advantage, self.target = (
            self._engine.zeros(rollout.transitions.reward.shape) for _ in range(4)
        )

    def compute_advantages(self, reward: Array, gae_lambda: float) -> Array:
        """Return one for each row of the rollout. This also sets the targets of `fit`."""
        rollout, statistics = self._rollout, self.return_statistics
        self._engine.run_concurrently(
            partial(self._predict_values, rollout.obs, self.value),
            partial(self._predict_values, rollout.next_obs, self.next_value),
        )
        flags = rollout.transitions.terminated, rollout.transitions.truncated
        self._compute_gae(
            reward, self.value, self.next_value, *flags, self._gamma, gae_lambda, self.advantage
        )
        returns = self.value + self.advantage
        statistics.update(returns.reshape(-1, 1))
        self.target[:] = (returns - statistics.mean) * statistics.get_inverse_std()
        return self.advantage.reshape(-1)

    def _predict_values(self, obs: Array, value: Array) -> None:
        # Until returns have varied this predicts their mean, so the initial weights set no scale.
        mean, std = self.return_statistics.mean, self.return_statistics.get_std()
        value[:] = mean + std * self.network.predict(obs).reshape(value.shape)

    def fit(self, batch_size: int) -> None:
        rollout, target = self._rollout, self.target.reshape(-1)
        for batch in rollout.iterate_minibatches(batch_size, obs=rollout.obs, target=target):
            self.network.train_step(batch["obs"], target=batch["target"])

    def get_metrics(self) -> dict[str, float]:
        value, advantage = to_numpy(self.value), to_numpy(self.advantage)
        variance = (value + advantage).var()
        return {
            "train/value": float(value.mean()),
            "train/value_loss": float((advantage**2).mean() / 2),
            "train/explained_variance": float(1 - advantage.var() / variance) if variance else 0.0,
        }

    def load_snapshot(self, snapshot: CriticSnapshot, pretrained: Pretrained) -> None:
        self.network.load_weights(snapshot.network.weights)
        stored = (pretrained.state.get("critic") or {}).get("return_statistics", {})
        row_count = float(stored.get("count", 0)) or FROZEN_COUNT
        self.return_statistics.load_moments(snapshot.mean, snapshot.std, row_count)

    def fit_values(self, obs: NDArray[Any], values: NDArray[Any], seed: Seed) -> None:
        """Start from another learner's estimates."""
        mean, std = float(values.mean()), float(values.std())
        self.return_statistics.load_moments(mean, std, len(values))
        fit_outputs(self.network, obs, (values[:, None] - mean) / (std or 1), seed)

    def create_snapshot(self) -> CriticSnapshot:
        mean, std = self.return_statistics.mean, self.return_statistics.get_std()
        return CriticSnapshot(self.network.create_snapshot(), float(mean[0]), float(std[0]))
