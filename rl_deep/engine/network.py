"""The architecture and the interface of a network, on any engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from rl_deep.engine.adam import Adam
from rl_deep.engine.losses import GradientFunction
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.engine.vision import ImageLayout

type Activation = Literal["relu", "tanh"]
type ModuleFactory = Callable[[Any, int], nn.Module]  # (input size or shape, output count)
type Weights = dict[str, NDArray[Any]]  # named as in TorchNetwork's `state_dict`

INPUT_LIMIT = 10.0  # scaled observations are clipped to ± this
# The output for an illegal action. It is finite, so that 0 · log 0 is 0 in an entropy or a KL.
MASKED_OUTPUT = -1e30
PREDICT_ENTRIES, PREDICT_ROWS = 2**21, 2048  # the most activations and rows in a chunk


@dataclass(frozen=True)
class Architecture:
    """An input layer, then a multilayer perceptron (after any convolutions) or a user's module.

    The input layer makes each discrete entry of an observation one-hot, maps pixels to [0, 1],
    and shifts and scales the other entries. It is saved with the weights.
    Columns beyond `category_counts` are not inputs: they hold the action mask, if there is one.
    """

    category_counts: tuple[int, ...]  # per entry of an observation; 0 if it is continuous
    output_count: int
    hidden: tuple[int, ...]
    activation: Activation
    module: ModuleFactory | None = None
    images: tuple[ImageLayout, ...] = ()
    output_gain: float = 1.0  # multiplies the last layer's initial weights
    output_bias: tuple[float, ...] = ()  # if given, that layer's initial bias
    is_masked: bool = False  # whether an output is MASKED_OUTPUT where its mask entry is 0

    @property
    def is_mlp(self) -> bool:
        return self.module is None and not self.images

    @property
    def sole_image(self) -> ImageLayout | None:
        """The image, if the input is one large image. The body then takes it unflattened."""
        column_count = len(self.category_counts)
        return next((x for x in self.images if x.is_large and x.size == column_count), None)

    @property
    def sizes(self) -> tuple[int, ...]:
        input_count = sum(max(count, 1) for count in self.category_counts)
        return (input_count, *self.hidden, self.output_count)

    @property
    def output_weight_names(self) -> tuple[str, str]:
        """The weights, indexed by output, that `output_gain` and `output_bias` initialize."""
        layer = len(self.hidden)
        if self.is_mlp:
            return format_weight_name(layer, "weight"), format_weight_name(layer, "bias")
        return "body.gain", "body.bias"  # of an `OutputAffine`

    def sample_initial_weights(self, seed: Seed) -> Weights:
        """Sample as `nn.Linear` does, but with NumPy, so that all engines agree."""
        rng = np.random.default_rng(seed)
        weights: Weights = {
            "inputs.shift": np.zeros(len(self.category_counts), np.float32),
            "inputs.scale": np.ones(len(self.category_counts), np.float32),
        }
        for layer, (fan_in, fan_out) in enumerate(pairwise(self.sizes)):
            for name, shape in (("weight", (fan_out, fan_in)), ("bias", (fan_out,))):
                values = rng.uniform(-1, 1, shape) / np.sqrt(fan_in)
                weights[format_weight_name(layer, name)] = values.astype(np.float32)
        for name in ("weight", "bias"):
            weights[format_weight_name(len(self.hidden), name)] *= self.output_gain
        if self.output_bias:
            weights[format_weight_name(len(self.hidden), "bias")][:] = self.output_bias
        return weights


class NetworkSnapshot(NamedTuple):
    """A copy of a network that belongs to no engine."""

    architecture: Architecture
    weights: Weights


def format_weight_name(layer: int, part: str) -> str:
    return f"body.{2 * layer}.{part}"  # activations have the odd indices of the nn.Sequential


class Network(ABC):
    saved: ClassVar = {
        "parameters": "flat_parameters",
        "shift": "shift",
        "scale": "scale",
        "buffers": "buffers",
        "optimizer": "optimizer",
    }

    architecture: Architecture
    flat_parameters: Array  # every trainable weight, in one vector
    shift: Array  # the input layer computes (entry − shift) · scale, for all but pixels
    scale: Array
    buffers: dict[str, Tensor]  # the buffers and frozen parameters of a user's module
    _row_entries: int  # the activations that `predict` holds for each observation
    # `configure_training` sets these.
    optimizer: Adam | None = None
    compute_output_gradient: GradientFunction

    def configure_training(self, compute_gradient: GradientFunction, optimizer: Adam) -> None:
        """`compute_gradient` is a bound loss, and `optimizer` holds `flat_parameters`."""
        self.compute_output_gradient, self.optimizer = compute_gradient, optimizer

    @abstractmethod
    def __call__(self, observations: Array) -> Array:
        """Return the outputs, a row per observation. The next call may overwrite them."""

    def predict(self, observations: Array) -> Array:
        """Return the outputs in a new array.

        This is thread-safe and keeps no buffer. On the CPU it bounds the memory of activations.
        """
        if isinstance(observations, Tensor):
            return self(observations)
        chunk_size = min(max(PREDICT_ENTRIES // self._row_entries, 1), PREDICT_ROWS)
        if 0 < len(observations) <= chunk_size:
            return np.array(self._predict_chunk(observations))
        outputs = np.empty((len(observations), self.architecture.output_count), np.float32)
        for start in range(0, len(observations), chunk_size):
            rows = slice(start, start + chunk_size)
            outputs[rows] = self._predict_chunk(observations[rows])
        return outputs

    def _predict_chunk(self, observations: Array) -> Array:
        return self(observations)

    @abstractmethod
    def train_step(self, observations: Array, **data: Array | float) -> None:
        """Take one optimizer step on the network's loss, which may name any of `data`."""

    @abstractmethod
    def compute_input_gradient(self, observations: Array) -> tuple[Array, Array]:
        """Return the outputs, and the gradient of their sum at the input layer's scaled columns."""

    @abstractmethod
    def get_weights(self) -> Weights:
        """Return a copy of everything that the outputs depend on."""

    @abstractmethod
    def load_weights(self, weights: Weights) -> None: ...

    def create_snapshot(self) -> NetworkSnapshot:
        return NetworkSnapshot(self.architecture, self.get_weights())

    def scale_outputs(self, factor: Array) -> None:
        """Multiply the last dense layer by `factor`. A user's module has no known last layer."""
        architecture = self.architecture
        if architecture.is_mlp or (architecture.module is None and architecture.hidden):
            size = (architecture.sizes[-2] + 1) * architecture.output_count
            self.flat_parameters[-size:] *= factor

    def copy_from(self, other: "Network") -> None:
        self.flat_parameters[:] = other.flat_parameters
        self.shift[:] = other.shift
        self.scale[:] = other.scale
        for name, tensor in self.buffers.items():
            tensor.copy_(other.buffers[name])
