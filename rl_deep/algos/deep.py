"""The base of learners with networks: network creation, input normalization and learning rate."""

from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np
from pydantic import ImportString

from rl_deep.algos.base import Agent, Problem
from rl_deep.algos.policy import NetworkPolicy
from rl_deep.algos.transfer import Demonstrations, Pretrained, collect_demonstrations, fit_outputs
from rl_deep.engine.adam import Adam
from rl_deep.engine.base import are_finite
from rl_deep.engine.losses import TorchLoss
from rl_deep.engine.network import Activation, Architecture, ModuleFactory, Network
from rl_deep.engine.random import derive_seed
from rl_deep.engine.types import Array, Value
from rl_deep.envs.base import Envs, Task
from rl_deep.equations.normalization import RunningMeanStd
from rl_deep.errors import UserError
from rl_deep.heads import ActionHead, Head
from rl_deep.settings import Count, NonNegative, Positive, Settings

FROZEN_COUNT = 1e30  # running statistics with this count no longer change


def compute_value_loss(value: Value, target: Value) -> Value:
    """The loss of every critic."""
    error = value - target
    return error * error / 2


class DeepConfig(Settings):
    hidden: tuple[Count, ...]
    activation: Activation
    network: ImportString[ModuleFactory] | None
    scale_observations: bool
    lr: Positive
    lr_final_share: NonNegative
    max_grad_norm: Positive | None
    num_envs: Count
    batch_size: Count

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        if self.network is not None:
            return dict.fromkeys(("hidden", "activation"), "with algo.network")
        return {} if self.hidden else {"activation": "with algo.hidden=[]"}


class DeepAgent(Agent):
    """Each network from `create_network` is checkpointed, normalized and on the lr schedule."""

    config: DeepConfig
    saved: ClassVar = {
        "steps": "steps",
        "networks": "networks",
        "observation_statistics": "observation_statistics",
        "envs": "envs",
        "acting_rng": "acting_streams",
    }
    architecture_settings: ClassVar[Sequence[str]] = ("hidden", "activation", "joint_actions")
    envs: Envs
    acting_streams: Array

    def __init__(self, config: DeepConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.networks: dict[str, Network] = {}
        self._normalized_networks: list[Network] = []
        self._value_networks: list[Network] = []  # those whose outputs are in units of reward
        self.lr_multiplier = self.engine.to_array(np.ones(1))
        observations = self.task.observations
        columns = np.flatnonzero(~observations.is_pixel)
        self.observation_statistics = RunningMeanStd(self.engine, len(columns))
        self._normalized_columns = (  # a slice needs no copy
            self.engine.to_array(columns) if observations.images else slice(len(columns))
        )

    @classmethod
    @override
    def get_inactive_settings(cls, task: Task) -> dict[str, str]:
        inactive = {}
        if not task.observations.is_continuous.any():
            inactive["scale_observations"] = "on images or categorical observations"
        if len(task.actions.entry_counts) < 2:
            inactive["joint_actions"] = "unless an action has several discrete entries"
        return inactive

    @classmethod
    @override
    def get_network_factory(cls, config: DeepConfig) -> ModuleFactory | None:
        return config.network

    def create_network(
        self,
        name: str,
        head: Head,
        loss: TorchLoss,
        *,
        lr: float | None = None,
        extra_input_count: int = 0,
    ) -> Network:
        """Return a network whose `train_step` minimizes `loss`. Its weights derive from `name`.

        It takes an observation, followed by `extra_input_count` numbers that are not normalized.
        """
        if not isinstance(loss, TorchLoss):
            raise UserError(f"The loss of '{name}' must be wrapped in SampleLoss or TorchLoss.")
        config, observations = self.config, self.task.observations
        architecture = Architecture(
            category_counts=observations.category_counts + (0,) * extra_input_count,
            output_count=head.output_count,
            hidden=config.hidden,
            activation=config.activation,
            module=config.network,
            images=observations.images,
            output_gain=head.output_gain,
            output_bias=head.output_bias,
            is_masked=head.accepts_mask and observations.mask_size > 0,
        )
        network = self.engine.create_network(architecture, derive_seed(self.problem.seed, name))
        optimizer = self.create_optimizer(network.flat_parameters, lr, config.max_grad_norm)
        network.configure_training(loss.bind(self.engine, head.terms), optimizer)
        self.networks[name] = network
        if head.predicts_values:
            self._value_networks.append(network)
        is_normalized = config.scale_observations or self.task.normalizes_observations
        if is_normalized and len(self.observation_statistics.mean):
            self._normalized_networks.append(network)
        return network

    def create_optimizer(
        self, parameters: Array, lr: float | None = None, max_grad_norm: float | None = None
    ) -> Adam:
        return Adam(
            self.engine, parameters, lr or self.config.lr, max_grad_norm, self.lr_multiplier
        )

    def create_random_streams(self, name: str, count: int) -> Array:
        """Return `count` streams that depend on the run's seed and `name` alone."""
        return self.engine.create_random_streams(derive_seed(self.problem.seed, name), count)

    def update_normalization(self, obs: Array) -> None:
        """Add `obs` to the running statistics, and make the networks normalize by them."""
        if not self._normalized_networks:
            return
        statistics, count = self.observation_statistics, len(self.observation_statistics.mean)
        statistics.update(obs[:, self._normalized_columns])
        inverse_std = statistics.get_inverse_std()
        for network in self._normalized_networks:
            network.shift[:count], network.scale[:count] = statistics.mean, inverse_std

    def copy_policy(self, network: Network, pretrained: Pretrained) -> None:
        """Copy the weights, and continue the observation statistics from their input scaling."""
        assert isinstance(pretrained.policy, NetworkPolicy)
        network.load_weights(pretrained.policy.network.get_weights())
        stored = pretrained.state.get("observation_statistics", {})
        # Statistics that restarted would rescale the inputs at the first update.
        row_count = float(stored.get("count", 0)) or FROZEN_COUNT
        columns = slice(len(self.observation_statistics.mean))
        mean, std = network.shift[columns], 1 / network.scale[columns]
        self.observation_statistics.load_moments(mean, std, row_count)

    def collect_demonstrations(self, pretrained: Pretrained) -> Demonstrations:
        """Run the pretrained policy, and normalize by the observations that it meets."""
        seed = derive_seed(self.problem.seed, "demonstrations")
        demonstrations = collect_demonstrations(pretrained.policy, self.task, seed)
        self.update_normalization(self.engine.to_array(demonstrations.obs))
        return demonstrations

    def clone_policy(
        self, network: Network, head: ActionHead, demonstrations: Demonstrations
    ) -> str:
        """Fit `network` to the demonstrated actions. Return a description of that."""
        target = head.encode_greedy_actions(demonstrations.actions, demonstrations.values)
        fit_outputs(network, demonstrations.obs, target, derive_seed(self.problem.seed, "cloning"))
        return (
            f"its network differs from this run's, which imitated it on {len(target):,} "
            "additional steps"
        )

    @override
    def has_diverged(self) -> bool:
        return not are_finite(*(network.flat_parameters for network in self.networks.values()))

    @override
    def get_metrics(self) -> dict[str, float]:
        lr = self.config.lr * float(self.lr_multiplier[0])
        return {**self.envs.episodes.pop_metrics(), "train/lr": lr}

    @override
    def close(self) -> None:
        self.envs.close()
