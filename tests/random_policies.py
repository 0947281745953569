"""Policies with random weights, for any spaces, and random inputs for them."""

import numpy as np

from rl_deep.algos.policy import NetworkPolicy, policy_from_data
from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.network import Architecture
from rl_deep.engine.random import Seed
from rl_deep.engine.state import capture_state
from rl_deep.envs.actions import Actions
from rl_deep.envs.observations import Observations
from rl_deep.heads import OrderedGaussianHead


def create_random_policy(observation_space, action_space, create_head, is_masked=False):
    """The policy has been stored and loaded."""
    actions = Actions(action_space, ordered=create_head is OrderedGaussianHead)
    observations = Observations(observation_space, mask_size=actions.mask_size if is_masked else 0)
    head = create_head(actions)
    architecture = Architecture(
        observations.category_counts,
        head.output_count,
        hidden=(16,),
        activation="tanh",
        images=observations.images,
        is_masked=is_masked,
    )
    network = CompiledEngine().create_network(architecture, Seed(0))
    policy = NetworkPolicy(observations, head, network.create_snapshot())
    return policy_from_data(capture_state(policy.to_data()))


def sample_observations(policy, count):
    space = policy.observations.space
    space.seed(0)
    return [space.sample() for _ in range(count)]


def sample_masks(policy, count):
    """Each entry of an action has at least one legal choice."""
    rng, entry_counts = np.random.default_rng(0), policy.actions.entry_counts
    blocks = [rng.random((count, size)) for size in entry_counts]
    return np.hstack([block >= block.max(1, keepdims=True).clip(0, 0.6) for block in blocks])


def get_mask_columns(policy, actions):
    """Return the column of the mask for each entry of each decoded action."""
    entries = actions.reshape(len(actions), -1) - getattr(policy.actions.space, "start", 0)
    return entries + np.cumsum([0, *policy.actions.entry_counts[:-1]])
