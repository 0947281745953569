"""What the run loop needs of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.algos.transfer import Pretrained
from rl_deep.engine.base import Engine
from rl_deep.engine.network import ModuleFactory
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.envs.base import Task
from rl_deep.errors import UserError
from rl_deep.settings import Settings


@dataclass(frozen=True)
class Problem:
    """What a learner is given besides its own settings."""

    task: Task
    engine: Engine
    gamma: float
    budget: int | None  # environment steps; None if the learner counts episodes instead
    seed: Seed  # each user of randomness derives its own from this, by name
    reference: Callable[[Array], Array] | None = None  # a frozen policy: observations → outputs


def describe_time_limit(task: Task) -> str:
    """Return why a setting that stands in for a time limit has no effect on `task`."""
    return f"on a task with its own time limit ({task.max_steps}): set env.max_steps"


class Agent(ABC):
    """A subclass is built from its `Config` and a `Problem`."""

    Config: ClassVar[type[Settings]]
    saved: ClassVar[Mapping[str, str]]  # each key of a checkpoint, and the attribute that holds it
    needs_compiled_engine: ClassVar[bool] = False
    supports_concurrency: ClassVar[bool] = False  # whether it uses `engine.run_concurrently`
    budget_setting: ClassVar[str | None] = None  # a key, under `algo.`, that can replace `steps`
    resumable_settings: ClassVar[Sequence[str]] = ()  # keys that may change in a resumed run
    pretrained_settings: ClassVar[Sequence[str]] = ()  # initial values that `init_from` replaces
    architecture_settings: ClassVar[Sequence[str]] = ()  # keys that follow the run in `init_from`

    def __init__(self, config: Any, problem: Problem) -> None:
        self.config, self.problem = config, problem
        self.task, self.engine, self.budget = problem.task, problem.engine, problem.budget
        self.steps = 0

    @classmethod
    def get_inactive_settings(cls, task: Task) -> dict[str, str]:
        """As `Settings.get_inactive_settings`, for the fields that `task` makes ineffective."""
        return {}

    @classmethod
    def get_network_factory(cls, config: Any) -> ModuleFactory | None:
        """Return the user's own network, which loading this learner's policy needs too."""
        return None

    @classmethod
    def get_reference_name(cls, config: Any) -> str | None:
        """Return the run directory or controller that `Problem.reference` is to hold."""
        return None

    @classmethod
    def validate_reference(cls, config: Any, task: Task, policy: Policy) -> NetworkPolicy:
        """Return the policy of that run, or raise `UserError` if this learner cannot use it."""
        raise NotImplementedError

    @classmethod
    def get_fine_tuning_defaults(cls, settings: Mapping[str, object]) -> dict[str, object]:
        """Return what replaces the untyped `settings` of a run that has `init_from`."""
        return {}

    def load_pretrained(self, pretrained: Pretrained) -> str:
        """Start from another run, before any learning. Return what was loaded, for the user."""
        raise UserError(f"init_from needs {type(self).__name__} to define `load_pretrained`.")

    def get_warnings(self) -> list[str]:
        """Return lines to print before training."""
        return []

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent."""
        assert self.budget is not None
        return self.steps / self.budget

    @abstractmethod
    def learn(self, until: int) -> None:
        """Train until `steps` reaches `until`. Where the caller pauses changes nothing learned."""

    @abstractmethod
    def has_diverged(self) -> bool:
        """Return whether anything learned is NaN or infinite."""

    @abstractmethod
    def get_metrics(self) -> dict[str, float]:
        """Return figures for the log, about the time since the last call."""

    @abstractmethod
    def create_policy(self) -> Policy:
        """Return the greedy policy as it is now, unaffected by further training."""

    @abstractmethod
    def close(self) -> None: ...

    def get_results(self) -> dict[str, Any]:
        """Return extra entries for result.json."""
        return {}
