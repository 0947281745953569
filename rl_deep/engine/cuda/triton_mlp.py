"""A narrow MLP on CUDA, whose passes are launches of `triton_kernels`."""

from itertools import pairwise
from typing import Literal, cast, override

import torch
from torch import Tensor

from rl_deep.engine.base import Precision
from rl_deep.engine.cuda.autograd_network import AutogradNetwork
from rl_deep.engine.cuda.triton_kernels import mlp_kernel, reduce_kernel
from rl_deep.engine.network import Architecture
from rl_deep.engine.torch_network import InputLayer
from rl_deep.engine.types import Array, Kernel

MAX_WIDTH = 128  # a wider layer does not fit in registers
MAX_BLOCK_ROWS = 64
MAX_PARTIAL_NORMS = 80  # every thread of Adam reads them all
MIN_TILE_SIZE = 16  # of tl.dot

type Result = Literal["outputs", "input_gradient", "partials"]


def get_tile_size(size: int) -> int:
    return max(MIN_TILE_SIZE, 1 << (size - 1).bit_length())


def fits_on_chip(sizes: tuple[int, ...], shared_memory_bytes: int) -> bool:
    """Whether a block's shared memory holds every layer's weights and activations at once."""
    padded = [get_tile_size(size) for size in sizes]
    entry_count = sum(a * b for a, b in pairwise(padded)) + MAX_BLOCK_ROWS * sum(padded)
    return max(sizes) <= MAX_WIDTH and 4 * entry_count <= shared_memory_bytes


class TritonMLP(AutogradNetwork):
    """The inherited module shares the parameters, and serves to save and load them."""

    def __init__(
        self,
        architecture: Architecture,
        seed: int,
        device: torch.device,
        precision: Precision,
        launch: Kernel,
    ) -> None:
        super().__init__(architecture, seed, device, precision)
        inputs, sizes = self.module.inputs, architecture.sizes
        assert isinstance(inputs, InputLayer)
        self._encoding = inputs.source, inputs.category, self.shift, self.scale
        self._launch, self._sizes = launch, sizes
        self._template = inputs.shift  # for its dtype and device
        self._constants = {
            "SIZES": sizes,
            "PADDED": tuple(map(get_tile_size, sizes)),
            "LAST": len(sizes) - 2,
            "TANH": architecture.activation == "tanh",
            "PRECISION": precision,
            "PARAMETER_COUNT": len(self.flat_parameters),
            "num_warps": 4 if max(sizes) <= 64 else 8,
        }

    @override
    def __call__(self, observations: Array) -> Array:
        return self._compute("outputs", observations)

    @override
    def train_step(self, observations: Array, **data: Array | float) -> None:
        assert self.optimizer is not None
        outputs = self._compute("outputs", observations)
        output_gradient = outputs.new_empty(outputs.shape)
        self.compute_output_gradient(outputs, output_gradient, data)
        self.optimizer.advance_beta_powers()  # here, to share the output gradient's launch
        partials = self._compute("partials", observations, output_gradient)
        self.optimizer.apply_gradient(self._sum_partials(partials, self.optimizer.gradient))

    @override
    def compute_input_gradient(self, observations: Array) -> tuple[Array, Array]:
        outputs = self._compute("outputs", observations)
        return outputs, self._compute("input_gradient", observations, torch.ones_like(outputs))

    def _compute(
        self, result: Result, observations: Array, output_gradient: Tensor | None = None
    ) -> Tensor:
        row_count, entry_count = observations.shape
        # Small batches are latency-bound, so they are spread over many programs.
        block = 16 if row_count <= 2048 else 32 if row_count <= 4096 else MAX_BLOCK_ROWS
        block_count = -(-row_count // block)
        shapes = {
            "outputs": (row_count, self._sizes[-1]),
            "input_gradient": (row_count, self._sizes[0]),
            "partials": (block_count, len(self.flat_parameters)),
        }
        results = self._template.new_empty(shapes[result])
        inputs = cast(Tensor, observations).contiguous(), entry_count, row_count, self._encoding
        arguments = *inputs, self.flat_parameters, output_gradient, results, result
        self._launch(mlp_kernel, (block_count,), *arguments, BLOCK=block, **self._constants)
        return results

    def _sum_partials(self, partials: Tensor, gradient: Array) -> Tensor:
        """Write `gradient`, and return a short vector with the same L2 norm."""
        partial_count, count = partials.shape
        column_count = max(128, get_tile_size(-(-count // MAX_PARTIAL_NORMS)))
        row_count = min(8192 // column_count, 1 << (partial_count - 1).bit_length())
        partial_norms = partials.new_empty(-(-count // column_count))
        arguments = partials, gradient, partial_norms, partial_count, count, row_count, column_count
        warp_count = 8 if partial_count > 16 else 4
        self._launch(reduce_kernel, (len(partial_norms),), *arguments, num_warps=warp_count)
        return partial_norms
