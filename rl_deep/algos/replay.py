"""The replay buffer: the latest transitions, sampled uniformly with n-step returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rl_deep.algos.base import Problem
from rl_deep.engine.ops import batch_range, copy_row, fill_like, maximum, minimum, where
from rl_deep.engine.random import RandomStream, derive_seed, sample_integer
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Value
from rl_deep.envs.base import Transitions
from rl_deep.equations.reward_scale import RewardScale
from rl_deep.heads import ActionHead


class Batch(NamedTuple):
    """Windows of up to n steps in one episode. A target is `reward + discount · V(next_obs)`."""

    obs: Array
    action: Array  # the head's sample, a row for each window
    reward: Array  # the discounted sum over the window, times the reward scale
    next_obs: Array  # where the window ends
    discount: Array  # γ to the power of its length, or 0 if it terminated. A time limit does not
    row: Array  # of the storage, where the window begins


class Window(NamedTuple):
    stride: int  # rows from a transition to its successor: the number of environments
    n_step: int
    gamma: float


class Storage(NamedTuple):
    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    is_boundary: Array  # the row has no successor: it is an episode's last, or the newest


class WriteState(NamedTuple):
    write_index: Array  # the row that each environment writes next
    is_running: Array  # whether each environment's newest episode continues
    size: Array  # the number of rows in use
    reward_peak: Array


def compute_n_step_return(
    reward: Array, is_boundary: Array, first: int, window: Window
) -> tuple[Value, Value, int]:
    """Return the discounted sum from row `first`, the discount after it, and the last row."""
    total, discount, last = reward[first], window.gamma, first
    for _ in range(window.n_step - 1):
        following, stops = last + window.stride, is_boundary[last]
        following = where(following < len(reward), following, following - len(reward))  # % is slow
        total = where(stops, total, total + discount * reward[following])
        discount = where(stops, discount, discount * window.gamma)
        last = where(stops, last, following)
    return total, discount, last


def _add_transitions(storage: Storage, state: WriteState, new: Transitions) -> None:
    stride, capacity = len(state.write_index), len(storage.reward)
    for i in batch_range(state.write_index):
        row = state.write_index[i]
        copy_row(storage.obs, row, new.obs, i)
        copy_row(storage.action, row, new.action, i)
        copy_row(storage.next_obs, row, new.next_obs, i)
        storage.reward[row], storage.terminated[row] = new.reward[i], new.terminated[i]
        state.reward_peak[i] = maximum(state.reward_peak[i], abs(new.reward[i]))
        storage.is_boundary[(row + capacity - stride) % capacity] = ~state.is_running[i]
        storage.is_boundary[row] = fill_like(row, True)
        state.is_running[i] = ~(new.terminated[i] | new.truncated[i])
        state.write_index[i] = (row + stride) % capacity
    for i in batch_range(state.size):
        state.size[i] = minimum(state.size[i] + stride, capacity)


def _sample_batch(
    storage: Storage, size: Array, streams: Array, window: Window, scale: Array, batch: Batch
) -> None:
    for i in batch_range(streams):
        first = sample_integer(RandomStream(streams, i), size[0])
        total, discount, last = compute_n_step_return(
            storage.reward, storage.is_boundary, first, window
        )
        copy_row(batch.obs, i, storage.obs, first)
        copy_row(batch.action, i, storage.action, first)
        copy_row(batch.next_obs, i, storage.next_obs, last)
        batch.reward[i], batch.row[i] = scale[0] * total, first
        batch.discount[i] = where(storage.terminated[last], 0.0, discount)


class ReplayBuffer:
    """Rows run through time, then environments, and the newest overwrite the oldest."""

    storage: Any  # a named tuple of arrays, which a subclass may lay out differently
    _sample: Callable[[], None]

    def __init__(
        self, problem: Problem, head: ActionHead, window: Window, capacity: int, batch_size: int
    ) -> None:
        task, engine, num_envs = problem.task, problem.engine, window.stride
        self._engine, self._head, self.window = engine, head, window
        self.reward_scale = RewardScale(engine, num_envs)
        self.write_index = engine.to_array(np.arange(num_envs))
        self.is_running, self.size = engine.zeros(num_envs, np.bool_), engine.zeros(1, np.int64)
        self._write_state = WriteState(
            self.write_index, self.is_running, self.size, self.reward_scale.peaks
        )
        self.streams = engine.create_random_streams(derive_seed(problem.seed, "replay"), batch_size)
        rows = task.allocate_transitions(engine, batch_size, allocate_actions=head.allocate_samples)
        discount, row = engine.zeros(batch_size), engine.zeros(batch_size, np.int64)
        self.batch = Batch(rows.obs, rows.action, rows.reward, rows.next_obs, discount, row)
        self.extra_columns: dict[str, Array] = {}  # a learner's own, with an entry for each row
        self.saved = {
            "write_index": "write_index",
            "size": "size",
            "storage": "used_storage",
            "rng": "streams",
            "reward_scale": "reward_scale",
            # Where episodes restart on resuming, the stored ones must not seem to continue.
            **({"is_running": "is_running"} if task.can_save_state else {}),
        }
        self._allocate_storage(problem, -(-capacity // num_envs) * num_envs)

    def _allocate_storage(self, problem: Problem, row_count: int) -> None:
        engine, scale = self._engine, self.reward_scale.scale
        allocate_samples = self._head.allocate_samples
        rows = problem.task.allocate_transitions(
            engine, row_count, allocate_actions=allocate_samples
        )
        self.storage = Storage(*rows)  # `truncated` becomes `is_boundary`
        self._sample = engine.create_kernel(
            _sample_batch, self.storage, self.size, self.streams, self.window, scale, self.batch
        )

    @property
    def used_storage(self) -> dict[str, Array]:
        columns = self.storage._asdict() | self.extra_columns
        return {name: array[: int(self.size[0])] for name, array in columns.items()}

    def get_index_ranges(self) -> IndexRanges:
        capacity = len(self.storage.reward)
        actions = self._head.get_index_ranges(self.used_storage["action"])
        return [(self.write_index, 0, capacity - 1), (self.size, 0, capacity), *actions]

    def bind_add(self, transitions: Transitions) -> Callable[[], None]:
        """Return a function that stores the current contents of `transitions`."""
        return self._engine.create_kernel(
            _add_transitions, self.storage, self._write_state, transitions
        )

    def end_episodes(self) -> None:
        """Keep windows and frame stacks from spanning the newest step and the next."""
        self.is_running[:] = False

    def sample(self) -> Batch:
        """Sample with replacement. The next call overwrites the batch."""
        self._sample()
        return self.batch
