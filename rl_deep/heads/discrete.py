"""Heads with one output for each choice: action values, and a categorical distribution.

An action of many parts is either *joint*, with an output for each combination of its entries, or
has one block of outputs for each entry. Its value or log-probability is then the blocks' sum.
"""

from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from rl_deep.engine.base import Engine
from rl_deep.engine.losses import Term
from rl_deep.engine.network import MASKED_OUTPUT
from rl_deep.engine.ops import (
    argmax,
    batch_range,
    gather,
    sample_categorical,
    sample_near_max,
    where,
)
from rl_deep.engine.random import RandomStream, sample_uniform
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Index, Kernel, Value
from rl_deep.envs.actions import Actions, ActionScaling
from rl_deep.envs.spaces import FLOAT32_INTEGERS
from rl_deep.errors import UserError
from rl_deep.heads.base import ActionHead
from rl_deep.heads.categorical import CATEGORICAL_TERMS, sum_over_entries

_ALL_LEGAL = -MASKED_OUTPUT / 2  # a distance from the maximum that only masked outputs exceed
# For `encode_greedy_actions`: a fraction of the mean absolute value, and a probability of 0.95.
_VALUE_MARGIN, _GREEDY_ODDS = 0.1, 19


def sample_epsilon_greedy(q: Array, i: Index, epsilon: Value, rng: RandomStream) -> int:
    """With probability ε any legal action, otherwise one of the best. Ties break at random."""
    tolerance = where(sample_uniform(rng) < epsilon, _ALL_LEGAL, 0.0)
    return sample_near_max(q, i, tolerance, sample_uniform(rng))


def _get_all_columns(k: int) -> slice:
    return slice(None)


def _keep_sample(sample: Value, scaling: ActionScaling[Array], k: int) -> Value:
    return sample


class DiscreteHead(ActionHead):
    noise_distribution = "uniform"
    sample_dtype = action_dtype = np.int64
    accepts_mask = True

    def __init__(self, actions: Actions, joint: bool = True) -> None:
        super().__init__(actions)
        if not actions.count:
            raise UserError(
                f"This learner needs discrete actions, but this task's are {actions.space}. Use "
                "algo=ppo or algo=reinforce, or a task with discrete actions such as env=cartpole."
            )
        self.is_joint = joint or len(actions.entry_counts) == 1
        self.counts = (actions.count,) if self.is_joint else actions.entry_counts
        self.entry_count, self.output_count = len(self.counts), sum(self.counts)
        if self.output_count > FLOAT32_INTEGERS:
            raise UserError(
                f"The action space {actions.space} needs {self.output_count:,} outputs, over the "
                f"limit of {FLOAT32_INTEGERS:,}. Use algo=ppo or algo=dqn with "
                "algo.joint_actions=false, or declare a Box of floats and round in `step`."
            )
        self.action_shape = () if self.is_joint else (self.entry_count,)
        self._bounds = bounds = np.cumsum([0, *self.counts])

        def get_entry_columns(k: int) -> slice:
            return slice(bounds[k], bounds[k + 1])

        # A joint head's kernels hold no constant, so tasks of every size share their machine code.
        self.get_columns = get_columns = _get_all_columns if self.is_joint else get_entry_columns
        self.select_greedy = lambda outputs, i, k: argmax(outputs[:, get_columns(k)], i)
        self.convert = _keep_sample

    @override
    def get_options(self) -> dict[str, Any]:
        return {"joint": self.is_joint}

    @override
    def get_index_ranges(self, samples: Array) -> IndexRanges:
        return [(samples[:, k], 0, count - 1) for k, count in enumerate(self.counts)]

    @override
    def mask_outputs(self, outputs: Tensor, mask: Tensor) -> Tensor:
        if self.counts != self.actions.entry_counts:
            mask = mask[:, torch.tensor(self.actions.locate_joint_mask())].all(2)
        return outputs.where(mask, MASKED_OUTPUT)

    def _encode_one_hot(self, actions: NDArray[Any]) -> NDArray[np.bool_]:
        """Each of `actions` is a joint index, or a row with an index for each entry."""
        entry_counts = self.actions.entry_counts
        if self.is_joint and actions.ndim == 2:
            actions = np.ravel_multi_index(tuple(actions.T), entry_counts)
        elif not self.is_joint and actions.ndim == 1:
            actions = np.column_stack(np.unravel_index(actions, entry_counts))
        entries = zip(actions.reshape(len(actions), -1).T, self.counts, strict=True)
        return np.hstack([entry[:, None] == np.arange(count) for entry, count in entries])

    def _split_blocks(self, outputs: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(outputs, self._bounds[1:-1], axis=1)


class ActionValueHead(DiscreteHead):
    """The outputs are Q(s, ·). Its term is `q`, the value of the stored `action`."""

    name = "action_values"
    is_stochastic = False
    predicts_values = True

    def __init__(self, actions: Actions, joint: bool = True) -> None:
        super().__init__(actions, joint)
        get_columns, select_greedy = self.get_columns, self.select_greedy
        entry_count = self.entry_count

        def compute_q(outputs: Array, i: Index, action: Array) -> Value:
            q = 0.0
            for k in range(entry_count):
                q += gather(outputs[:, get_columns(k)], i, action[i, k])
            return q

        def add_q_gradient(
            gradient: Array, weight: Value, outputs: Array, i: Index, action: Array
        ) -> None:
            for k in range(entry_count):
                gradient[:, get_columns(k)][i, action[i, k]] += weight

        self.terms = {"q": Term(compute_q, add_q_gradient)}
        self.select = lambda outputs, i, k, noise: select_greedy(outputs, i, k)

    def create_epsilon_greedy_sampler(
        self, engine: Engine, streams: Array, epsilon: Array
    ) -> Kernel:
        """As `create_sampler`. Each entry of an action explores independently."""
        get_columns = self.get_columns

        def sample_actions(
            streams: Array, epsilon: Array, q: Array, sample: Array, action: Array, _: None
        ) -> None:
            for i in batch_range(q):
                for k in range(sample.shape[1]):
                    rng = RandomStream(streams, i)
                    choice = sample_epsilon_greedy(q[:, get_columns(k)], i, epsilon[i], rng)
                    sample[i, k] = action[i, k] = choice

        return engine.create_kernel(sample_actions, streams, epsilon)

    @override
    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        """The other actions are lower by a margin, as in DQfD (Hester et al. 2018)."""
        values = np.zeros(len(actions)) if values is None else values / self.entry_count
        margin = _VALUE_MARGIN * float(abs(values).mean()) or 1.0
        return np.where(self._encode_one_hot(actions), values[:, None], values[:, None] - margin)

    @override
    def compute_state_values(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.sum([block.max(1) for block in self._split_blocks(outputs)], axis=0))

    @override
    def compute_probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        blocks = self._split_blocks(outputs)
        return np.hstack(
            [np.arange(q.shape[1]) == q.argmax(1)[:, None] for q in blocks], dtype=float
        )


class CategoricalHead(DiscreteHead):
    """The outputs are logits. Its terms are `log_prob`, `entropy` and `kl`."""

    name = "categorical"
    output_gain = 0.01  # the policy starts out nearly uniform in every state

    def __init__(self, actions: Actions, joint: bool = True) -> None:
        super().__init__(actions, joint)
        get_columns = self.get_columns
        self.terms = CATEGORICAL_TERMS
        if not self.is_joint:
            self.terms = sum_over_entries(get_columns, self.entry_count)
        self.select = lambda outputs, i, k, u: sample_categorical(outputs[:, get_columns(k)], i, u)

    @override
    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        other_counts = np.repeat(np.maximum(np.array(self.counts) - 1, 1), self.counts)
        return np.where(self._encode_one_hot(actions), np.log(_GREEDY_ODDS * other_counts), 0)

    @override
    def compute_probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        return np.hstack([softmax(block, 1) for block in self._split_blocks(outputs.astype(float))])
