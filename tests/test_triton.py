"""The Triton kernels, and the engine's launch counts, checked without a GPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

pytest.importorskip("triton")
pytest.importorskip("cuda.core")

import triton
from host_cuda import HostLauncher, create_host_engine
from loss_checks import create_trainable_network
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type
from triton_checks import CASES

from rl_deep.algos.deep import compute_value_loss
from rl_deep.engine.cuda.triton_mlp import TritonMLP
from rl_deep.engine.losses import SampleLoss
from rl_deep.engine.network import Architecture
from rl_deep.engine.random import Seed
from rl_deep.heads import ScalarHead


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_kernels_match_autograd_in_the_interpreter():
    command = [sys.executable, ROOT / "tests/triton_checks.py"]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "1"}, text=True)
    assert output.split() == ["cuda"] * len(CASES)


class CompilingLauncher(HostLauncher):
    """Compiles each Triton kernel for one GPU, and runs nothing."""

    def __init__(self, capability):
        self.target, self.shared_memory_sizes = GPUTarget("cuda", capability, 32), []

    def launch_source(self, source, tensors):
        pass

    def launch_triton(self, kernel, grid, *arguments, **keywords):
        options = {k: v for k, v in keywords.items() if k not in kernel.arg_names}
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        constants = {
            p.name: values[p.name]
            for p in kernel.params
            if p.is_constexpr or values[p.name] is None
        }
        signature = {
            name: "constexpr" if name in constants else mangle_type(values[name])
            for name in kernel.arg_names
        }
        compiled = triton.compile(ASTSource(kernel, signature, constants), self.target, options)
        self.shared_memory_sizes.append(compiled.metadata.shared)


@pytest.mark.parametrize(
    ("capability", "shared_memory_bytes", "width"),
    [(80, 99 * 1024, 64), (90, 227 * 1024, 128)],
)
def test_the_kernels_compile_within_shared_memory(capability, shared_memory_bytes, width):
    launcher = CompilingLauncher(capability)
    engine = create_host_engine(launcher, True, shared_memory_bytes)
    architecture = Architecture((0, 0, 0), 1, (width, width), "tanh")
    network = create_trainable_network(
        engine, architecture, SampleLoss(compute_value_loss), ScalarHead()
    )
    network.train_step(engine.zeros((8192, 3)), target=engine.zeros(8192))
    network.compute_input_gradient(engine.zeros((5, 3)))
    assert 0 < max(launcher.shared_memory_sizes) <= shared_memory_bytes


@pytest.mark.parametrize(
    ("supports_triton", "shared_kilobytes", "width"),
    [(False, 64, 8), (True, 99, 128), (True, 227, 256)],
)
def test_other_gpus_and_widths_get_torch_networks(supports_triton, shared_kilobytes, width):
    engine = create_host_engine(None, supports_triton, 1024 * shared_kilobytes)
    network = engine.create_network(Architecture((0,), 1, (width, width), "relu"), Seed(0))
    assert (engine.name, isinstance(network, TritonMLP)) == ("torch", False)


def test_launch_counts():
    command = [sys.executable, ROOT / "scripts/benchmark/launches.py", "--json"]
    counts = json.loads(subprocess.check_output(command))
    assert {"dqn cartpole", "ppo traffic", "ppo lane", "sac pendulum"} <= set(counts)
    assert all(1 < count["step"] <= 4 for count in counts.values())
    assert all(1 < count["update"] <= 10 for pair, count in counts.items() if "dqn" in pair)
