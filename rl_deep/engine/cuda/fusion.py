"""Fusing consecutive kernel calls into one launch, where no thread needs another's result."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, override

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl_deep.engine.cuda.tracer import (
    KernelSource,
    TracedFunction,
    TupleSpec,
    describe_arguments,
    generate_source,
    trace_function,
)
from rl_deep.engine.types import Function

MAX_FUSED_CALLS = 8  # bounds a kernel's parameter count and compilation time
# Torch calls that read and write no tensor's entries.
_METADATA_CALLS = {"__get__", "__len__", "new_empty"}


class Call(NamedTuple):
    function: TracedFunction
    tensors: list[Tensor]
    storages: list[int]


def _locate_rows(tensor: Tensor) -> tuple[Any, ...] | None:
    """Return a key that two views of a storage share only if their row i is in the same block."""
    if not (row_stride := tensor.stride(0)):
        return None
    first_row, column = divmod(int(tensor.storage_offset()), row_stride)
    extent = sum((n - 1) * s for n, s in zip(tensor.shape[1:], tensor.stride()[1:], strict=True))
    return (tensor.dtype, row_stride, first_row) if column + extent < row_stride else None


def has_cross_thread_dependency(first: Call, second: Call) -> bool:
    """Whether one call writes memory that a different thread of the other call may access."""
    a, b = first.function.trace, second.function.trace
    shared_storages = set(first.storages) & set(second.storages)
    for j, storage in enumerate(first.storages):
        for k, other_storage in enumerate(second.storages if storage in shared_storages else ()):
            if storage != other_storage or not (j in a.written or k in b.written):
                continue
            if j in a.accessed_across_rows or k in b.accessed_across_rows:
                return True
            rows = _locate_rows(first.tensors[j])
            if rows is None or rows != _locate_rows(second.tensors[k]):
                return True
    return False


class KernelQueue:
    """Launches traced kernels. Within `fuse_calls_of`, it defers them until a result is used."""

    def __init__(self, launch: Callable[[KernelSource, Sequence[Tensor]], None]) -> None:
        self._launch = launch
        self._pending: list[Call] = []
        self._is_fusing = False
        self._functions: dict[tuple[Function, TupleSpec], TracedFunction] = {}
        self._sources: dict[Any, KernelSource] = {}

    def submit(self, function: Function, *arguments: Any) -> None:
        with torch._C.DisableTorchFunction():
            tensors: list[Tensor] = []
            key = function, describe_arguments(arguments, tensors)
            if (traced := self._functions.get(key)) is None:
                traced = self._functions[key] = trace_function(*key)
            call = Call(traced, tensors, [t.untyped_storage().data_ptr() for t in tensors])
            if len(self._pending) == MAX_FUSED_CALLS or any(
                earlier.function.trace.is_cooperative != traced.trace.is_cooperative
                or has_cross_thread_dependency(earlier, call)
                for earlier in self._pending
            ):
                self.flush()
            self._pending.append(call)
            if not self._is_fusing:
                self.flush()

    def flush(self) -> None:
        calls, self._pending = self._pending, []
        if not calls:
            return
        with torch._C.DisableTorchFunction():
            # Arguments at one address become one parameter, so a store is forwarded to its loads.
            parameter_indices: dict[tuple[int, torch.dtype], int] = {}
            tensors: list[Tensor] = []
            storages, indices = [], []
            for call in calls:
                own_indices = []
                for tensor, storage in zip(call.tensors, call.storages, strict=True):
                    address = tensor.data_ptr(), tensor.dtype
                    if address not in parameter_indices:
                        parameter_indices[address] = len(tensors)
                        tensors.append(tensor)
                        storages.append(storage)
                    own_indices.append(parameter_indices[address])
                indices.append(tuple(own_indices))
            is_aliased = tuple(storages.count(storage) > 1 for storage in storages)
            functions = [call.function for call in calls]
            key = *map(id, functions), *indices, is_aliased
            if key not in self._sources:
                numbered_calls = list(zip(functions, indices, strict=True))
                self._sources[key] = generate_source(numbered_calls, is_aliased)
            self._launch(self._sources[key], tensors)

    def fuse_calls_of(self, function: Callable[[], None]) -> Callable[[], None]:
        @wraps(function)
        def fused() -> None:
            was_fusing, self._is_fusing = self._is_fusing, True
            try:
                with _FlushBeforeTorch(self):
                    function()
            finally:
                self._is_fusing = was_fusing
            self.flush()

        return fused


class _FlushBeforeTorch(TorchFunctionMode):
    def __init__(self, queue: KernelQueue) -> None:
        self._queue = queue

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", None) not in _METADATA_CALLS:
            self._queue.flush()
        return func(*args, **(kwargs or {}))
