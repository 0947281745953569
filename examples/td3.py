"""A learner of your own: twin delayed DDPG (Fujimoto et al. 2018)."""

from typing import ClassVar

from rl_deep.algos.off_policy import OffPolicyAgent, OffPolicyConfig
from rl_deep.algos.twin_critic import TwinCritic
from rl_deep.engine.losses import SampleLoss
from rl_deep.engine.ops import batch_range, clip, tanh
from rl_deep.engine.random import RandomStream, sample_normal
from rl_deep.heads import DeterministicHead
from rl_deep.settings import Count, NonNegative, Rate


class TD3Config(OffPolicyConfig):
    tau: Rate
    policy_delay: Count
    exploration_std: NonNegative
    smoothing_std: NonNegative
    smoothing_limit: NonNegative


def compute_actor_loss(q):
    """The deterministic policy gradient is the gradient of Q(s, π(s))."""
    return -q


def sample_actions(streams, noise_std, noise_limit, outputs, action):
    """a = clip(tanh(outputs) + clip(ε, −c, c), −1, 1), where ε is normal."""
    for i in batch_range(outputs):
        rng = RandomStream(streams, i)
        for k in range(action.shape[1]):
            noise = clip(noise_std * sample_normal(rng), -noise_limit, noise_limit)
            action[i, k] = clip(tanh(outputs[i, k]) + noise, -1.0, 1.0)


class TD3(OffPolicyAgent):
    Config = TD3Config
    saved: ClassVar = {**OffPolicyAgent.saved, "smoothing_rng": "streams"}

    def __init__(self, config, problem):
        super().__init__(config, problem)
        head = DeterministicHead(self.task.actions, config.exploration_std)
        self.actor = self.create_network("actor", head, SampleLoss(compute_actor_loss))
        self.target_actor = self.create_target_network("actor", config.tau)
        self.critic = TwinCritic(self, config.tau)
        self.setup_loop(self.actor, head)

        self.streams = self.create_random_streams("smoothing", config.batch_size)
        self.action = self.engine.zeros((config.batch_size, self.task.actions.size))
        self.target = self.engine.zeros(config.batch_size)
        self.sample_actions = self.engine.create_kernel(sample_actions, self.streams)

    def update(self):
        config = self.config

        # The critics learn the lesser target value of a smoothed next action.
        for _ in range(config.policy_delay):
            batch = self.replay.sample()
            outputs = self.target_actor(batch.next_obs)
            self.sample_actions(config.smoothing_std, config.smoothing_limit, outputs, self.action)
            next_q = self.critic.compute_target_q(batch.next_obs, self.action)
            self.target[:] = batch.reward + batch.discount * next_q
            self.critic.train_step(batch.obs, batch.action, self.target)

        # Less often, the actor ascends the critics, and the target networks follow.
        self.sample_actions(0.0, 0.0, self.actor(batch.obs), self.action)
        self.actor.train_step(batch.obs, **self.critic.linearize(batch.obs, self.action))
        self.blend_targets()

    def compute_update_metrics(self):
        return {"train/target": float(self.target.mean())}
