"""Tracing a kernel to CUDA C, by calling it once on symbolic arrays.

A kernel has no branch on data, so one call covers it. Shapes, strides and Python numbers become
constants, Python loops are unrolled, and `batch_range` becomes the thread index.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_deep.engine import ops
from rl_deep.engine.cuda.symbols import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    THREAD,
    CudaSymbol,
    Scalar,
    SymbolicArray,
    Trace,
    current_trace,
    emit_operation,
    emit_value,
    format_value,
)
from rl_deep.engine.jit import get_scalar_body
from rl_deep.engine.types import Function

C_TYPES = {
    torch.bool: BOOL,
    torch.uint8: "unsigned char",
    torch.int32: "int",
    torch.int64: INT,
    torch.float32: FLOAT,
    torch.float64: DOUBLE,
}
MAX_UNROLLED_COPY = 128  # entries. A longer row is copied by a block of threads
COOPERATIVE_BLOCK_SIZE = 256

_HEADER = """template <class T> __device__ T floor_mod(T remainder, T divisor) {
return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}"""
# In a cooperative kernel every thread of a block computes and stores the same scalars. The
# barrier before a store keeps it from a thread that has yet to read the old value.
_COOPERATIVE = "#define BARRIER __syncthreads();", "blockIdx.x"
_INDEPENDENT = "#define BARRIER", "(long long)blockIdx.x * blockDim.x + threadIdx.x"


class ArraySpec(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class ConstantSpec(NamedTuple):
    value_type: type  # or 1, 1.0 and True would be one cache key
    value: Any


class TupleSpec(NamedTuple):
    tuple_type: type
    items: tuple[Any, ...]


class TracedFunction(NamedTuple):
    name: str
    c_types: tuple[str, ...]  # of its array arguments
    trace: Trace


class KernelSource(NamedTuple):
    name: str
    code: str
    block_count: int
    block_size: int


def describe_arguments(value: Any, tensors: list[Tensor]) -> Any:
    """Return a hashable spec of nested arguments, and append their tensors to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return ArraySpec(value.dtype, value.shape, value.stride())
    if isinstance(value, tuple):
        return TupleSpec(type(value), tuple([describe_arguments(item, tensors) for item in value]))
    return ConstantSpec(type(value), value)


def trace_function(function: Function, arguments: TupleSpec) -> TracedFunction:
    c_types: list[str] = []

    def create_symbols(spec: Any) -> Any:
        if isinstance(spec, ArraySpec):
            c_types.append(C_TYPES[spec.dtype])
            return SymbolicArray(len(c_types) - 1, c_types[-1], tuple(spec.shape), spec.strides)
        if isinstance(spec, TupleSpec):
            return getattr(spec.tuple_type, "_make", tuple)(map(create_symbols, spec.items))
        return spec.value

    trace = Trace()
    token = current_trace.set(trace)
    try:
        function(*create_symbols(arguments))
    finally:
        current_trace.reset(token)
    name = "".join(c for c in function.__name__ if c.isascii() and (c.isalnum() or c == "_"))
    return TracedFunction(name.strip("_"), tuple(c_types), trace)


def generate_source(
    calls: Sequence[tuple[TracedFunction, Sequence[int]]], is_aliased: Sequence[bool]
) -> KernelSource:
    """Return one kernel that makes `calls` in order, each with the indices of its parameters.

    `is_aliased` says, for each parameter, whether another one shares its storage.
    """
    is_cooperative = any(function.trace.is_cooperative for function, _ in calls)
    barrier, thread_index = _COOPERATIVE if is_cooperative else _INDEPENDENT
    definitions, invocations, parameters = [], [], {}
    for number, (function, indices) in enumerate(calls):
        own = [f"{c_type}* a{k}" for k, c_type in enumerate(function.c_types)]
        signature = ", ".join([f"const long long {THREAD}", *own])
        body = "\n".join(function.trace.statements)
        definitions.append(f"__device__ __forceinline__ void f{number}({signature}) {{\n{body}\n}}")
        invocations.append(f"f{number}({', '.join([THREAD, *(f'p{k}' for k in indices)])});")
        for k, c_type in zip(indices, function.c_types, strict=True):
            # `__restrict__` lets loads pass stores, which a barrier must prevent.
            qualifier = "" if is_aliased[k] or is_cooperative else "__restrict__"
            parameters[k] = f"{c_type}* {qualifier} p{k}"

    name = "_".join(["kernel", *dict.fromkeys(function.name for function, _ in calls)])
    signature = ", ".join(parameters[k] for k in sorted(parameters))
    entry = f'extern "C" __global__ void {name}({signature}) {{'
    thread = f"const long long {THREAD} = {thread_index};"
    code = "\n".join([_HEADER, barrier, *definitions, entry, thread, *invocations, "}"])
    sample_count = max(1, *(function.trace.sample_count for function, _ in calls))
    if is_cooperative:
        return KernelSource(name, code, sample_count, COOPERATIVE_BLOCK_SIZE)
    # A small launch is latency-bound, so it is spread over many multiprocessors.
    block_size = 32 if sample_count <= 8192 else 128
    return KernelSource(name, code, -(-sample_count // block_size), block_size)


def _trace_batch_range(batch: SymbolicArray) -> Iterator[Scalar]:
    trace = current_trace.get()
    trace.sample_count, trace.is_inside_batch_loop = max(trace.sample_count, len(batch)), True
    trace.statements.append(f"if ({THREAD} < {len(batch)}) {{")
    yield Scalar(THREAD, INT)
    trace.statements.append("}")
    trace.is_inside_batch_loop = False


def _trace_where(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(condition, Scalar):
        return yes if condition else no
    return emit_operation(f"{condition.name} ? {{}} : {{}}", yes, no, at_least=BOOL)


def _trace_copy_row(target: SymbolicArray, to: Any, source: SymbolicArray, at: Any) -> None:
    if source.ndim == 1 or source.shape[1] <= MAX_UNROLLED_COPY:
        get_scalar_body(ops.copy_row)(target, to, source, at)
        return
    trace, target, source = current_trace.get(), target[to], source[at]
    trace.is_cooperative = True
    load = source.format_access(is_write=False, extra_offset=f" + j * {source.strides[0]}")
    store = target.format_access(is_write=True, extra_offset=f" + j * {target.strides[0]}")
    trace.statements += [
        "BARRIER",
        "#pragma unroll 8",
        f"for (int j = threadIdx.x; j < {len(source)}; j += blockDim.x) {store} = {load};",
        "BARRIER",
    ]


def _trace_clear_matrix(matrix: SymbolicArray) -> None:
    for i in _trace_batch_range(matrix):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0


def _create_conversion(c_type: str) -> Callable[[Scalar], Scalar]:
    return lambda x: emit_value(c_type, format_value(x, c_type))


CudaSymbol.primitives |= {
    ops.batch_range: _trace_batch_range,
    ops.where: _trace_where,
    ops.clear_matrix: _trace_clear_matrix,
    ops.copy_row: _trace_copy_row,
    ops.may_be_true: lambda condition: True,
    ops.to_float32: _create_conversion(FLOAT),
    ops.to_int: _create_conversion(INT),
    **{
        getattr(ops, name): partial(emit_operation, name + "({})", at_least=FLOAT)
        for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")
    },
}
