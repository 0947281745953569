"""Where a learner acts: beside its environments, which may be on the host while it is on a GPU."""

from collections.abc import Callable
from typing import override

import torch
from torch import Tensor

from rl_deep.engine.base import CompiledEngine, Engine, Repeatable
from rl_deep.engine.network import Network
from rl_deep.engine.types import Array

# Multiplications in a forward pass, above which a round trip to the GPU is faster than the CPU.
MAX_HOST_MULTIPLICATIONS = 2_000_000
MAX_HOST_PARAMETERS = 200_000  # above this, copying the weights costs more than that round trip


class Acting:
    """Acting on the learner's own engine, with its own network and arrays."""

    def __init__(self, engine: Engine, network: Callable[[Array], Array]) -> None:
        self.engine, self.network = engine, network
        self._uploads: list[tuple[Tensor, Tensor]] = []  # each array, and its mirror

    def mirror(self, array: Array) -> Array:
        """Return the array that acting code writes for the learner to read in `array`."""
        return array

    def release_mirrors(self) -> None:
        self._uploads.clear()

    def refresh(self) -> None:
        """Call before acting, so that `network` has the current weights and mirrors are free."""

    def upload_before(self, function: Callable[[], None]) -> Callable[[], None]:
        """Return a function that hands the mirrors' values to the learner, and calls `function`."""
        return function


class HostActing(Acting):
    """Acting in NumPy, for a learner whose arrays are tensors on any device."""

    def __init__(self, engine: Engine, network: Network, observations: Array) -> None:
        """`observations` has the shape and dtype of what the learner acts on in one step."""
        self._learning_engine = engine
        host_engine, size = CompiledEngine(), len(network.flat_parameters)
        is_small = size <= min(MAX_HOST_PARAMETERS, MAX_HOST_MULTIPLICATIONS / len(observations))
        if network.architecture.is_mlp and is_small:
            super().__init__(host_engine, self._copy_network(host_engine, network))
        else:
            self._download_weights: Repeatable = lambda count=1: None
            super().__init__(host_engine, self._proxy_network(network, observations))

    def _allocate_staging(self, array: Array) -> Tensor:
        """Pinned memory lets a copy be asynchronous, and part of a graph."""
        tensor = torch.as_tensor(array)
        return torch.zeros(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)

    def _copy_network(self, host_engine: Engine, network: Network) -> Network:
        copy = host_engine.load_snapshot(network.create_snapshot())
        sources = [*map(torch.as_tensor, (network.flat_parameters, network.shift, network.scale))]
        targets = [self._allocate_staging(source) for source in sources]
        copy.flat_parameters, copy.shift, copy.scale = (target.numpy() for target in targets)

        def download_weights() -> None:
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source, non_blocking=True)

        self._download_weights = self._learning_engine.create_graph(download_weights)
        return copy

    def _proxy_network(self, network: Network, observations: Array) -> Callable[[Array], Array]:
        observations = torch.as_tensor(observations).clone()
        inputs, outputs = map(self._allocate_staging, (observations, network(observations)))
        input_array, output_array = inputs.numpy(), outputs.numpy()

        def forward() -> None:
            observations.copy_(inputs, non_blocking=True)
            outputs.copy_(torch.as_tensor(network(observations)), non_blocking=True)

        def call_network(values: Array) -> Array:
            input_array[:] = values
            run_forward()
            self._learning_engine.synchronize()
            return output_array

        run_forward = self._learning_engine.create_graph(forward)
        return call_network

    @override
    def mirror(self, array: Array) -> Array:
        self._uploads.append((torch.as_tensor(array), staging := self._allocate_staging(array)))
        return staging.numpy()

    @override
    def refresh(self) -> None:
        self._download_weights()
        self._learning_engine.synchronize()

    @override
    def upload_before(self, function: Callable[[], None]) -> Callable[[], None]:
        def upload() -> None:
            for array, staging in self._uploads:
                array.copy_(staging, non_blocking=True)
            function()

        return self._learning_engine.create_graph(upload)


def create_acting(engine: Engine, network: Network, observations: Array, on_device: bool) -> Acting:
    """`on_device` says whether the environments can step on `engine`."""
    if on_device or isinstance(engine, CompiledEngine):
        return Acting(engine, network)
    return HostActing(engine, network, observations)
