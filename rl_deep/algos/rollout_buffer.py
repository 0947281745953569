"""The steps that an on-policy learner collects, and their minibatches."""

import math
from collections.abc import Iterator

import numpy as np

from rl_deep.algos.base import Problem
from rl_deep.engine.ops import batch_range
from rl_deep.engine.random import RandomStream, derive_seed, sample_integer
from rl_deep.engine.types import Array
from rl_deep.heads import ActionHead


def _sample_sort_keys(streams: Array, keys: Array) -> None:
    for epoch in range(len(keys)):
        for i in batch_range(streams):
            keys[epoch, i] = sample_integer(RandomStream(streams, i), 2**31)


class RolloutBuffer:
    """`transitions` is (time, environment). The other arrays have those two axes as one."""

    def __init__(
        self, problem: Problem, head: ActionHead, shape: tuple[int, int], epoch_count: int
    ) -> None:
        self._engine = engine = problem.engine
        self.row_count = row_count = math.prod(shape)
        self.transitions = problem.task.allocate_transitions(
            engine, *shape, allocate_actions=head.allocate_actions
        )
        self.obs = self.transitions.obs.reshape(row_count, -1)
        self.next_obs = self.transitions.next_obs.reshape(row_count, -1)
        self.outputs = engine.zeros((row_count, head.output_count))  # of the policy that acted
        self.sample = head.allocate_samples(engine, row_count)
        self.streams = engine.create_random_streams(derive_seed(problem.seed, "shuffle"), row_count)
        self._keys = engine.zeros((epoch_count, row_count), np.int32)
        self._sample_keys = engine.create_kernel(_sample_sort_keys, self.streams, self._keys)

    def shuffle(self) -> None:
        """Choose a new order of the rows for each epoch."""
        self._sample_keys()
        self._orders = self._keys.argsort(-1)

    def iterate_minibatches(self, size: int, **arrays: Array) -> Iterator[dict[str, Array]]:
        """Yield matching rows of `arrays`, for every epoch. An epoch's last batch may be short."""
        for order in self._orders:
            shuffled = {name: self._engine.take(array, order) for name, array in arrays.items()}
            for start in range(0, self.row_count, size):
                yield {name: array[start : start + size] for name, array in shuffled.items()}
