"""The engines. A learner is given one, and asks it for arrays, kernels and networks."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Protocol, override

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (Numba's BLAS: it must be loaded to be limited)
import torch
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from rl_deep.engine.compiled_network import CompiledNetwork
from rl_deep.engine.graph import Graphed
from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.memory import get_free_memory, require_memory
from rl_deep.engine.network import Architecture, Network, NetworkSnapshot
from rl_deep.engine.random import Seed, create_streams
from rl_deep.engine.threads import MAX_BLAS_THREADS, count_available_cores, count_idle_cores
from rl_deep.engine.torch_network import TorchNetwork
from rl_deep.engine.types import Array, Function, Kernel, Shape

MIN_WIDE_LAYER_SIZE = 160 * 160  # weights, from which a product gains from several BLAS threads
# Below this count of multiplications in a call, GIL contention exceeds the gain from a thread.
MIN_PARALLEL_FLOPS = 100_000

type Precision = Literal["tf32", "tf32x3"]


class Repeatable(Protocol):
    def __call__(self, count: int = 1) -> None: ...


def repeat_calls(function: Callable[[], None]) -> Repeatable:
    def repeat(count: int = 1) -> None:
        for _ in range(count):
            function()

    return repeat


class Engine(ABC):
    name: str
    device: torch.device
    compiles_kernels = True  # false where kernels run as tensor operations
    warn: Callable[[str], None] = staticmethod(warnings.warn)  # tells the user of a fallback
    startup_warnings: Sequence[str] = ()  # fallbacks that came before the run began
    _has_wide_network = False
    _free_bytes: int | None = None
    _second_thread: ThreadPoolExecutor | None = None

    @abstractmethod
    def to_array(self, values: NDArray[Any]) -> Array:
        """Return `values` as this engine's kind of array. The two may share memory."""

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array: ...

    @abstractmethod
    def take(self, array: Array, rows: Array) -> Array:
        """Return `array[rows]` in a new array."""

    @abstractmethod
    def create_kernel(self, function: Function, *bound: Any, reorder: bool = False) -> Kernel:
        """Prepare a function written with `ops` for this engine, with leading arguments `bound`.

        With `reorder`, floating-point arithmetic may be regrouped.
        """

    @abstractmethod
    def _create_network(self, architecture: Architecture, seed: int) -> Network: ...

    def create_graph(self, function: Callable[[], None]) -> Repeatable:
        """Return a function that calls `function` `count` times. `graph.py` has the rules."""
        return repeat_calls(function)

    def synchronize(self) -> None:  # noqa: B027  (the CPU's work is never asynchronous)
        """Wait until the work submitted so far is complete."""

    def compute_partial_norms(self, vector: Array) -> Array:
        """Return a vector with the same L2 norm, short enough for this engine's kernels to read."""
        return vector

    def reserve_memory(self, size: int, purpose: str, hint: str) -> None:
        """Refuse to store `size` more bytes if they would not fit on the device.

        Zeroed host memory counts as free until it is written, so the engine keeps the total.
        """
        if size > 10_000_000:
            free_bytes = self._get_free_memory() if self._free_bytes is None else self._free_bytes
            require_memory(size, purpose, hint, free_bytes)
            self._free_bytes = free_bytes - size

    def _get_free_memory(self) -> int:
        return get_free_memory()

    def limit_to_idle_cores(self) -> int | None:
        """Return a thread limit if other processes occupy cores that wide products would use.

        The threads of one product spin while they wait for each other, so one that shares its
        core stalls them all.
        """
        core_count = count_available_cores()
        if not self._has_wide_network or self.device.type != "cpu" or core_count == 1:
            return None
        idle_count = max(count_idle_cores(), 1)
        return idle_count if idle_count < min(core_count, MAX_BLAS_THREADS) else None

    @contextmanager
    def limit_threads(self, limit: int | None, supports_concurrency: bool) -> Iterator[None]:
        """Give BLAS and torch several threads for wide networks, and one for narrow ones.

        A learner that `supports_concurrency` uses a second core better through
        `run_concurrently`, unless many more cores would then be idle.
        """
        core_count = limit or count_available_cores()
        blas_threads = min(core_count, MAX_BLAS_THREADS) if self._has_wide_network else 1
        has_second_core = core_count > 1 and blas_threads < MAX_BLAS_THREADS
        is_concurrent = supports_concurrency and has_second_core and self.name == "compiled"
        with threadpool_limits(1 if is_concurrent else blas_threads), ThreadPoolExecutor(1) as pool:
            self._second_thread = pool if is_concurrent else None
            try:
                yield
            finally:
                self._second_thread = None

    def run_concurrently(
        self, first: Callable[[], None], second: Callable[[], None], flops: float = math.inf
    ) -> None:
        """Call two functions, neither of which writes what the other uses.

        If they are made of many calls, `flops` is the number of multiplications in each.
        """
        if self._second_thread is None or flops < MIN_PARALLEL_FLOPS:
            first()
            second()
        else:
            future = self._second_thread.submit(copy_context().run, second)
            first()
            future.result()

    def create_random_streams(self, seed: Seed, count: int) -> Array:
        return self.to_array(create_streams(seed, count))

    def create_network(self, architecture: Architecture, seed: Seed) -> Network:
        size = max(a * b for a, b in pairwise(architecture.sizes))
        self.reserve_memory(40 * size, f"A layer of {size:,} weights", "Lower algo.hidden.")
        self._has_wide_network |= size >= MIN_WIDE_LAYER_SIZE or not architecture.is_mlp
        network = self._create_network(architecture, int(create_streams(seed, 1)[0]))
        if architecture.is_mlp:
            network.load_weights(architecture.sample_initial_weights(seed))
        return network

    def load_snapshot(self, snapshot: NetworkSnapshot) -> Network:
        network = self.create_network(snapshot.architecture, Seed(0))
        network.load_weights(snapshot.weights)
        return network


class CompiledEngine(Engine):
    """NumPy arrays and Numba kernels. Networks are compiled too, unless they need torch."""

    device = torch.device("cpu")

    def __init__(self, torch_networks: bool = False) -> None:
        self.name = "torch" if torch_networks else "compiled"
        self._torch_networks = torch_networks

    @override
    def to_array(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(values)

    @override
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    @override
    def take(self, array: Array, rows: Array) -> NDArray[Any]:
        return np.asarray(array).take(np.asarray(rows), axis=0)

    @override
    def create_kernel(self, function: Function, *bound: Any, reorder: bool = False) -> Function:
        return bind_kernel(function, *bound, reorder=reorder)

    @override
    def _create_network(self, architecture: Architecture, seed: int) -> Network:
        if architecture.is_mlp and not self._torch_networks:
            return CompiledNetwork(architecture)
        self.name = "torch"
        return TorchNetwork(architecture, seed)


class TorchEngine(Engine):
    """Tensors, `nn.Module` and autograd, on any device."""

    name = "torch"
    compiles_kernels = False

    def __init__(self, device: str, graphs: bool = True) -> None:
        self.device, self._graphs = torch.device(device), graphs
        self.is_cuda = self.device.type == "cuda"

    @override
    def create_graph(self, function: Callable[[], None]) -> Repeatable:
        if self._graphs and self.is_cuda:
            return Graphed(function, self.device, lambda text: self.warn(text))
        return super().create_graph(function)

    @override
    def synchronize(self) -> None:
        if self.is_cuda:
            torch.cuda.current_stream(self.device).synchronize()

    @override
    def compute_partial_norms(self, vector: Array) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(vector, dim=0, keepdim=True)
        return norms

    @override
    def _get_free_memory(self) -> int:
        if not self.is_cuda:
            return super()._get_free_memory()
        # The driver counts torch's cache of freed blocks as used.
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    @override
    def to_array(self, values: NDArray[Any]) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    @override
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)

    @override
    def take(self, array: Array, rows: Array) -> Array:
        result: Array = array[rows]
        return result

    @override
    def create_kernel(self, function: Function, *bound: Any, reorder: bool = False) -> Kernel:
        return partial(function, *bound)

    @override
    def _create_network(self, architecture: Architecture, seed: int) -> Network:
        return TorchNetwork(architecture, seed, self.device)


def to_numpy(array: Array) -> NDArray[Any]:
    """Return the values on the host. On a GPU this synchronizes, so keep it to log points."""
    return array.detach().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)


def are_finite(*arrays: Array) -> bool:
    return all(math.isfinite(array.sum()) for array in arrays)
