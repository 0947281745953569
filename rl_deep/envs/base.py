"""What every task offers: a batch of environments for networks, and a single one for tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.base import Engine, to_numpy
from rl_deep.engine.ops import where
from rl_deep.engine.random import Seed
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.actions import Actions
from rl_deep.envs.episode_info import InfoMeans, Summary
from rl_deep.envs.observations import Observations
from rl_deep.envs.shaping import Shaping
from rl_deep.errors import NotFinite, UserError
from rl_deep.planning import MDP
from rl_deep.settings import Settings

type ActionAllocator = Callable[..., Array]  # (engine, *shape)
type Actor = Callable[[NDArray[Any]], NDArray[Any]]  # from encoded observations to actions


class Transitions(NamedTuple):
    """Transitions, one in each row."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array  # the true successor, even if the environment has been reset since
    terminated: Array  # `next_obs` is terminal, and has value 0
    truncated: Array  # the episode ended without termination, as at a time limit


# Columns of `totals`: the running episode, then those finished since the last `pop_metrics`.
RETURN, LENGTH, FINISHED, SUMMED_RETURN, SUMMED_LENGTH = range(5)


class EpisodeStatistics:
    """Returns and lengths, accumulated on the device so that stepping never waits for the host."""

    saved: ClassVar = {"totals": "totals"}

    def __init__(self, engine: Engine, count: int) -> None:
        self.totals = engine.zeros((count, 5), np.float64)
        self.last_infos: dict[int, Summary] = {}  # of each environment's last finished episode
        self._info_means = InfoMeans()

    def record_info(self, index: int, summary: Summary) -> None:
        self.last_infos[index] = summary
        self._info_means.add(summary)

    def pop_info_metrics(self) -> dict[str, float]:
        means, self._info_means = self._info_means.compute_means(), InfoMeans()
        return {f"train/{name}": value for name, value in means.items()}

    def discard_running(self) -> None:
        self.totals[:, :FINISHED] = 0

    def pop_metrics(self) -> dict[str, float]:
        """Return the means over the episodes finished since the last call, if any."""
        finished, returns, lengths = to_numpy(self.totals)[:, FINISHED:].sum(0).tolist()
        self.totals[:, FINISHED:] = 0
        if not finished:
            return {}
        metrics = {"train/return": returns / finished, "train/length": lengths / finished}
        return metrics | self.pop_info_metrics()


def record_step(totals: Array, i: Index, reward: Value, is_done: bool) -> None:
    episode_return, length = totals[i, RETURN] + reward, totals[i, LENGTH] + 1
    totals[i, FINISHED] += is_done
    totals[i, SUMMED_RETURN] += where(is_done, episode_return, 0.0)
    totals[i, SUMMED_LENGTH] += where(is_done, length, 0.0)
    totals[i, RETURN] = where(is_done, 0.0, episode_return)
    totals[i, LENGTH] = where(is_done, 0.0, length)


def is_last_step(totals: Array, i: Index, max_steps: int) -> bool:
    """Return whether the step that `record_step` records next reaches the time limit."""
    is_last: bool = totals[i, LENGTH] + 1 >= max_steps
    return is_last


class Envs(ABC):
    """Instances of a task, stepped together. One whose episode ends is reset in the same step."""

    saved: Mapping[str, str] = {}
    may_duplicate_rows = False

    def __init__(self, obs: Array, episodes: EpisodeStatistics) -> None:
        self.obs, self.episodes = obs, episodes  # `obs` is what the next actions respond to
        # Each row whose environment cannot step next, and the row that it repeats in the meantime.
        # A repeated step is an episode of its own, which `episodes` does not count.
        self.duplicate_rows: dict[int, int] = {}
        # Called when an evaluation had to use these instances, and so ended their episodes.
        self.on_interruption: Callable[[], None] = lambda: None

    @property
    def unwrapped(self) -> "Envs":
        return self

    @abstractmethod
    def reset(self) -> None:
        """Discard the running episodes, and begin new ones."""

    @abstractmethod
    def step(self, transitions: Transitions) -> None:
        """Apply `transitions.action`, and fill in the other fields."""

    def copy_duplicate_rows(self, array: Array) -> None:
        """Make `array` agree with `duplicate_rows`. A learner passes its samples before `step`."""
        for row, source_row in self.duplicate_rows.items():
            array[row] = array[source_row]

    def seed_each_episode(self) -> None:  # noqa: B027  (built-in streams do not depend on actions)
        """Make each later episode's seed independent of the actions taken before it."""

    def close(self) -> None:  # noqa: B027  (most have nothing to release)
        pass


class EnvsWrapper(Envs):
    """A transform of the steps of `envs`."""

    def __init__(self, envs: Envs) -> None:
        super().__init__(envs.obs, envs.episodes)
        self.envs, self.saved = envs, {"envs": "envs"} if envs.saved else {}
        self.duplicate_rows = envs.duplicate_rows
        envs.on_interruption = self._handle_interruption

    @abstractmethod
    def _begin_episodes(self) -> None:
        """Start from `envs.obs`, after all of `envs` have been reset."""

    def _handle_interruption(self) -> None:
        self._begin_episodes()
        self.on_interruption()

    @property
    @override
    def unwrapped(self) -> Envs:
        return self.envs.unwrapped

    @override
    def reset(self) -> None:
        self.envs.reset()
        self._begin_episodes()

    @override
    def seed_each_episode(self) -> None:
        self.envs.seed_each_episode()

    @override
    def close(self) -> None:
        self.envs.close()


class ScalarEnv(NamedTuple):
    """One environment as two functions, so that a whole learning loop can be compiled with it.

    Both leave the new observation in `obs`, a matrix of one row.
    """

    reset: Callable[..., None]  # (env_state, obs)
    step: Callable[..., tuple[float, bool, bool]]  # (env_state, obs, action) → reward, both flags
    env_state: Any
    is_compilable: bool
    arrays: dict[str, Any]  # the part of `env_state` that a checkpoint holds
    close: Callable[[], None] = lambda: None
    needs_reset: Callable[[], bool] = lambda: False  # true after an evaluation used the instance
    pop_metrics: Callable[[], dict[str, float]] = dict  # about `info`, since the last call


class Task(ABC):
    """A subclass is built from its `Config`, which its file in `conf/env/` fills in."""

    Config: ClassVar[type[Settings]]
    presentation: ClassVar[str | None] = None  # "module:Name" of a subclass of `Presentation`
    observations: Observations
    actions: Actions
    max_steps: int | None  # the time limit of an episode
    on_device = True  # any engine can step it, within a CUDA graph too
    can_save_state: ClassVar[bool] = True  # a checkpoint holds its running episodes
    normalizes_observations = False  # it leaves that to the learner's networks, which must do it
    batch_size: int | None = None  # the number of environments, if they come as one batch
    reference_hint: ClassVar[str] = ""  # names the controllers that `create_reference` knows
    reference_settings: ClassVar[Sequence[str]] = ()  # keys, under `env.`, that only those use
    resumable_settings: ClassVar[Sequence[str]] = ()  # keys that may change in a resumed run
    inputs: str | None = None  # a checksum of what it read from files that a run does not keep
    input_settings: Sequence[str] = ()  # the keys, under `env.`, that locate or parse those files
    default_gamma = 0.99  # the discount factor where the config has `gamma: null`
    notes: Sequence[str] = ()  # how its inputs were interpreted, for train and evaluate to print
    allows_sampling: ClassVar[bool] = True  # whether a delivered policy may sample its actions
    is_scored_by_value: ClassVar[bool] = False  # the objective is the discounted, unlimited return
    can_render = False  # whether `render_frames` yields images
    frame_duration_ms = 50.0
    grid_shape: tuple[int, ...] | None = None  # if observations lie on a regular grid

    @property
    @abstractmethod
    def evaluation_env_count(self) -> int:
        """The number of environments that an evaluation steps as one batch."""

    @abstractmethod
    def create_envs(self, engine: Engine, count: int, seed: Seed) -> Envs: ...

    @abstractmethod
    def create_scalar_env(self, seed: Seed) -> ScalarEnv: ...

    def with_time_limit(self, max_steps: int) -> "Task":
        """Return this task, truncated at `max_steps` if it has no time limit of its own."""
        return self

    def with_frame_stack(self, size: int) -> "Task":
        """Return this task, observed through its latest `size` observations."""
        if size > 1:
            raise UserError(f"env.frame_stack={size} needs a subclass of TransformableTask.")
        return self

    def with_shaping(self, shaping: Shaping, gamma: float) -> "Task":
        """Return this task, with the shaping term added to its rewards."""
        raise UserError(f"shaping.kind={shaping.kind} needs a subclass of TransformableTask.")

    def matches_inputs(self, recorded: str | None) -> bool:
        """Return whether the input files are those whose checksum a run recorded."""
        return recorded == self.inputs

    def adopt_spaces(self, observations: Observations, actions: Actions) -> None:  # noqa: B027
        """Encode observations and scale actions as a stored policy does, if its spaces fit.

        A built-in task has only one encoding.
        """

    def create_mdp(self, gamma: float) -> MDP:
        """Return the task as a finite MDP, or raise NoModel."""
        raise NotFinite("its states are continuous")

    def get_state_observations(self) -> NDArray[Any]:
        """Return the encoded observation of each state of `create_mdp`."""
        raise NotFinite("its states are continuous")

    def create_reference(self, name: str, engine: Engine) -> Callable[[Array], Array] | None:
        """Return the task's controller `name`, with outputs like a policy network's."""
        return None

    def get_index_ranges(self, state: Array) -> IndexRanges:
        """Return the parts of a saved state that kernels use as indices, each with its bounds."""
        return []

    def get_map(self) -> tuple[NDArray[np.str_], str] | None:
        """Return the cells of the states' map (see `gridmap`), if any, and each action's arrow."""
        return None

    def get_evaluation_task(self) -> "Task":
        """Return the task on which the final score is measured."""
        return self

    def compute_task_scores(self, act: Actor, episodes: int, seed: list[int]) -> dict[str, Any]:
        """Return the task's own entries for result.json, about the policy `act`."""
        return {}

    def render_frames(self, act: Actor, seed: int) -> Iterator[NDArray[np.uint8]]:
        """Yield one episode as RGB images, or nothing if the task cannot render."""
        yield from ()

    def get_results(self, termination_counts: NDArray[np.int64]) -> dict[str, Any]:
        """Return entries for result.json, given the terminations in each state during training."""
        return {}

    def close(self) -> None:  # noqa: B027  (most have nothing to release)
        """Close any environments that are still open, as after a learner's constructor raised."""

    def describe_space_mismatch(self, observations: Observations, actions: Actions) -> str | None:
        """Return how a policy with these spaces differs from what this task needs, if it does."""
        for verb, actual, expected in (
            ("observes", observations.space, self.observations.space),
            ("acts in", actions.space, self.actions.space),
            (
                "observes",
                observations.names or self.observations.names,
                self.observations.names or observations.names,
            ),
        ):
            if actual != expected:
                return f"{verb} {actual}, but this task {verb} {expected}"
        if observations.mask_size != self.observations.mask_size:
            trained, given = ("with", "no") if observations.mask_size else ("without", "an")
            return f"was trained {trained} an action mask, but this task has {given} action mask"
        return None

    def allocate_transitions(
        self, engine: Engine, *shape: int, allocate_actions: ActionAllocator | None = None
    ) -> Transitions:
        """Return zeros with the leading axes `shape`. A default action is an index or a vector."""
        observations, row_count = self.observations, math.prod(shape)
        row_bytes = 2 * observations.dtype().itemsize * observations.size + 14
        hint = "Lower algo.buffer_size, algo.num_envs or algo.rollout_steps."
        engine.reserve_memory(row_count * row_bytes, f"Storing {row_count:,} steps", hint)
        if allocate_actions is not None:
            action = allocate_actions(engine, *shape)
        elif self.actions.count:
            action = engine.zeros(shape, np.int64)
        else:
            action = engine.zeros((*shape, self.actions.size))
        return Transitions(
            obs=engine.zeros((*shape, observations.size), observations.dtype),
            action=action,
            reward=engine.zeros(shape),
            next_obs=engine.zeros((*shape, observations.size), observations.dtype),
            terminated=engine.zeros(shape, np.bool_),
            truncated=engine.zeros(shape, np.bool_),
        )
