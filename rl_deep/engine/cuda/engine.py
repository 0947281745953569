"""The engine that runs on CUDA."""

import math
import shutil
import sysconfig
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, cast, override

import torch

from rl_deep.engine.base import Precision, Repeatable, TorchEngine
from rl_deep.engine.cuda.autograd_network import AutogradNetwork
from rl_deep.engine.cuda.fusion import KernelQueue
from rl_deep.engine.cuda.launcher import Launcher
from rl_deep.engine.network import Architecture, Network
from rl_deep.engine.ops import gather_rows
from rl_deep.engine.streams import acquire_stream, run_on_stream
from rl_deep.engine.types import Array, Function, Kernel


class DeviceLimits(NamedTuple):
    supports_triton: bool
    shared_memory_bytes: int  # for one block


def get_device_limits(device: torch.device) -> DeviceLimits:
    properties = torch.cuda.get_device_properties(device)
    # Triton needs compute capability 8.0, the first with TF32, and builds its launchers with C.
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    has_compiler = has_headers and any(map(shutil.which, ("gcc", "clang")))
    supports_triton = properties.major >= 8 and has_compiler and find_spec("triton") is not None
    return DeviceLimits(supports_triton, properties.shared_memory_per_block_optin)


class CudaEngine(TorchEngine):
    """Tests give a CPU `device`, with their own `launcher` and `limits`."""

    name = "cuda"
    compiles_kernels = True

    def __init__(
        self,
        device: str,
        graphs: bool = True,
        precision: Precision = "tf32",
        torch_networks: bool = False,
        launcher: Launcher | None = None,
        limits: DeviceLimits | None = None,
    ) -> None:
        super().__init__(device, graphs)
        self.precision, self._torch_networks = precision, torch_networks
        self.limits = limits or get_device_limits(self.device)
        # Kernels receive tensors, whose device always has an index.
        self._launcher = launcher or Launcher(torch.empty(0, device=self.device).device)
        self._queue = KernelQueue(self._launcher.launch_source)
        self._second_stream = acquire_stream(self, self.device) if self.is_cuda else None

    @override
    def create_kernel(self, function: Function, *bound: Any, reorder: bool = False) -> Kernel:
        return partial(self._queue.submit, function, *bound)

    def launch_triton(
        self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any
    ) -> None:
        self._queue.flush()
        with torch._C.DisableTorchFunction():
            self._launcher.launch_triton(kernel, grid, *arguments, enable_fp_fusion=True, **options)

    @override
    def create_graph(self, function: Callable[[], None]) -> Repeatable:
        return super().create_graph(self._queue.fuse_calls_of(function))

    @override
    def take(self, array: Array, rows: Array) -> Array:
        result = cast(torch.Tensor, array).new_empty((len(rows), *array.shape[1:]))
        self._queue.submit(gather_rows, array, rows, result)
        return result

    @override
    def run_concurrently(
        self, first: Callable[[], None], second: Callable[[], None], flops: float = math.inf
    ) -> None:
        """Fork and join a second stream. A captured graph keeps the two branches concurrent."""
        first, second = map(self._queue.fuse_calls_of, (first, second))
        self._queue.flush()
        if self._second_stream is None:
            super().run_concurrently(first, second)
        else:
            run_on_stream(self._second_stream, second, concurrently=first)

    @override
    def _create_network(self, architecture: Architecture, seed: int) -> Network:
        is_plain_mlp = architecture.is_mlp and not architecture.is_masked
        if is_plain_mlp and self.limits.supports_triton and not self._torch_networks:
            # Triton is slow to import, and absent on some platforms.
            from rl_deep.engine.cuda.triton_mlp import TritonMLP, fits_on_chip

            if fits_on_chip(architecture.sizes, self.limits.shared_memory_bytes):
                return TritonMLP(
                    architecture, seed, self.device, self.precision, self.launch_triton
                )
        self.name = "torch"
        return AutogradNetwork(architecture, seed, self.device, self.precision)
