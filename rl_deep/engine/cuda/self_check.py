"""A short check that a GPU's kernels and graphs compute what the CPU does."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rl_deep.engine.adam import Adam
from rl_deep.engine.base import CompiledEngine, Engine, to_numpy
from rl_deep.engine.cache import get_cache_directory, write_cache_entry
from rl_deep.engine.cuda.engine import CudaEngine, get_device_limits
from rl_deep.engine.losses import SCALAR_OUTPUT, SampleLoss
from rl_deep.engine.network import Architecture
from rl_deep.engine.ops import batch_range, sin
from rl_deep.engine.random import RandomStream, Seed, sample_normal
from rl_deep.engine.types import Array, Value

BATCH_SIZE, UPDATE_COUNT = 40, 6
TOLERANCE = 0.02  # of each array's largest entry. TF32 products err by about 0.001


def _compute_loss(value: Value, target: Value) -> Value:
    return (value - target) ** 2 / 2


def _sample_batch(streams: Array, inputs: Array, targets: Array) -> None:
    for i in batch_range(streams):
        rng = RandomStream(streams, i)
        inputs[i, 0], inputs[i, 1] = sample_normal(rng), sample_normal(rng)
        targets[i] = sin(inputs[i, 0]) * inputs[i, 1]


def _fit_regression(engine: Engine) -> dict[str, NDArray[np.float32]]:
    architecture = Architecture((0, 0), 1, (16,), "tanh")
    network = engine.create_network(architecture, Seed(0))
    loss = SampleLoss(_compute_loss).bind(engine, {"value": SCALAR_OUTPUT})
    network.configure_training(loss, Adam(engine, network.flat_parameters, lr=0.02))
    streams = engine.create_random_streams(Seed(1), BATCH_SIZE)
    inputs, targets = engine.zeros((BATCH_SIZE, 2)), engine.zeros(BATCH_SIZE)

    def update() -> None:
        sample_batch(streams, inputs, targets)
        network.train_step(inputs, target=targets)

    sample_batch = engine.create_kernel(_sample_batch)
    engine.create_graph(update)(UPDATE_COUNT)
    assert network.optimizer is not None
    arrays = {
        "targets": targets,
        "gradient": network.optimizer.gradient,
        "weights": network.flat_parameters,
    }
    return {name: to_numpy(array) for name, array in arrays.items()}


def compare_with_cpu(create_engine: Callable[[], Engine]) -> str | None:
    """Return how the engine fails or disagrees with the CPU, or None if it agrees."""
    expected = _fit_regression(CompiledEngine())
    try:
        actual = _fit_regression(create_engine())
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the driver, NVRTC and Triton each have their own types
        return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
    for name, values in expected.items():
        relative_error = np.abs(actual[name] - values).max() / np.abs(values).max()
        if not relative_error <= TOLERANCE:
            return f"its {name} differ from the CPU's by {relative_error:.1%}"
    return None


@cache
def check_device(device: str) -> str | None:
    """Run `compare_with_cpu` on `device`, unless this GPU and software have passed it before."""
    limits = get_device_limits(torch.device(device))
    triton_version = version("triton") if limits.supports_triton else None
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    gpu_id = str(torch.cuda.get_device_properties(device).uuid)
    setup = gpu_id, torch.__version__, triton_version, version("cuda-core"), sources
    record = (
        get_cache_directory("cuda") / f"{hashlib.sha256(repr(setup).encode()).hexdigest()}.passed"
    )
    if record.exists():
        return None
    if (problem := compare_with_cpu(partial(CudaEngine, device))) is None:
        write_cache_entry(record, b"")
    return problem
