"""The off-policy loop: step the environments, store, and update from the replay buffer."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar, override

from pydantic import Field

from rl_deep.algos.base import Problem
from rl_deep.algos.deep import DeepAgent, DeepConfig
from rl_deep.algos.frame_replay import FrameReplayBuffer
from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.algos.replay import ReplayBuffer, Window
from rl_deep.algos.transfer import Pretrained, can_copy_policy, restore_weights
from rl_deep.engine.acting import create_acting
from rl_deep.engine.base import repeat_calls
from rl_deep.engine.network import Network
from rl_deep.engine.ops import batch_range, to_float32
from rl_deep.engine.random import derive_seed
from rl_deep.engine.types import Array, Kernel
from rl_deep.envs.base import Transitions
from rl_deep.equations.schedules import LinearSchedule
from rl_deep.heads import ActionHead
from rl_deep.settings import Count, Natural

SCALING_INTERVAL = 100  # updates. The statistics of observations and rewards drift slowly
MAX_CYCLE_CALLS = 16  # of `collect` and `update`. A longer cycle gains nothing by being one graph


class OffPolicyConfig(DeepConfig):
    buffer_size: Annotated[Count, Field(le=2**31)]
    learning_starts: Natural
    train_every: Count
    gradient_steps: Count
    n_step: Annotated[Count, Field(le=1000)]

    def count_updates(self, steps: int) -> int:
        """Return how many updates follow the batch of environment steps that ended at `steps`."""
        rounds = steps // self.train_every - (steps - self.num_envs) // self.train_every
        return rounds * self.gradient_steps


def _blend_parameters(target: Array, source: Array, tau: float) -> None:
    for i in batch_range(target):
        target[i] += to_float32(tau) * (source[i] - target[i])


class OffPolicyAgent(DeepAgent):
    """A subclass creates its networks, calls `setup_loop`, and defines `update`.

    A cycle is the shortest sequence of collections and updates that repeats.
    """

    config: OffPolicyConfig
    saved: ClassVar = {
        **DeepAgent.saved,
        "update_count": "update_count",
        "replay": "replay",
        "update_metrics": "update_metrics",
    }
    target_interval = 0  # updates between copies to the target networks that have no `tau`

    def __init__(self, config: OffPolicyConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.update_count = 0
        self._copied_targets: list[tuple[Network, Network]] = []
        self._target_blends: list[Kernel] = []
        self._schedules: list[LinearSchedule] = []
        self._update_metrics: dict[str, float] = {}
        self._are_metrics_stale = False

    @override
    def get_warnings(self) -> list[str]:
        if (self.budget or math.inf) < (learning_starts := self.config.learning_starts):
            return [f"Nothing will be learned before algo.learning_starts={learning_starts}."]
        return []

    def create_target_network(self, name: str, tau: float | None = None) -> Network:
        """Return a lagging copy of the network called `name`.

        With `tau`, each `blend_targets` moves it that fraction of the way. Without, it is copied
        every `target_interval` updates.
        """
        source = self.networks[name]
        target = self.engine.create_network(source.architecture, self.problem.seed)
        target.copy_from(source)
        self.networks[f"{name}_target"] = target
        if source in self._value_networks:
            self._value_networks.append(target)
        if tau is None:
            self._copied_targets.append((target, source))
            return target
        parameters = target.flat_parameters, source.flat_parameters
        self._target_blends.append(self.engine.create_kernel(_blend_parameters, *parameters, tau))
        if source in self._normalized_networks:
            self._normalized_networks.append(target)
        return target

    def blend_targets(self) -> None:
        for blend in self._target_blends:
            blend()

    def setup_loop(self, network: Network, head: ActionHead, capacity: int | None = None) -> None:
        """Create the environments and the replay buffer. `network` acts, through `head`."""
        config, task, engine, seed = self.config, self.task, self.engine, self.problem.seed
        self.policy_network, self.head = network, head
        window = Window(config.num_envs, config.n_step, self.problem.gamma)
        self.replay = (FrameReplayBuffer if task.observations.images else ReplayBuffer)(
            self.problem, head, window, capacity or config.buffer_size, config.batch_size
        )

        # The learner stores the head's sample, and the environments receive the action.
        self.transitions = task.allocate_transitions(
            engine, config.num_envs, allocate_actions=head.allocate_samples
        )
        self.acting = acting = create_acting(engine, network, self.transitions.obs, task.on_device)
        mirrors = Transitions(*map(acting.mirror, self.transitions))
        action = head.allocate_actions(acting.engine, config.num_envs)
        self._env_transitions = mirrors._replace(action=action)
        self._acting_buffers = mirrors.action, action.reshape(config.num_envs, -1)
        self.envs = task.create_envs(acting.engine, config.num_envs, derive_seed(seed, "envs"))
        self.envs.on_interruption = self.replay.end_episodes
        acting_seed = derive_seed(seed, "acting")
        self.acting_streams = acting.engine.create_random_streams(acting_seed, config.num_envs)
        self.add_schedule(self.lr_multiplier, 1.0, config.lr_final_share)
        self._sample_actions = self.create_sampler()

        self._cycle_steps = math.lcm(config.train_every, config.num_envs)
        ends = range(config.num_envs, self._cycle_steps + 1, config.num_envs)
        self._cycle_updates = self._cycle_steps // config.train_every * config.gradient_steps
        is_short = task.on_device and len(ends) + self._cycle_updates <= MAX_CYCLE_CALLS
        self._cycle_pattern = [config.count_updates(end) for end in ends] if is_short else []

        self._store = acting.upload_before(self.create_store())
        self.run_collect = (engine.create_graph if task.on_device else repeat_calls)(self.collect)
        self.run_update = engine.create_graph(self.update)
        self._run_cycles = engine.create_graph(self._run_cycle)
        self._run_scaling = engine.create_graph(self._update_scaling)

    def create_sampler(self) -> Kernel:
        """Return the exploring kernel, as `head.create_sampler` does, on `acting.engine`."""
        return self.head.create_sampler(self.acting.engine, self.acting_streams)

    def create_store(self) -> Callable[[], None]:
        """Return the function that adds `transitions` to the replay buffer."""
        return self.replay.bind_add(self.transitions)

    def add_schedule(self, values: Array, start: float, end: float, fraction: float = 1) -> Array:
        """Move `values` linearly over `fraction` of the run. Return their mirror for acting."""
        assert self.budget is not None
        mirror, duration = self.acting.mirror(values), float(fraction * self.budget)
        self._schedules.append(
            LinearSchedule(self.acting.engine, mirror, start, end, duration, self.config.num_envs)
        )
        return mirror

    @abstractmethod
    def update(self) -> None:
        """Learn from `replay.sample()`. On CUDA this is replayed as a graph."""

    def compute_update_metrics(self) -> dict[str, float]:
        """Return figures for the log, about the last update."""
        return {}

    def collect(self) -> None:
        """Take one step in every environment, and store it."""
        self.acting.refresh()
        outputs = self.acting.network(self.envs.obs)
        for schedule in self._schedules:
            schedule.advance()
        sample, action = self._acting_buffers
        self._sample_actions(outputs, sample, action, None)
        self.envs.copy_duplicate_rows(sample)
        self.envs.step(self._env_transitions)
        self._store()

    def _update_scaling(self) -> None:
        reward_scale = self.replay.reward_scale
        inverse_scale = 1 / reward_scale.scale
        reward_scale.update()
        # What was learned before a larger reward appeared keeps its value in the task's units.
        factor = (reward_scale.scale * inverse_scale).clip(None, 1)
        for network in self._value_networks:
            network.scale_outputs(factor)
        if self._normalized_networks:
            self.update_normalization(self.replay.sample().obs)

    def _run_cycle(self) -> None:
        for update_count in self._cycle_pattern:
            self.collect()
            for _ in range(update_count):
                self.update()

    @override
    def learn(self, until: int) -> None:
        config = self.config
        for schedule in self._schedules:
            schedule.seek(self.steps)
        while self.steps < until:
            if cycle_count := self._count_plain_cycles(until):
                self._run_cycles(cycle_count)
                self.steps += cycle_count * self._cycle_steps
                self.update_count += cycle_count * self._cycle_updates
                self._are_metrics_stale = True
                continue
            next_round = (self.steps // config.train_every + 1) * config.train_every
            stop = min(max(next_round, config.learning_starts), until)
            collect_count = -((self.steps - stop) // config.num_envs)
            self.run_collect(collect_count)
            self.steps += collect_count * config.num_envs
            if self.steps >= config.learning_starts:
                self._run_updates(config.count_updates(self.steps))

    def _count_plain_updates(self, update_count: int) -> int:
        """Return how many updates can follow `update_count` before a scaling or a copy is due."""
        copy_interval = self.target_interval or SCALING_INTERVAL
        return min(-update_count % SCALING_INTERVAL, -update_count % copy_interval)

    def _count_plain_cycles(self, until: int) -> int:
        is_learning = self.steps >= self.config.learning_starts
        if not (self._cycle_pattern and is_learning) or self.steps % self._cycle_steps:
            return 0
        by_updates = self._count_plain_updates(self.update_count) // self._cycle_updates
        return min((until - self.steps) // self._cycle_steps, by_updates)

    def _run_updates(self, count: int) -> None:
        end = self.update_count + count
        while self.update_count < end:
            if self.update_count % SCALING_INTERVAL == 0:
                self._run_scaling()
            if self.target_interval and self.update_count % self.target_interval == 0:
                for target, source in self._copied_targets:
                    target.copy_from(source)
            plain_count = self._count_plain_updates(self.update_count + 1)
            self.run_update(repeats := min(end - self.update_count, 1 + plain_count))
            self.update_count += repeats
            self._are_metrics_stale = True

    @property
    def update_metrics(self) -> dict[str, float]:
        """A checkpoint holds these, since it does not hold the batch that they describe."""
        if self._are_metrics_stale:
            self._update_metrics, self._are_metrics_stale = self.compute_update_metrics(), False
        return self._update_metrics

    @override
    def get_metrics(self) -> dict[str, float]:
        return super().get_metrics() | self.update_metrics

    @override
    def load_pretrained(self, pretrained: Pretrained) -> str:
        policy, reward_scale = pretrained.policy, self.replay.reward_scale
        if can_copy_policy(policy, self.policy_network, self.head):
            self.copy_policy(self.policy_network, pretrained)
            if has_checkpoint := "replay" in pretrained.state:
                self.load_value_state(pretrained)
            if self.head.predicts_values:
                reward_scale.scale[:] = 1 / policy.value_scale
            description = "copied its networks" if has_checkpoint else "copied its policy"
        else:
            demonstrations = self.collect_demonstrations(pretrained)
            reward_scale.peaks[:] = demonstrations.reward_peak
            reward_scale.update()
            if (values := demonstrations.values) is not None:
                values *= float(reward_scale.scale[0])
            description = self.clone_policy(self.policy_network, self.head, demonstrations)
        for name, network in self.networks.items():
            if target := self.networks.get(f"{name}_target"):
                target.copy_from(network)
        return description

    def load_value_state(self, pretrained: Pretrained) -> None:
        """Load the critics and the reward scale of a run whose policy was copied."""
        stored, reward_scale = pretrained.state["replay"]["reward_scale"], self.replay.reward_scale
        reward_scale.peaks[:] = float(stored["peaks"].max())
        reward_scale.scale[:] = float(stored["scale"][0])
        for name, state in pretrained.state["networks"].items():
            if (network := self.networks.get(name)) and network is not self.policy_network:
                restore_weights(network, state)

    @override
    def create_policy(self) -> Policy:
        reward_scale = float(self.replay.reward_scale.scale[0])
        return NetworkPolicy(
            self.task.observations,
            self.head,
            self.policy_network.create_snapshot(),
            value_scale=1 / reward_scale if self.head.predicts_values else 1.0,
        )
