"""A multilayer perceptron on NumPy arrays, whose passes are `mlp_kernels`."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, override

import numpy as np

from rl_deep.engine.mlp_kernels import (
    Floats,
    create_backward_kernel,
    create_forward_kernel,
    view_matrix,
)
from rl_deep.engine.network import Architecture, Network, Weights, format_weight_name
from rl_deep.engine.types import Array, Kernel

SPARSE_RATIO = 64  # input columns per observation entry, above which `predict` reads rows


def allocate_aligned(size: int) -> Floats:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    padded = np.zeros(size + 16, np.float32)
    start = -padded.ctypes.data % 64 // 4
    return padded[start : start + size]


class LayerBuffer(NamedTuple):
    all_layers: Floats
    last_layer: Floats  # a view


class LayerBuffers(dict[int, LayerBuffer]):
    """By batch size, each allocated at its first use."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes

    def __missing__(self, batch_size: int) -> LayerBuffer:
        all_layers = allocate_aligned(batch_size * sum(self._sizes))
        last_layer = all_layers[-batch_size * self._sizes[-1] :].reshape(batch_size, -1)
        return self.setdefault(batch_size, LayerBuffer(all_layers, last_layer))


class CompiledNetwork(Network):
    flat_parameters: Floats
    shift: Floats
    scale: Floats

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, sizes = architecture, architecture.sizes
        self._sizes, self._category_counts = np.array(sizes), np.array(architecture.category_counts)
        self.flat_parameters = allocate_aligned(sum((a + 1) * b for a, b in pairwise(sizes)))
        self.shift = np.zeros(len(self._category_counts), np.float32)
        self.scale = np.ones(len(self._category_counts), np.float32)
        self.buffers = {}
        self._scratch = allocate_aligned(2 * len(self.flat_parameters))
        self._activations, self._deltas = LayerBuffers(sizes), LayerBuffers(sizes)
        self._is_tanh = architecture.activation == "tanh"
        is_sparse = sizes[0] > SPARSE_RATIO * len(self._category_counts)
        self._forward = create_forward_kernel(self._is_tanh, architecture.is_masked)
        self._predict = create_forward_kernel(self._is_tanh, architecture.is_masked, is_sparse)
        self._row_entries = sum(sizes[is_sparse:])

    @cached_property
    def _backward(self) -> Kernel:
        return create_backward_kernel(self._is_tanh, to_input=False)

    @cached_property
    def _backward_to_input(self) -> Kernel:
        return create_backward_kernel(self._is_tanh, to_input=True)

    @override
    def __call__(self, observations: Array) -> Floats:
        activations, outputs = self._activations[len(observations)]
        counts, sizes, parameters = self._category_counts, self._sizes, self.flat_parameters
        self._forward(observations, counts, self.shift, self.scale, sizes, parameters, activations)
        return outputs

    @override
    def _predict_chunk(self, observations: Array) -> Floats:
        batch_size, width = len(observations), self.architecture.output_count
        activations = np.empty(batch_size * self._row_entries, np.float32)
        counts, sizes, parameters = self._category_counts, self._sizes, self.flat_parameters
        self._predict(observations, counts, self.shift, self.scale, sizes, parameters, activations)
        return activations[-batch_size * width :].reshape(batch_size, width)

    @override
    def train_step(self, observations: Array, **data: Array | float) -> None:
        assert self.optimizer is not None
        batch_size = len(observations)
        deltas, output_gradient = self._deltas[batch_size]
        self.compute_output_gradient(self(observations), output_gradient, data)
        activations, gradient = self._activations[batch_size].all_layers, self.optimizer.gradient
        sizes, parameters = self._sizes, self.flat_parameters
        self._backward(batch_size, sizes, parameters, activations, deltas, gradient, self._scratch)
        self.optimizer.step()

    @override
    def compute_input_gradient(self, observations: Array) -> tuple[Floats, Floats]:
        batch_size, outputs = len(observations), self(observations)
        deltas, output_gradient = self._deltas[batch_size]
        output_gradient[:] = 1
        activations, unused = self._activations[batch_size].all_layers, self._scratch
        self._backward_to_input(
            batch_size, self._sizes, self.flat_parameters, activations, deltas, unused, unused
        )
        return outputs, view_matrix(deltas, 0, batch_size, self._sizes[0])

    @override
    def get_weights(self) -> Weights:
        return {name: view.copy() for name, view in self._create_views().items()}

    @override
    def load_weights(self, weights: Weights) -> None:
        for name, view in self._create_views().items():
            view[...] = weights[name]

    def _create_views(self) -> Weights:
        """Return the parts of the parameter vector, as torch names and shapes them."""
        views, start = {"inputs.shift": self.shift, "inputs.scale": self.scale}, 0
        for layer, (fan_in, width) in enumerate(pairwise(self.architecture.sizes)):
            block = view_matrix(self.flat_parameters, start, fan_in + 1, width)
            views[format_weight_name(layer, "weight")] = block[:fan_in].T
            views[format_weight_name(layer, "bias")] = block[fan_in]
            start += block.size
        return views
