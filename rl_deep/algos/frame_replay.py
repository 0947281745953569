"""A replay buffer for observations with images, which stores each frame once, as bytes if it can.

A row holds one frame, and the step taken from it. An observation is rebuilt from the rows before.
An episode's last frame has a row too, though no step leaves it: such a row cannot be sampled.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, override

import numpy as np
from numpy.typing import DTypeLike

from rl_deep.algos.base import Problem
from rl_deep.algos.replay import Batch, ReplayBuffer, Window, WriteState, compute_n_step_return
from rl_deep.engine.base import Engine
from rl_deep.engine.ops import (
    batch_range,
    copy_row,
    copy_rows,
    fill_like,
    gather_rows,
    maximum,
    minimum,
    where,
)
from rl_deep.engine.random import RandomStream, sample_integer
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Kernel
from rl_deep.engine.vision import find_vector_columns
from rl_deep.envs.base import Transitions

# At worst about half of the rows are valid. If every attempt fails, the newest step is used.
SAMPLING_ATTEMPTS = 12


class FrameStorage(NamedTuple):
    action: Array
    reward: Array
    history_length: Array  # earlier frames of the same episode, up to the stack's size less 1
    terminated: Array
    is_boundary: Array
    is_valid: Array  # the row can be sampled


class FrameRows(NamedTuple):
    """For each sample, the rows of the frames that make up its two observations."""

    obs: Array
    next_obs: Array


def _add_steps(
    storage: FrameStorage, state: WriteState, stack_size: int, new: Transitions, rows: Array
) -> None:
    """Store all of `new` but its observations. `rows` receives the row of each transition."""
    stride, capacity = len(state.write_index), len(storage.reward)
    for i in batch_range(state.write_index):
        # The index is at the frame that the last step led to. A new episode begins one row on.
        index, is_running = state.write_index[i], state.is_running[i]
        storage.is_boundary[(index + capacity - stride) % capacity] = ~is_running
        row = where(is_running, index, (index + stride) % capacity)
        following = (row + stride) % capacity
        storage.history_length[row] = where(is_running, storage.history_length[row], 0)
        storage.history_length[following] = minimum(storage.history_length[row] + 1, stack_size - 1)
        copy_row(storage.action, row, new.action, i)
        state.reward_peak[i] = maximum(state.reward_peak[i], abs(new.reward[i]))
        storage.reward[row], storage.terminated[row] = new.reward[i], new.terminated[i]
        storage.is_boundary[row] = storage.is_valid[row] = fill_like(row, True)
        for offset in range(1, stack_size + 1):  # these have lost the frames before them
            storage.is_valid[(row + offset * stride) % capacity] = fill_like(row, False)
        state.is_running[i] = ~(new.terminated[i] | new.truncated[i])
        rows[i], state.write_index[i] = row, following


def _grow_size(state: WriteState, rows: Array) -> None:
    for i in batch_range(state.size):
        for j in range(len(rows)):
            state.size[i] = maximum(state.size[i], maximum(rows[j], state.write_index[j]) + 1)


def _scatter_rows(source: Array, rows: Array, result: Array) -> None:
    for i in batch_range(rows):
        copy_row(result, rows[i], source, i)


def _sample_frames(
    storage: FrameStorage,
    state: WriteState,
    streams: Array,
    window: Window,
    scale: Array,
    batch: Batch,
    frame_rows: FrameRows,
) -> None:
    stride, capacity, stack_size = window.stride, len(storage.reward), frame_rows.obs.shape[1]
    for i in batch_range(streams):
        rng = RandomStream(streams, i)
        first = (state.write_index[sample_integer(rng, stride)] + capacity - stride) % capacity
        for _ in range(SAMPLING_ATTEMPTS):
            candidate = sample_integer(rng, state.size[0])
            first = where(storage.is_valid[candidate], candidate, first)
        total, discount, last = compute_n_step_return(
            storage.reward, storage.is_boundary, first, window
        )
        copy_row(batch.action, i, storage.action, first)
        batch.reward[i], batch.row[i] = scale[0] * total, first
        batch.discount[i] = where(storage.terminated[last], 0.0, discount)
        end = (last + stride) % capacity
        for k in range(stack_size):  # before an episode's start, its first frame repeats
            age = minimum(storage.history_length[first], stack_size - 1 - k)
            frame_rows.obs[i, k] = (first + capacity - age * stride) % capacity
            age = minimum(storage.history_length[end], stack_size - 1 - k)
            frame_rows.next_obs[i, k] = (end + capacity - age * stride) % capacity


class ObservationPart:
    """The storage of a range of observation columns: an image, or the entries between images."""

    def __init__(
        self, engine: Engine, columns: slice, stack_size: int, dtype: DTypeLike, row_count: int
    ) -> None:
        self._engine, self._columns, self._dtype = engine, columns, dtype
        self._stack_size = stack_size
        self._frame_size = frame_size = (columns.stop - columns.start) // stack_size
        byte_count = row_count * frame_size * np.dtype(dtype).itemsize
        hint = "Lower algo.buffer_size."
        engine.reserve_memory(byte_count, f"Storing {row_count:,} frames", hint)
        self.frames = engine.zeros((row_count, frame_size), dtype)

    def bind_write(self, obs: Array, rows: Array) -> list[Kernel]:
        """Return the kernels that store the newest frame of each observation in `rows`."""
        create_kernel, stop = self._engine.create_kernel, self._columns.stop
        # Torch converts the dtype in a plain copy, but not in a scatter.
        staging = self._engine.zeros((len(obs), self._frame_size), self._dtype)
        return [
            create_kernel(copy_rows, obs[:, stop - self._frame_size : stop], staging),
            create_kernel(_scatter_rows, staging, rows, self.frames),
        ]

    def bind_read(self, obs: Array, rows: Array) -> list[Kernel]:
        """Return the kernels that fill in `obs`. `rows` has a column for each stacked frame."""
        gather = partial(self._engine.create_kernel, gather_rows, self.frames)
        target = obs[:, self._columns]
        if target.shape == obs.shape:  # contiguous, which copies faster
            return [gather(rows.reshape(-1), obs.reshape(-1, self._frame_size))]
        return [
            gather(rows[:, k - self._stack_size], target[:, start : start + self._frame_size])
            for k, start in enumerate(range(0, target.shape[1], self._frame_size))
        ]


def _chain_kernels(kernels: list[Kernel]) -> Callable[[], None]:
    def call_all() -> None:
        for kernel in kernels:
            kernel()

    return call_all


class FrameReplayBuffer(ReplayBuffer):
    storage: FrameStorage

    @override
    def _allocate_storage(self, problem: Problem, row_count: int) -> None:
        observations, engine, batch = problem.task.observations, self._engine, self.batch
        self._stack_size = stack_size = observations.stack
        row_count += (2 * stack_size + 2) * self.window.stride  # invalid, around the write index
        self._parts = []
        for image in observations.images:
            dtype = np.uint8 if image in observations.byte_images else np.float32
            self._parts.append(ObservationPart(engine, image.columns, stack_size, dtype, row_count))
        for columns in find_vector_columns(observations.images, observations.size):
            self._parts.append(ObservationPart(engine, columns, 1, observations.dtype, row_count))
        for index, part in enumerate(self._parts):
            self.extra_columns[f"frame_{index}" if index else "frame"] = part.frames
        self.storage = storage = FrameStorage(
            action=self._head.allocate_samples(engine, row_count),
            reward=engine.zeros(row_count),
            history_length=engine.zeros(row_count, np.int64),
            terminated=engine.zeros(row_count, np.bool_),
            is_boundary=engine.zeros(row_count, np.bool_),
            is_valid=engine.zeros(row_count, np.bool_),
        )
        frame_rows = FrameRows(*engine.zeros((2, len(batch.obs), stack_size), np.int64))
        sampling = self._write_state, self.streams, self.window, self.reward_scale.scale
        kernels = [engine.create_kernel(_sample_frames, storage, *sampling, batch, frame_rows)]
        for part in self._parts:
            kernels += part.bind_read(batch.obs, frame_rows.obs)
            kernels += part.bind_read(batch.next_obs, frame_rows.next_obs)
        self._sample = _chain_kernels(kernels)

    @override
    def get_index_ranges(self) -> IndexRanges:
        history_length = self.used_storage["history_length"]
        return [*super().get_index_ranges(), (history_length, 0, self._stack_size - 1)]

    @override
    def bind_add(self, transitions: Transitions) -> Callable[[], None]:
        engine, state = self._engine, self._write_state
        rows = engine.zeros(self.window.stride, np.int64)
        kernels = [
            engine.create_kernel(
                _add_steps, self.storage, state, self._stack_size, transitions, rows
            ),
            engine.create_kernel(_grow_size, state, rows),
        ]
        for part in self._parts:
            kernels += part.bind_write(transitions.obs, rows)
            kernels += part.bind_write(transitions.next_obs, self.write_index)
        return _chain_kernels(kernels)
