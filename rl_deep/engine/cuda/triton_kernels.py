"""The Triton kernels of an MLP: one launch for the forward pass, and two for the gradient.

Parameters have the CPU network's layout: per layer, a (fan_in, fan_out) matrix and then a bias.
The kernels recurse over the layers at compile time, and the backward pass recomputes activations.
Each program writes its own partial gradient, so their sum needs no atomics and is deterministic.
"""

import triton
import triton.language as tl

from rl_deep.engine.network import INPUT_LIMIT

_INPUT_LIMIT = tl.constexpr(INPUT_LIMIT)


@triton.jit
def load_inputs(
    observations: tl.tensor,
    STRIDE: tl.constexpr,
    encoding: tl.tuple,
    rows: tl.tensor,
    row_mask: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """A tile of the input layer. `rows` and `columns` broadcast against each other."""
    source, category, shift, scale = encoding
    column_mask = columns < WIDTH
    entry = tl.load(source + columns, column_mask, 0)
    marked_value = tl.load(category + columns, column_mask, -1)
    mask = row_mask & column_mask
    x = tl.load(observations + rows.to(tl.int64) * STRIDE + entry, mask, 0).to(tl.float32)
    scaled = (x - tl.load(shift + entry)) * tl.load(scale + entry)
    scaled = tl.clamp(scaled, -_INPUT_LIMIT, _INPUT_LIMIT, propagate_nan=tl.PropagateNan.ALL)
    encoded = tl.where(marked_value < 0, scaled, (x == marked_value).to(tl.float32))
    return tl.where(mask, encoded, 0.0)


@triton.jit
def apply_activation(z: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    return 2 * tl.sigmoid(2 * z) - 1 if TANH else tl.where(z < 0, 0.0, z)


@triton.jit
def backpropagate_activation(gradient: tl.tensor, h: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    """The gradient before an activation whose output was `h`."""
    return gradient * (1 - h * h) if TANH else tl.where(h > 0, gradient, 0.0)


@triton.jit
def get_tile(
    rows: tl.tensor, row_count: tl.tensor, WIDTH: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of `rows` in a row-major matrix of `WIDTH` columns."""
    columns = tl.arange(0, PADDED)[None, :]
    return rows[:, None] * WIDTH + columns, (rows[:, None] < row_count) & (columns < WIDTH)


@triton.jit
def load_layer(
    parameters: tl.tensor, SIZES: tl.constexpr, PADDED: tl.constexpr, LAYER: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    FAN_IN: tl.constexpr = SIZES[LAYER]
    FAN_OUT: tl.constexpr = SIZES[LAYER + 1]
    offsets, mask = get_tile(tl.arange(0, PADDED[LAYER]), FAN_IN, FAN_OUT, PADDED[LAYER + 1])
    columns = tl.arange(0, PADDED[LAYER + 1])
    bias = tl.load(parameters + FAN_IN * FAN_OUT + columns, columns < FAN_OUT, 0.0)
    return tl.load(parameters + offsets, mask, 0.0), bias[None, :]


@triton.jit
def apply_layers(
    x: tl.tensor,
    parameters: tl.tensor,
    LAYER: tl.constexpr,
    SIZES: tl.constexpr,
    PADDED: tl.constexpr,
    LAST: tl.constexpr,
    TANH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    weight, bias = load_layer(parameters, SIZES, PADDED, LAYER)
    z = tl.dot(x, weight, input_precision=PRECISION) + bias
    if LAYER == LAST:
        return z
    else:
        COUNT: tl.constexpr = (SIZES[LAYER] + 1) * SIZES[LAYER + 1]
        h = apply_activation(z, TANH)
        return apply_layers(h, parameters + COUNT, LAYER + 1, SIZES, PADDED, LAST, TANH, PRECISION)


@triton.jit
def backpropagate_layers(
    x: tl.tensor,
    output_gradient: tl.tensor,
    parameters: tl.tensor,
    partial: tl.tensor,
    TO_INPUT: tl.constexpr,
    LAYER: tl.constexpr,
    SIZES: tl.constexpr,
    PADDED: tl.constexpr,
    LAST: tl.constexpr,
    TANH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return the gradient at `x`. Unless `TO_INPUT`, store the parameter gradients in `partial`."""
    FAN_IN: tl.constexpr = SIZES[LAYER]
    FAN_OUT: tl.constexpr = SIZES[LAYER + 1]
    COUNT: tl.constexpr = (FAN_IN + 1) * FAN_OUT
    weight, bias = load_layer(parameters, SIZES, PADDED, LAYER)
    if LAYER == LAST:
        gradient = output_gradient
    else:
        h = apply_activation(tl.dot(x, weight, input_precision=PRECISION) + bias, TANH)
        gradient = backpropagate_layers(
            h,
            output_gradient,
            parameters + COUNT,
            partial + COUNT,
            TO_INPUT,
            LAYER + 1,
            SIZES,
            PADDED,
            LAST,
            TANH,
            PRECISION,
        )
        gradient = backpropagate_activation(gradient, h, TANH)
    if not TO_INPUT:
        offsets, mask = get_tile(tl.arange(0, PADDED[LAYER]), FAN_IN, FAN_OUT, PADDED[LAYER + 1])
        tl.store(partial + offsets, tl.dot(tl.trans(x), gradient, input_precision=PRECISION), mask)
        columns = tl.arange(0, PADDED[LAYER + 1])
        tl.store(partial + FAN_IN * FAN_OUT + columns, tl.sum(gradient, 0), columns < FAN_OUT)
    return tl.dot(gradient, tl.trans(weight), input_precision=PRECISION)


@triton.jit(do_not_specialize=["row_count"])
def mlp_kernel(
    observations: tl.tensor,
    STRIDE: tl.constexpr,
    row_count: tl.tensor,
    encoding: tl.tuple,
    parameters: tl.tensor,
    output_gradients: tl.tensor,
    results: tl.tensor,
    RESULT: tl.constexpr,
    SIZES: tl.constexpr,
    PADDED: tl.constexpr,
    LAST: tl.constexpr,
    TANH: tl.constexpr,
    PRECISION: tl.constexpr,
    PARAMETER_COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`RESULT` is outputs, input_gradient, or partials of the parameter gradient."""
    block = tl.program_id(0).to(tl.int64)
    rows = block * BLOCK + tl.arange(0, BLOCK)
    row_mask, columns = rows[:, None] < row_count, tl.arange(0, PADDED[0])[None, :]
    x = load_inputs(observations, STRIDE, encoding, rows[:, None], row_mask, columns, SIZES[0])
    offsets, mask = get_tile(rows, row_count, SIZES[LAST + 1], PADDED[LAST + 1])
    if RESULT == "outputs":
        z = apply_layers(x, parameters, 0, SIZES, PADDED, LAST, TANH, PRECISION)
        tl.store(results + offsets, z, mask)
    else:
        TO_INPUT: tl.constexpr = RESULT == "input_gradient"
        gradient = tl.load(output_gradients + offsets, mask, 0.0)
        partial = results + block * PARAMETER_COUNT
        input_gradient = backpropagate_layers(
            x, gradient, parameters, partial, TO_INPUT, 0, SIZES, PADDED, LAST, TANH, PRECISION
        )
        if TO_INPUT:
            input_offsets, input_mask = get_tile(rows, row_count, SIZES[0], PADDED[0])
            tl.store(results + input_offsets, input_gradient, input_mask)


@triton.jit
def reduce_kernel(
    partials: tl.tensor,
    gradient: tl.tensor,
    partial_norms: tl.tensor,
    PARTIAL_COUNT: tl.constexpr,
    PARAMETER_COUNT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    column_mask = columns < PARAMETER_COUNT
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, PARTIAL_COUNT, ROWS):
        rows = (start + tl.arange(0, ROWS)[:, None]).to(tl.int64)
        mask = (rows < PARTIAL_COUNT) & column_mask[None, :]
        sums += tl.load(partials + rows * PARAMETER_COUNT + columns[None, :], mask, 0.0)
    column_sums = tl.sum(sums, 0)
    tl.store(gradient + columns, column_sums, column_mask)
    tl.store(partial_norms + tl.program_id(0), tl.sqrt(tl.sum(column_sums * column_sums)))
