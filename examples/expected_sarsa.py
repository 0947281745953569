"""An algorithm of your own: deep Expected SARSA, which is DQN with another target."""

from rl_deep.algos.dqn import DQN
from rl_deep.engine.ops import argmax, column_range, gather, reduce_sum


class ExpectedSarsa(DQN):
    @staticmethod
    def compute_next_value(online_q, target_q, i, epsilon):
        """The mean of Q(s′, ·) under the ε-greedy policy."""
        value = (1 - epsilon) * gather(target_q, i, argmax(online_q, i))
        for j in column_range(target_q):
            value += epsilon / target_q.shape[1] * reduce_sum(target_q[i, j])
        return value
