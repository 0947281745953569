"""Any module as a network on CUDA."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

import torch
from torch import nn

from rl_deep.engine.base import Precision
from rl_deep.engine.network import Architecture
from rl_deep.engine.torch_network import TorchNetwork
from rl_deep.engine.types import Array

_backend_lock = threading.Lock()  # torch's backend flags are process-wide


class AutogradNetwork(TorchNetwork):
    """Any module, by cuBLAS, cuDNN and autograd."""

    def __init__(
        self, architecture: Architecture, seed: int, device: torch.device, precision: Precision
    ) -> None:
        super().__init__(architecture, seed, device)
        # cuDNN's recurrent layers have no backward pass in eval mode.
        self._uses_cudnn = not any(isinstance(m, nn.RNNBase) for m in self.module.modules())
        self._matmul_precision = "tf32" if precision == "tf32" else "ieee"

    @contextmanager
    def _configure_backends(self) -> Iterator[None]:
        backends = torch.backends
        with _backend_lock, backends.cudnn.flags(enabled=self._uses_cudnn, deterministic=True):
            previous = backends.cuda.matmul.fp32_precision
            backends.cuda.matmul.fp32_precision = self._matmul_precision
            try:
                yield
            finally:
                backends.cuda.matmul.fp32_precision = previous

    @override
    def __call__(self, observations: Array) -> Array:
        with self._configure_backends():
            return super().__call__(observations)

    @override
    def train_step(self, observations: Array, **data: Array | float) -> None:
        with self._configure_backends():
            super().train_step(observations, **data)

    @override
    def compute_input_gradient(self, observations: Array) -> tuple[Array, Array]:
        with self._configure_backends():
            return super().compute_input_gradient(observations)
