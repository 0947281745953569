"""Choosing the device and the engine from a run's settings."""

import os
from typing import Literal

import torch

from rl_deep.engine.base import CompiledEngine, Engine, Precision, TorchEngine
from rl_deep.errors import UserError
from rl_deep.settings import Settings

EngineChoice = Literal["auto", "compiled", "torch", "torch_only"]
MAX_STREAMS = 32  # that a GPU's hardware queues can run at once


class CudaConfig(Settings):
    graphs: bool
    precision: Precision


def choose_device(engine: EngineChoice, device: str) -> str:
    """`device` is auto, cpu, cuda or cuda:N."""
    # The driver reads this when it starts, and by default uses 8 queues.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(MAX_STREAMS))
    if device == "auto":
        return "cuda" if engine in ("auto", "torch") and torch.cuda.is_available() else "cpu"
    return device


def choose_engine(engine: EngineChoice, device: str, cuda: CudaConfig | None = None) -> Engine:
    device, cuda = choose_device(engine, device), cuda or CudaConfig(graphs=True, precision="tf32")
    if engine == "compiled" and device != "cpu":
        raise UserError(f"engine=compiled runs on the CPU. Use engine=auto with device={device}.")
    if engine == "torch_only":
        _require_device(device)
        return TorchEngine(device, cuda.graphs)
    problem = None if device == "cpu" else find_gpu_problem(device)
    if device == "cpu" or problem:
        # Torch networks among compiled kernels learn the same as all torch, in a third of the time.
        fallback = CompiledEngine(torch_networks=engine == "torch")
        if problem:
            fallback.startup_warnings = [
                f"{device} failed its self-check, so this run uses the CPU: {problem}"
            ]
        return fallback
    from rl_deep.engine.cuda.engine import CudaEngine

    return CudaEngine(device, cuda.graphs, cuda.precision, torch_networks=engine == "torch")


def find_gpu_problem(device: str) -> str | None:
    """Return why the CUDA engine cannot be used on `device`, or None if it can."""
    _require_device(device)
    try:  # slow to import, and absent on some platforms
        from rl_deep.engine.cuda.self_check import check_device
    except ImportError as error:
        return str(error)
    return check_device(device)


def _require_device(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= (
        device_count := torch.cuda.device_count()
    ):
        raise UserError(
            f"device={device}, but torch {torch.__version__} finds {device_count} CUDA devices. "
            "Use device=cpu or device=auto."
        )
