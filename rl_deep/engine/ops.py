"""The operations of kernels. Each has a scalar body and, in its decorator, a torch body.

A kernel describes one environment or sample, inside `for i in batch_range(array):`. Numba makes
that a loop, and the CUDA tracer a thread index; both use the scalar bodies. Torch runs it once
with `i` a full slice, so `x[i]` is a view of the whole batch: finish reading an array before
writing to it. A kernel never branches on data.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from rl_deep.engine.jit import register_axis_range, register_scalar_body
from rl_deep.engine.types import Array, Function, Index, Value

ALL_ROWS = cast(Index, slice(None))  # the index `i` on torch


class Symbol:
    """A tracer's stand-in for an array or a value."""

    primitives: ClassVar[dict[Function, Function]]  # bodies that replace the scalar ones
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators


def define_operation[F: Function](
    torch_body: Function, register: Function = register_scalar_body
) -> Callable[[F], F]:
    """Dispatch on the arguments' types: to `torch_body`, to a tracer, or to the scalar body."""

    def decorate(scalar_body: F) -> F:
        @wraps(scalar_body)
        def dispatch(*arguments: Any) -> Any:
            for argument in arguments:
                if isinstance(argument, Tensor):
                    return torch_body(*arguments)
                if isinstance(argument, Symbol):
                    return argument.primitives.get(dispatch, scalar_body)(*arguments)
            return scalar_body(*arguments)

        register(dispatch, scalar_body)
        return cast(F, dispatch)

    return decorate


@define_operation(lambda batch: (ALL_ROWS,), partial(register_axis_range, axis=0))
def batch_range(batch: Array) -> Iterable[Index]:
    """Iterate over the samples along the first axis of `batch`."""
    return range(len(batch))


@define_operation(lambda rows: (slice(None),), partial(register_axis_range, axis=1))
def column_range(rows: Array) -> Iterable[Index]:
    """Iterate over the entries of a row. See `broadcast` and `reduce_sum`."""
    return range(rows.shape[1])


@define_operation(lambda x: x.unsqueeze(-1))
def broadcast[T](x: T) -> T:
    """Prepare a sample's value for use inside a loop over `column_range`."""
    return x


@define_operation(lambda x: x.sum(-1))
def reduce_sum(x: Value) -> Value:
    """Mark a term of a sum over `column_range`, as in `result += reduce_sum(term)`."""
    return x


def _select_tensors(condition: Tensor | bool, yes: Any, no: Any) -> Any:
    if isinstance(condition, Tensor):
        return torch.where(condition, yes, no)
    return yes if condition else no


@define_operation(_select_tensors)
def where[T](condition: bool, yes: T, no: T) -> T:
    return yes if condition else no


@define_operation(lambda condition: True)
def may_be_true(condition: bool) -> bool:
    """Guard work that changes nothing where `condition` is false. Batched engines do it all."""
    return condition


@define_operation(lambda x, y: x.clamp_min(y) if isinstance(x, Tensor) else y.clamp_min(x))
def maximum[T: (int, float)](x: T, floor: T) -> T:
    """Return the larger argument, or NaN if `x` is NaN."""
    return where(x < floor, floor, x)


@define_operation(lambda x, y: x.clamp_max(y) if isinstance(x, Tensor) else y.clamp_max(x))
def minimum[T: (int, float)](x: T, ceiling: T) -> T:
    return where(x > ceiling, ceiling, x)


def clip[T: (int, float)](x: T, low: T, high: T) -> T:
    return minimum(maximum(x, low), high)


@define_operation(lambda x: x)
def to_float32(x: Value) -> Value:
    """Keep float32 arithmetic in float32, which a Python constant would widen under Numba."""
    return np.float32(x)  # type: ignore[return-value]


@define_operation(Tensor.long)
def to_int(x: Value) -> int:
    """Truncate towards zero, for use as an index."""
    return int(x)


@define_operation(Tensor.clone)
def copy_value[T](x: T) -> T:
    """Return an entry that a later write to its array cannot change."""
    return x


@define_operation(lambda x, flag: torch.full_like(x, flag, dtype=torch.bool))
def fill_like(x: Value, flag: bool) -> bool:
    """Return `flag` for each sample. Torch would copy a bare constant from the host."""
    return flag


def _define_elementwise(name: str) -> Callable[[Value], Value]:
    function: Callable[[Value], Value] = getattr(math, name)

    def apply(x: Value) -> Value:
        return function(x)

    apply.__name__ = apply.__qualname__ = name
    return define_operation(getattr(torch, name))(apply)


exp, log, sin, cos, tanh = map(_define_elementwise, ("exp", "log", "sin", "cos", "tanh"))


@define_operation(torch.sqrt)
def sqrt(x: Value) -> Value:
    root: Value = x ** to_float32(0.5)  # a vector instruction, where math.sqrt stays a call
    return root


@define_operation(lambda rows, i, column: rows[i].gather(-1, column.unsqueeze(-1)).squeeze(-1))
def gather(rows: Array, i: Index, column: int) -> Value:
    """Return row `i`'s entry in `column`, which varies by sample."""
    entry: Value = rows[i, column]
    return entry


@define_operation(lambda rows, i: rows[i].argmax(-1))
def argmax(rows: Array, i: Index) -> int:
    """Return the first column that holds row `i`'s largest entry."""
    best, largest = 0, rows[i, 0]
    for j in range(1, rows.shape[1]):
        is_larger = rows[i, j] > largest
        best, largest = where(is_larger, j, best), where(is_larger, rows[i, j], largest)
    return best


@define_operation(lambda rows, i: rows[i].logsumexp(-1))
def log_sum_exp(rows: Array, i: Index) -> Value:
    largest, total = rows[i, 0], to_float32(0.0)
    for j in range(1, rows.shape[1]):
        largest = maximum(largest, rows[i, j])
    for j in range(rows.shape[1]):
        total += exp(rows[i, j] - largest)
    result: Value = largest + log(total)
    return result


def _sample_categorical_tensor(logits: Tensor, i: slice, u: Tensor) -> Tensor:
    cdf = logits[i].softmax(-1).cumsum(-1)
    # Relative to the last entry, so that rounding cannot select a column of probability 0.
    return (cdf[:, :-1] <= u.unsqueeze(-1) * cdf[:, -1:]).sum(-1)


@define_operation(_sample_categorical_tensor)
def sample_categorical(logits: Array, i: Index, u: Value) -> int:
    """Invert the CDF of row `i`'s softmax at `u`, which is uniform in [0, 1)."""
    normalizer, column = log_sum_exp(logits, i), 0
    for j in range(logits.shape[1]):
        if may_be_true(u >= 0):
            probability = exp(logits[i, j] - normalizer)
            column = where((u >= 0) & (probability > 0), j, column)
            u -= probability
    return column


def _sample_near_max_tensor(rows: Tensor, i: slice, tolerance: Tensor, u: Tensor) -> Tensor:
    counts = (rows[i] >= (rows[i].amax(-1) - tolerance).unsqueeze(-1)).cumsum(-1)
    return (counts <= (u * counts[:, -1]).unsqueeze(-1)).sum(-1).clamp_max(rows.shape[1] - 1)


@define_operation(_sample_near_max_tensor)
def sample_near_max(rows: Array, i: Index, tolerance: Value, u: Value) -> int:
    """Choose, by the uniform `u`, among the columns within `tolerance` of row `i`'s maximum."""
    column = argmax(rows, i)
    threshold, count = rows[i, column] - tolerance, 0
    for j in range(rows.shape[1]):
        count += rows[i, j] >= threshold
    skip_count = to_int(u * count)
    column = where(count == rows.shape[1], skip_count, column)
    if may_be_true((count > 1) & (count < rows.shape[1])):
        for j in range(rows.shape[1]):
            is_candidate = rows[i, j] >= threshold
            column = where(is_candidate & (skip_count == 0), j, column)
            skip_count -= is_candidate
    return column


@define_operation(lambda target, to, source, at: target.__setitem__(to, source[at]))
def copy_row(target: Array, target_row: Index, source: Array, source_row: Index) -> None:
    """Copy one row of a vector or matrix. Numba is slow to compile a slice assignment."""
    if source.ndim == 1:
        target[target_row] = source[source_row]
    else:
        for j in range(source.shape[1]):
            target[target_row, j] = source[source_row, j]


@define_operation(torch.linalg.vector_norm)
def norm(vector: Array) -> Value:
    """Return the L2 norm of a whole vector."""
    squares = to_float32(0.0)
    for j in range(len(vector)):
        squares += vector[j] * vector[j]
    return sqrt(squares)


@define_operation(Tensor.zero_)
def clear_matrix(matrix: Array) -> None:
    """Zero a contiguous matrix, outside a loop over `batch_range`. One pass is faster than rows."""
    entries = matrix.reshape((len(matrix) * matrix.shape[1],))
    for k in range(len(entries)):
        entries[k] = 0


def copy_rows(source: Array, result: Array) -> None:
    """The kernel `result[:] = source`."""
    for i in batch_range(result):
        copy_row(result, i, source, i)


def gather_rows(source: Array, rows: Array, result: Array) -> None:
    """The kernel `result[:] = source[rows]`."""
    for i in batch_range(rows):
        copy_row(result, i, source, rows[i])
