"""Two critics of continuous actions, of which the lesser counts (Fujimoto et al. 2018)."""

from rl_deep.algos.deep import compute_value_loss
from rl_deep.algos.off_policy import OffPolicyAgent
from rl_deep.engine.losses import SampleLoss
from rl_deep.engine.ops import batch_range, column_range, minimum, where
from rl_deep.engine.types import Array
from rl_deep.heads import ScalarHead

_NAMES = "critic_1", "critic_2"


def _concatenate(inputs: Array, obs: Array, action: Array) -> None:
    for i in batch_range(inputs):
        for j in column_range(obs):
            inputs[:, : obs.shape[1]][i, j] = obs[i, j]
        for j in column_range(action):
            inputs[:, obs.shape[1] :][i, j] = action[i, j]


def _select_lesser_value(q: Array, q1: Array, q2: Array) -> None:
    for i in batch_range(q):
        q[i] = minimum(q1[i, 0], q2[i, 0])


def _select_lesser_gradient(
    result: Array, q1: Array, gradient1: Array, q2: Array, gradient2: Array
) -> None:
    """The action is the last columns of each critic's input."""
    for i in batch_range(result):
        for k in range(result.shape[1]):
            j = gradient1.shape[1] - result.shape[1] + k
            result[i, k] = where(q1[i, 0] < q2[i, 0], gradient1[i, j], gradient2[i, j])


class TwinCritic:
    """Its methods take batches, with actions in [−1, 1]. The next call overwrites their results.

    `agent.blend_targets()` moves the two target networks by `tau`.
    """

    def __init__(self, agent: OffPolicyAgent, tau: float) -> None:
        engine, observations = agent.engine, agent.task.observations
        action_size, batch_size = agent.task.actions.size, agent.config.batch_size
        loss = SampleLoss(compute_value_loss)
        self.networks = [
            agent.create_network(name, ScalarHead(), loss, extra_input_count=action_size)
            for name in _NAMES
        ]
        self.target_networks = [agent.create_target_network(name, tau) for name in _NAMES]
        self._inputs = engine.zeros((batch_size, observations.size + action_size))
        self._q, self._q_gradient = (
            engine.zeros(batch_size),
            engine.zeros((batch_size, action_size)),
        )
        self._write_inputs = engine.create_kernel(_concatenate, self._inputs)
        self._select_value = engine.create_kernel(_select_lesser_value, self._q)
        self._select_gradient = engine.create_kernel(_select_lesser_gradient, self._q_gradient)

    def compute_target_q(self, obs: Array, action: Array) -> Array:
        """Return min(Q₁, Q₂) of the target networks."""
        self._write_inputs(obs, action)
        self._select_value(*(network(self._inputs) for network in self.target_networks))
        return self._q

    def train_step(self, obs: Array, action: Array, target: Array) -> None:
        """Move both critics towards `target`."""
        self._write_inputs(obs, action)
        for network in self.networks:
            network.train_step(self._inputs, target=target)

    def linearize(self, obs: Array, action: Array) -> dict[str, Array]:
        """Return min(Q₁, Q₂) and its gradient at `action`: the data of an actor's term `q`."""
        self._write_inputs(obs, action)
        (q1, gradient1), (q2, gradient2) = (
            network.compute_input_gradient(self._inputs) for network in self.networks
        )
        self._select_value(q1, q2)
        self._select_gradient(q1, gradient1, q2, gradient2)
        return {"action": action, "q_value": self._q, "q_gradient": self._q_gradient}
