"""The on-policy loop: collect a rollout with the current policy, and update from it."""

from abc import abstractmethod
from typing import Annotated, ClassVar, NamedTuple, override

from pydantic import Field

from rl_deep.algos.base import Problem
from rl_deep.algos.critic import Critic
from rl_deep.algos.deep import DeepAgent, DeepConfig
from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.algos.rollout_buffer import RolloutBuffer
from rl_deep.algos.transfer import Pretrained, can_copy_policy, reset_outputs
from rl_deep.engine.acting import create_acting
from rl_deep.engine.base import repeat_calls
from rl_deep.engine.losses import TorchLoss
from rl_deep.engine.random import derive_seed
from rl_deep.engine.types import Array
from rl_deep.envs.base import Task, Transitions
from rl_deep.equations.schedules import LinearSchedule
from rl_deep.heads import ActionHead
from rl_deep.heads.selection import create_distribution_head
from rl_deep.settings import NonNegative, Positive


class OnPolicyConfig(DeepConfig):
    initial_std: Annotated[float, Field(ge=0.01, lt=1)]
    entropy_bonus: NonNegative
    value_lr: Positive
    joint_actions: bool | None

    def create_head(self, task: Task) -> ActionHead:
        return create_distribution_head(task, self.joint_actions, self.initial_std)


class TimeStep(NamedTuple):
    """Views of the rollout at one time, where the environments are."""

    transitions: Transitions
    outputs: Array
    sample: Array
    action: Array  # `transitions.action`, as a matrix


class OnPolicyAgent(DeepAgent):
    """A subclass sets `loss`, calls `allocate_rollout`, and defines `update`."""

    config: OnPolicyConfig
    saved: ClassVar = {**DeepAgent.saved, "critic": "critic", "shuffle_rng": "shuffle_streams"}
    loss: ClassVar[TorchLoss]

    def __init__(self, config: OnPolicyConfig, problem: Problem, has_critic: bool = True) -> None:
        super().__init__(config, problem)
        self.head = self.create_head()
        self.actor = self.create_network("actor", self.head, self.loss)
        self.critic = Critic(self, config.value_lr) if has_critic else None
        self._compute_entropy = self.head.create_term_kernel(self.engine, "entropy")

    @classmethod
    @override
    def get_inactive_settings(cls, task: Task) -> dict[str, str]:
        inactive = super().get_inactive_settings(task)
        if task.actions.count and not task.actions.ordered:
            inactive["initial_std"] = "with categorical actions"
        return inactive

    def create_head(self) -> ActionHead:
        return self.config.create_head(self.task)

    def allocate_rollout(self, length: int, epoch_count: int) -> None:
        """Make each rollout `length` steps of every environment. It may be called again."""
        assert self.budget is not None
        config, engine, shape = self.config, self.engine, (length, self.config.num_envs)
        # Three networks' activations, shuffled and float64 copies of observations, and scalars.
        entry_count = 3 * sum(self.actor.architecture.sizes) + 4 * self.task.observations.size + 80
        row_count = length * config.num_envs
        hint = "Lower algo.num_envs, algo.rollout_steps or algo.hidden."
        engine.reserve_memory(
            4 * entry_count * row_count, f"Learning from {row_count:,} steps", hint
        )
        self.rollout = rollout = RolloutBuffer(self.problem, self.head, shape, epoch_count)
        self.shuffle_streams = rollout.streams
        if self.critic:
            self.critic.attach_rollout(rollout)
        if not hasattr(self, "envs"):
            self._create_envs()

        acting = self._acting
        acting.release_mirrors()
        transitions = Transitions(*map(acting.mirror, rollout.transitions))
        outputs, sample = acting.mirror(rollout.outputs), acting.mirror(rollout.sample)
        matrices = [array.reshape(*shape, -1) for array in (outputs, sample, transitions.action)]
        self._time_steps = [
            TimeStep(Transitions(*(x[t] for x in transitions)), *(x[t] for x in matrices))
            for t in range(length)
        ]
        self._upload = acting.upload_before(lambda: None)
        self._schedule = LinearSchedule(
            engine, self.lr_multiplier, 1.0, config.lr_final_share, float(self.budget), row_count
        )
        create_graph = engine.create_graph if self.task.on_device else repeat_calls
        self.run_collect = create_graph(self.collect)
        self.run_update = engine.create_graph(self._run_update)

    def _create_envs(self) -> None:
        task, seed, count = self.task, self.problem.seed, self.config.num_envs
        obs = self.rollout.obs[:count]
        self._acting = create_acting(self.engine, self.actor, obs, task.on_device)
        engine = self._acting.engine
        self.envs = task.create_envs(engine, count, derive_seed(seed, "envs"))
        self.acting_streams = engine.create_random_streams(derive_seed(seed, "acting"), count)
        self._sample_actions = self.head.create_sampler(engine, self.acting_streams)

    def collect(self) -> None:
        network, envs = self._acting.network, self.envs
        self._acting.refresh()
        for transitions, recorded_outputs, sample, action in self._time_steps:
            self._sample_actions(network(envs.obs), sample, action, recorded_outputs)
            envs.copy_duplicate_rows(sample)
            envs.step(transitions)
        self._upload()

    @abstractmethod
    def update(self) -> None:
        """Learn from `rollout`. On CUDA this is replayed as a graph."""

    def _run_update(self) -> None:
        self._schedule.advance()
        self.update()
        # Never between acting and learning, which must see the same inputs.
        self.update_normalization(self.rollout.obs)

    @override
    def learn(self, until: int) -> None:
        self._schedule.seek(self.steps)
        while self.steps < until:
            self.run_collect()
            self.run_update()
            self.steps += self.rollout.row_count

    @override
    def get_metrics(self) -> dict[str, float]:
        entropy = self.engine.zeros(self.rollout.row_count)
        self._compute_entropy(entropy, self.rollout.outputs)
        return {
            **super().get_metrics(),
            "train/entropy": float(entropy.mean()),
            **self.head.compute_metrics(self.rollout.transitions.action),
            **(self.critic.get_metrics() if self.critic else {}),
        }

    @override
    def load_pretrained(self, pretrained: Pretrained) -> str:
        policy, critic = pretrained.policy, self.critic
        if not can_copy_policy(policy, self.actor, self.head):
            demonstrations = self.collect_demonstrations(pretrained)
            if critic and demonstrations.values is not None:
                seed = derive_seed(self.problem.seed, "critic_cloning")
                critic.fit_values(demonstrations.obs, demonstrations.values, seed)
            return self.clone_policy(self.actor, self.head, demonstrations)
        initial_weights = self.actor.get_weights()
        self.copy_policy(self.actor, pretrained)
        # A converged policy has too little noise to find what a changed task needs. With a
        # reference, more noise would only add to the KL from it.
        if self.head.noise_columns and not (pretrained.is_same_task or self.problem.reference):
            reset_outputs(self.actor, initial_weights, self.head.noise_columns)
        if not (critic and policy.critic):
            return "copied its policy"
        critic.load_snapshot(policy.critic, pretrained)
        return "copied its policy and critic"

    @override
    def create_policy(self) -> Policy:
        critic = self.critic.create_snapshot() if self.critic else None
        return NetworkPolicy(
            self.task.observations, self.head, self.actor.create_snapshot(), critic
        )
