"""A loss of your own, in plain torch: DQN with the penalty of CQL (Kumar et al. 2020)."""

from torch.nn.functional import cross_entropy, smooth_l1_loss

from rl_deep.algos.dqn import DQN
from rl_deep.engine.losses import TorchLoss

PENALTY_WEIGHT = 0.01


def compute_conservative_loss(outputs, action, target):
    """`outputs` is (batch, actions), `action` is (batch, 1) and `target` is (batch,)."""
    td_loss = smooth_l1_loss(outputs.gather(1, action)[:, 0], target)
    penalty = cross_entropy(outputs, action[:, 0])  # log Σ exp Q(s, ·) − Q(s, a)
    return td_loss + PENALTY_WEIGHT * penalty


class ConservativeDQN(DQN):
    loss = TorchLoss(compute_conservative_loss)
