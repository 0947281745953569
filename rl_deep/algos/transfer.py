"""Starting from another run's policy: by copying its weights, or else by behavior cloning."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.engine.adam import Adam
from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.losses import TorchLoss
from rl_deep.engine.network import MASKED_OUTPUT, Network, Weights
from rl_deep.engine.random import Seed, derive_seed
from rl_deep.engine.state import capture_state, restore_state
from rl_deep.envs.base import Task
from rl_deep.envs.rollout import generate_rollout
from rl_deep.heads import ActionHead

DEMONSTRATION_STEPS, MAX_DEMONSTRATION_ENVS, MAX_EPISODE_STEPS = 10_000, 10, 1000
RANDOM_ACTION_RATE = 0.2  # so that the observations include those after a mistake
FIT_STEPS, FIT_BATCH_SIZE, FIT_LR = 3000, 128, 0.003
FINE_TUNING_EPSILON = 0.3  # near 0, replay holds too few mistakes for their values to persist


class Pretrained(NamedTuple):
    """The run that `init_from` names."""

    policy: Policy  # the delivered one
    state: Mapping[str, Any]  # its learner's, by `saved` key. Empty if it has no checkpoint
    is_same_task: bool  # whether its `env` settings and input files are this run's


class Demonstrations(NamedTuple):
    """A policy's greedy action, and its value estimate if it has one, for each observation."""

    obs: NDArray[Any]
    actions: NDArray[Any]
    values: NDArray[Any] | None
    reward_peak: float


def can_copy_policy(policy: Policy, network: Network, head: ActionHead) -> TypeGuard[NetworkPolicy]:
    """Return whether the heads and architectures are equal, apart from the initial weights."""
    if not isinstance(policy, NetworkPolicy) or policy.head.to_data() != head.to_data():
        return False
    first, second = (
        replace(architecture, output_gain=1.0, output_bias=())
        for architecture in (policy.network.architecture, network.architecture)
    )
    return first == second


def restore_weights(network: Network, state: Mapping[str, Any]) -> None:
    """Load a network from its state in a checkpoint. Its optimizer stays as it is."""
    restore_state(network, {**state, "optimizer": capture_state(network.optimizer)})


def limit_epsilon(settings: Mapping[str, Any]) -> dict[str, object]:
    """Return the fine-tuning defaults of an ε-greedy learner."""
    start, end = settings.get("epsilon_start"), settings.get("epsilon_end")
    if not (isinstance(start, int | float) and isinstance(end, int | float)):
        return {}  # validation reports them
    return {"epsilon_start": min(start, max(end, FINE_TUNING_EPSILON))}


def reset_outputs(network: Network, initial_weights: Weights, columns: slice) -> None:
    """Give the outputs in `columns` the last layer that they had in `initial_weights`."""
    weights = network.get_weights()
    for name in network.architecture.output_weight_names:
        weights[name][columns] = initial_weights[name][columns]
    network.load_weights(weights)


def collect_demonstrations(policy: Policy, task: Task, seed: Seed) -> Demonstrations:
    rng = np.random.default_rng(derive_seed(seed, "exploration"))

    def act(obs: NDArray[Any]) -> NDArray[Any]:
        outputs = policy.compute_outputs(obs)
        is_random = (rng.random((len(obs), 1)) < RANDOM_ACTION_RATE) & (outputs != MASKED_OUTPUT)
        outputs[is_random] = rng.standard_normal(np.count_nonzero(is_random))
        return policy.head.select_actions(outputs)

    env_count = task.batch_size or min(task.evaluation_env_count, MAX_DEMONSTRATION_ENVS)
    task, batches, reward_peak = task.with_time_limit(MAX_EPISODE_STEPS), [], 0.0
    with closing(generate_rollout(task, act, env_count, derive_seed(seed, "envs"))) as rollout:
        for transitions, _ in islice(rollout, math.ceil(DEMONSTRATION_STEPS / env_count)):
            batches.append(np.array(transitions.obs))
            reward_peak = max(reward_peak, float(abs(transitions.reward).max()))
    obs = np.concatenate(batches)
    actions = policy.head.select_actions(policy.compute_outputs(obs))
    return Demonstrations(obs, actions, policy.compute_values(obs), reward_peak)


def _compute_squared_error(outputs: Tensor, target: Tensor) -> Tensor:
    return (outputs - target).square().mean()


def fit_outputs(network: Network, obs: NDArray[Any], target: NDArray[Any], seed: Seed) -> None:
    """Train `network` to output `target` for `obs`, by least squares on the CPU."""
    engine, rng = CompiledEngine(), np.random.default_rng(seed)
    student, lr_multiplier = engine.load_snapshot(network.create_snapshot()), np.ones(1)
    optimizer = Adam(engine, student.flat_parameters, FIT_LR, None, lr_multiplier)
    student.configure_training(TorchLoss(_compute_squared_error).bind(engine, {}), optimizer)
    is_masked = np.asarray(student.predict(obs)) == MASKED_OUTPUT
    target = np.where(is_masked, MASKED_OUTPUT, target).astype(np.float32)
    for step in range(FIT_STEPS):
        lr_multiplier[0] = 1 - step / FIT_STEPS
        rows = rng.integers(len(obs), size=FIT_BATCH_SIZE)
        student.train_step(obs[rows], target=target[rows])
    network.load_weights(student.get_weights())
