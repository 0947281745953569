"""Compiling CUDA C with NVRTC, behind a disk cache, and launching on torch's current stream."""

import ctypes
import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from cuda.core import Device, LaunchConfig, ObjectCode, Program, ProgramOptions, launch
from numba.core import event
from torch import Tensor

from rl_deep.engine.cache import get_cache_directory, write_cache_entry
from rl_deep.engine.cuda.tracer import KernelSource

# A second load of one source would replace the first in the cache, and unload it while in use.
_load_lock = threading.Lock()


def compile_source(code: str, architecture: str) -> bytes:
    """Return the cubin for `architecture`, such as sm_90, from the cache or from NVRTC."""
    # Contracting a * b + c across fused calls would make rounding depend on which calls are fused.
    options: dict[str, Any] = {"arch": architecture, "fma": False}
    digest = hashlib.sha256(repr((code, options, torch.version.cuda)).encode()).hexdigest()
    path = get_cache_directory("cuda") / f"{digest}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    with event.trigger_event("numba:compile"):  # CompileTimer counts this time as compilation
        cubin = bytes(Program(code, "c++", ProgramOptions(**options)).compile("cubin").code)
    write_cache_entry(path, cubin)
    return cubin


@cache
def _load_kernel(source: KernelSource, device_index: int) -> tuple[Any, Any, Any]:
    """Return the launch configuration, the kernel, and the module that must outlive it."""
    major, minor = torch.cuda.get_device_capability(device_index)
    module = ObjectCode.from_cubin(compile_source(source.code, f"sm_{major}{minor}"))
    config = LaunchConfig(grid=source.block_count, block=source.block_size)
    return config, module.get_kernel(source.name), module


class _StreamHandle(NamedTuple):
    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@cache
def _wrap_stream(address: int, device_index: int) -> Any:
    device = Device(device_index)
    device.set_current()
    return device.create_stream(_StreamHandle(address))


class Launcher:
    """Every launch of the engine's own kernels, so that tests can replace the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def launch_source(self, source: KernelSource, tensors: Sequence[Tensor]) -> None:
        if any(tensor.device != self._device for tensor in tensors):
            raise ValueError(f"{source.name} received a tensor that is not on {self._device}")
        with torch.cuda.device(self._device):
            stream = _wrap_stream(torch.cuda.current_stream().cuda_stream, self._device.index)
            with _load_lock:
                config, kernel, _ = _load_kernel(source, self._device.index)
            launch(stream, config, kernel, *[ctypes.c_uint64(t.data_ptr()) for t in tensors])

    def launch_triton(
        self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any
    ) -> None:
        with torch.cuda.device(self._device):
            kernel[grid](*arguments, **options)
