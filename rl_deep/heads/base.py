"""What every head provides, and the sampling, selection and export that follow from it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal, override

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from rl_deep.engine.base import Engine
from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.losses import SCALAR_OUTPUT, Terms
from rl_deep.engine.ops import ALL_ROWS, batch_range, copy_row
from rl_deep.engine.random import RandomStream, sample_normal, sample_uniform
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Index, Kernel, Value
from rl_deep.envs.actions import Actions, ActionScaling
from rl_deep.errors import UserError


class Head:
    output_count: int
    terms: Terms  # what a loss can name and differentiate
    output_gain = 1.0  # multiplies the last layer's initial weights
    output_bias: tuple[float, ...] = ()  # if given, that layer's initial bias
    predicts_values = False  # whether the outputs are in units of reward
    accepts_mask = False  # whether each output has an entry in an action mask

    def create_term_kernel(self, engine: Engine, name: str) -> Kernel:
        """Return the kernel `(result, outputs, *data)`, which writes the term's value by row."""
        compute = self.terms[name].compute

        def evaluate_term(result: Array, outputs: Array, data: tuple[Array, ...]) -> None:
            for i in batch_range(outputs):
                result[i] = compute(outputs, i, *data)

        kernel = engine.create_kernel(evaluate_term)
        return lambda result, outputs, *data: kernel(result, outputs, data)


class ScalarHead(Head):
    """A critic's one output. Its term is `value`."""

    output_count = 1
    predicts_values = True

    def __init__(self) -> None:
        self.terms = {"value": SCALAR_OUTPUT}


class ActionHead(Head):
    """A head whose outputs choose an action, one entry at a time.

    A *sample* is the head's own choice, a row of `entry_count` numbers that the learner stores.
    An *action* is what the environment's `step` receives. A subclass sets three kernel functions.
    """

    name: ClassVar[str]  # under which a policy stores it
    by_name: ClassVar[dict[str, type["ActionHead"]]] = {}
    is_stochastic: ClassVar[bool] = True  # whether a delivered policy can sample its actions
    noise_distribution: ClassVar[Literal["uniform", "normal"]] = "normal"
    sample_dtype: ClassVar[DTypeLike] = np.float32
    action_dtype: ClassVar[DTypeLike] = np.float32

    entry_count: int
    action_shape: tuple[int, ...]
    noise_columns = slice(
        0
    )  # the outputs that set the exploration noise, and not the greedy action
    select: Callable[[Array, Index, int, Value], Value]  # (outputs, i, k, noise) → sample entry k
    select_greedy: Callable[[Array, Index, int], Value]
    convert: Callable[
        [Value, ActionScaling[Array], int], Value
    ]  # (sample entry, scaling, k) → action

    def __init__(self, actions: Actions) -> None:
        self.actions = actions

    @override
    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            ActionHead.by_name[cls.name] = cls

    def get_options(self) -> dict[str, Any]:
        """Return the constructor's keywords that a stored policy needs."""
        return {}

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, "options": self.get_options()}

    @staticmethod
    def from_data(data: dict[str, Any], actions: Actions) -> "ActionHead":
        if data["name"] not in ActionHead.by_name:
            raise UserError(
                f"This policy has the head '{data['name']}', and loading imports no code. "
                "Import the module that defines it first."
            )
        return ActionHead.by_name[data["name"]](actions, **data["options"])

    @override
    def __reduce__(self) -> tuple[Any, ...]:  # closures cannot be pickled
        return ActionHead.from_data, (self.to_data(), self.actions)

    def allocate_samples(self, engine: Engine, *shape: int) -> Array:
        return engine.zeros((*shape, self.entry_count), self.sample_dtype)

    def allocate_actions(self, engine: Engine, *shape: int) -> Array:
        return engine.zeros((*shape, *self.action_shape), self.action_dtype)

    def get_index_ranges(self, samples: Array) -> IndexRanges:
        """Return the parts of stored `samples` that kernels use as indices, with their bounds."""
        return []

    def compute_metrics(self, actions: Array) -> dict[str, float]:
        """Return figures for the log, about a batch of actions."""
        return {}

    def create_sampler(self, engine: Engine, streams: Array, noise: Array | None = None) -> Kernel:
        """Return the kernel `(outputs, sample, action, recorded_outputs)`. The last may be None.

        It records its random numbers in `noise`, for a reparameterized gradient.
        """
        select, convert = self.select, self.convert
        sample_noise = sample_normal if self.noise_distribution == "normal" else sample_uniform

        def sample_actions(
            bounds: Array,  # the rows of `ActionScaling`: one array is faster to pass than four
            streams: Array,
            noise: Array,
            outputs: Array,
            sample: Array,
            action: Array,
            recorded_outputs: Array | None,
        ) -> None:
            scaling = ActionScaling(bounds[0], bounds[1], bounds[2], bounds[3])
            for i in batch_range(outputs):
                if recorded_outputs is not None:
                    copy_row(recorded_outputs, i, outputs, i)
                for k in range(sample.shape[1]):
                    noise[i, k] = sample_noise(RandomStream(streams, i))
                    sample[i, k] = select(outputs, i, k, noise[i, k])
                    action[i, k] = convert(sample[i, k], scaling, k)

        bounds = engine.to_array(np.array(self.actions.scaling))
        noise = engine.zeros((len(streams), self.entry_count)) if noise is None else noise
        return engine.create_kernel(sample_actions, bounds, streams, noise)

    def sample_noise(self, rng: np.random.Generator, row_count: int) -> NDArray[np.float32]:
        """Return the noise that `select_actions` turns into samples."""
        sample = rng.standard_normal if self.noise_distribution == "normal" else rng.random
        return sample((row_count, self.entry_count), np.float32)

    def select_actions(
        self, outputs: NDArray[Any], noise: NDArray[np.float32] | None = None
    ) -> NDArray[Any]:
        """Return the action for each row of `outputs`: greedy if `noise` is None, else sampled."""
        actions = np.empty((len(outputs), self.entry_count), self.action_dtype)
        self._selection_kernel(outputs, noise, actions)
        return actions if self.action_shape else actions[:, 0]

    @cached_property
    def _selection_kernel(self) -> Kernel:
        select, select_greedy, convert = self.select, self.select_greedy, self.convert

        def select_actions(
            scaling: ActionScaling[Array], outputs: Array, noise: Array | None, action: Array
        ) -> None:
            for i in batch_range(outputs):
                for k in range(action.shape[1]):
                    if noise is None:
                        action[i, k] = convert(select_greedy(outputs, i, k), scaling, k)
                    else:
                        action[i, k] = convert(select(outputs, i, k, noise[i, k]), scaling, k)

        return bind_kernel(select_actions, self.actions.scaling)

    def select_tensor_actions(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`select_actions` in torch operations that can be exported."""
        scaling: ActionScaling[Any] = ActionScaling(*map(torch.tensor, self.actions.scaling))
        entries = list[Any]()
        for k in range(self.entry_count):
            if noise is None:
                sample = self.select_greedy(outputs, ALL_ROWS, k)
            else:
                entry_noise: Any = noise[:, k]
                sample = self.select(outputs, ALL_ROWS, k, entry_noise)
            entries.append(self.convert(sample, scaling, k))
        return torch.stack(entries, 1) if self.action_shape else torch.as_tensor(entries[0])

    def mask_outputs(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """Apply a Boolean action mask to the outputs of a network that was trained without one."""
        raise UserError(f"The head '{self.name}' cannot apply an action mask.")

    def find_substitutes(self, mask: Tensor) -> Tensor | None:
        """Return the action that replaces each action, by row, if `mask_outputs` is not enough."""
        return None

    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        """Return outputs whose greedy actions are `actions`, which any other head may have chosen.

        `values` estimates each row's state value, for outputs that are in units of reward.
        """
        raise UserError(f"The head '{self.name}' cannot imitate a policy of another architecture.")

    def compute_state_values(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Return the greedy action's value in each row. A head that `predicts_values` has one."""
        raise UserError(f"The head '{self.name}' estimates no values.")

    def compute_probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """Return the probability of the discrete action that each output column stands for."""
        raise UserError(f"Actions in {self.actions.space} have densities, not probabilities.")
