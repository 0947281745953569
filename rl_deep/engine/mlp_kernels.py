"""A multilayer perceptron's passes in Numba: BLAS products between preallocated buffers.

Parameters lie in one vector, layer after layer, each an (inputs, outputs) matrix and then a bias.
Activations lie in another, each a (batch, width) matrix, from the input layer to the outputs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.jit import compile_kernel
from rl_deep.engine.network import INPUT_LIMIT, MASKED_OUTPUT
from rl_deep.engine.ops import clip, to_float32
from rl_deep.engine.types import Kernel, Value

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int64]


def view_matrix(vector: Floats, start: int, row_count: int, column_count: int) -> Floats:
    return vector[start : start + row_count * column_count].reshape((row_count, column_count))


def _tanh(x: Value) -> Value:
    """A minimax rational fit, good to float32's precision. Unlike the library's, it vectorizes."""
    x = clip(x, to_float32(-8.3), to_float32(8.3))
    s = x * x
    p = (to_float32(1.47112109e-8) * s + to_float32(2.15551595e-5)) * s + to_float32(3.55207638e-3)
    q = (to_float32(8.3212043e-7) * s + to_float32(3.37865127e-4)) * s + to_float32(2.60910971e-2)
    p = (p * s + to_float32(0.134283475)) * s + to_float32(1)
    q = (q * s + to_float32(0.467616752)) * s + to_float32(1)
    return x * p / q


def _choose_block_size(batch_size: int, fan_in: int, width: int) -> int:
    """BLAS is fastest on a narrow layer when the layer and a block of rows fit in cache."""
    return 128 if fan_in * width <= 7500 else batch_size


def _scale_input(x: Value, shift: Value, scale: Value) -> Value:
    return clip((x - shift) * scale, to_float32(-INPUT_LIMIT), to_float32(INPUT_LIMIT))


def _encode_inputs(
    x: NDArray[Any], category_counts: Integers, shift: Floats, scale: Floats, inputs: Floats
) -> None:
    column = j = 0
    while j < len(category_counts):
        if category_counts[j] > 0:
            for i in range(len(x)):
                for category in range(category_counts[j]):
                    inputs[i, column + category] = x[i, j] == to_float32(category)
            j, column = j + 1, column + category_counts[j]
            continue
        # Consecutive continuous entries go row by row. With unsigned indices, the loop vectorizes.
        stop = j
        while stop < len(category_counts) and category_counts[stop] == 0:
            stop += 1
        for i in range(len(x)):
            for k in range(stop - j):
                entry, target = np.uint64(j + k), np.uint64(column + k)
                inputs[i, target] = _scale_input(x[i, entry], shift[entry], scale[entry])
        j, column = stop, column + stop - j


def _multiply_sparse_inputs(
    x: NDArray[Any],
    category_counts: Integers,
    shift: Floats,
    scale: Floats,
    weights: Floats,
    product: Floats,
) -> None:
    """Multiply the encoded inputs by `weights`, reading one row for each one-hot entry."""
    for i in range(len(x)):
        for k in range(product.shape[1]):
            product[i, k] = 0
        column = 0
        for j in range(len(category_counts)):
            if category_counts[j] == 0:
                row, factor = column, _scale_input(x[i, j], shift[j], scale[j])
            else:
                is_valid = 0 <= x[i, j] < category_counts[j]
                row, factor = column + (int(x[i, j]) if is_valid else 0), to_float32(is_valid)
            for k in range(product.shape[1]):
                product[i, k] += factor * weights[row, k]
            column += max(category_counts[j], 1)


def create_forward_kernel(is_tanh: bool, is_masked: bool, is_sparse: bool = False) -> Kernel:
    """With `is_sparse`, `activations` holds no input layer, so a backward pass cannot follow."""

    def forward(
        x: NDArray[Any],
        category_counts: Integers,
        shift: Floats,
        scale: Floats,
        sizes: Integers,
        parameters: Floats,
        activations: Floats,
    ) -> None:
        batch_size = len(x)
        if not is_sparse:
            inputs = view_matrix(activations, 0, batch_size, sizes[0])
            _encode_inputs(x, category_counts, shift, scale, inputs)

        weight_offset, input_offset = 0, -batch_size * sizes[0] if is_sparse else 0
        for layer in range(1, len(sizes)):
            fan_in, width = sizes[layer - 1], sizes[layer]
            weights = view_matrix(parameters, weight_offset, fan_in + 1, width)
            output_offset = input_offset + batch_size * fan_in
            block_size = _choose_block_size(batch_size, fan_in, width)
            for first in range(0, batch_size, block_size):
                rows = min(block_size, batch_size - first)
                outputs = view_matrix(activations, output_offset + first * width, rows, width)
                if is_sparse and layer == 1:
                    block = x[first : first + rows]
                    _multiply_sparse_inputs(block, category_counts, shift, scale, weights, outputs)
                else:
                    inputs = view_matrix(activations, input_offset + first * fan_in, rows, fan_in)
                    np.dot(inputs, weights[:-1], outputs)
                for i in range(rows):
                    for j in range(width):
                        z = outputs[i, j] + weights[fan_in, j]
                        if layer < len(sizes) - 1:
                            z = _tanh(z) if is_tanh else (to_float32(0) if z < 0 else z)
                        elif is_masked and x[first + i, len(category_counts) + j] == 0:
                            z = to_float32(MASKED_OUTPUT)
                        outputs[i, j] = z
            weight_offset, input_offset = weight_offset + weights.size, output_offset

    return compile_kernel(forward, reorder=True, allocates=True)


def create_backward_kernel(is_tanh: bool, to_input: bool) -> Kernel:
    """Propagate the gradient at the outputs to the parameters or, with `to_input`, the inputs.

    `deltas` has the layout of `activations`, and holds the gradient at each layer.
    """

    def backward(
        batch_size: int,
        sizes: Integers,
        parameters: Floats,
        activations: Floats,
        deltas: Floats,
        gradient: Floats,
        scratch: Floats,
    ) -> None:
        weight_offset, output_offset = len(parameters), len(activations) - batch_size * sizes[-1]
        for layer in range(len(sizes) - 1, 0, -1):
            fan_in, width = sizes[layer - 1], sizes[layer]
            weight_offset -= (fan_in + 1) * width
            weights = view_matrix(parameters, weight_offset, fan_in, width)
            weight_gradient = gradient[weight_offset:]
            bias_gradient = gradient[weight_offset + weights.size :]

            input_offset = output_offset - batch_size * fan_in
            block_size = _choose_block_size(batch_size, fan_in, width)
            # BLAS is faster with a narrow layer's weights transposed, if several blocks use them.
            transposed = view_matrix(scratch, weights.size, width, fan_in)
            is_transposed = 2 * block_size < batch_size and (layer > 1 or to_input)
            for j in range(width if is_transposed else 0):
                for k in range(fan_in):
                    transposed[j, k] = weights[k, j]
            for first in range(0, batch_size, block_size):
                rows = min(block_size, batch_size - first)
                inputs = view_matrix(activations, input_offset + first * fan_in, rows, fan_in)
                output_deltas = view_matrix(deltas, output_offset + first * width, rows, width)
                if not to_input:
                    product = view_matrix(scratch if first else weight_gradient, 0, fan_in, width)
                    np.dot(inputs.T, output_deltas, product)
                    for k in range(weights.size if first else 0):
                        weight_gradient[k] += scratch[k]
                    for j in range(0 if first else width):
                        bias_gradient[j] = 0
                    for i in range(rows):
                        for j in range(width):
                            bias_gradient[j] += output_deltas[i, j]
                if layer > 1 or to_input:
                    input_deltas = view_matrix(deltas, input_offset + first * fan_in, rows, fan_in)
                    if is_transposed:
                        np.dot(output_deltas, transposed, input_deltas)
                    else:
                        np.dot(output_deltas, weights.T, input_deltas)
                    for i in range(rows if layer > 1 else 0):
                        for j in range(fan_in):
                            h = inputs[i, j]
                            derivative = to_float32(1) - h * h if is_tanh else to_float32(h > 0)
                            input_deltas[i, j] *= derivative
            output_offset = input_offset

    return compile_kernel(backward, reorder=True, allocates=True)
