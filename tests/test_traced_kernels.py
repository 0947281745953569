"""Kernels traced to CUDA C, checked without a GPU."""

import math
import shutil

import numpy as np
import pytest
import torch
from helpers import LEARNER_TASK_PAIRS, assert_states_close, create_test_agent

pytest.importorskip("cuda.core")

from host_cuda import HostLauncher, create_host_engine

from rl_deep import UserError
from rl_deep.engine.base import CompiledEngine, to_numpy
from rl_deep.engine.cuda import launcher as cuda_launcher
from rl_deep.engine.cuda.self_check import compare_with_cpu
from rl_deep.engine.ops import batch_range, where

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
needs_nvrtc = pytest.mark.skipif(not torch.version.cuda, reason="needs torch's CUDA compiler")

# A task's kernels do not depend on the learner, so REINFORCE and SAC take a task of each kind.
COVERING_PAIRS = [
    pair
    for pair in LEARNER_TASK_PAIRS
    if pair.startswith(("algo=ppo", "algo=sac env=pendulum", "algo=reinforce env=cartpole"))
    or pair.startswith(("algo=dqn env=cartpole", "algo=dqn env=gridworld_pixels"))
    or pair.startswith("algo=reinforce env=pendulum")
]
compiled_sources = set()


@needs_nvrtc
@pytest.mark.parametrize("overrides", COVERING_PAIRS, ids=lambda pair: " ".join(pair.split()[:2]))
def test_a_run_on_the_generated_source_matches_numba_and_compiles(overrides):
    launcher = HostLauncher()
    actual, expected = (
        create_test_agent(f"{overrides} steps=24 algo.activation=tanh algo.lr=1e-4", on=engine)
        for engine in (create_host_engine(launcher), CompiledEngine(torch_networks=True))
    )
    for agent in (actual, expected):
        agent.learn(24)
    assert_states_close(actual, expected)
    assert actual.get_metrics() == pytest.approx(expected.get_metrics(), rel=1e-3, abs=1e-4)

    for source in set(launcher.sources) - compiled_sources:
        compiled_sources.add(source)
        for architecture in ("sm_75", "sm_90"):
            assert cuda_launcher.compile_source(source.code, architecture).startswith(b"\x7fELF")


def apply_operators(x, n, out):
    for i in batch_range(x):
        out[i, 0], out[i, 1], out[i, 2] = x[i] % 0.7, x[i] // 0.7, abs(x[i]) ** 1.5
        out[i, 3], out[i, 4], out[i, 5] = n[i] % 3, n[i] // 3, n[i] / 2
        out[i, 6], out[i, 7] = (n[i] << 2) ^ 5, where(~(x[i] > 0) | (n[i] == 1), math.inf, -x[i])


def test_operators_round_and_sign_as_in_python():
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=100), rng.integers(-9, 9, 100)
    results = []
    for engine in (create_host_engine(), CompiledEngine()):
        out = engine.zeros((100, 8), np.float64)
        engine.create_kernel(apply_operators)(engine.to_array(x), engine.to_array(n), out)
        results.append(to_numpy(out))
    np.testing.assert_allclose(*results, rtol=1e-12)


def branch_on_data(x):
    for i in batch_range(x):
        x[i] = 1 if x[i] > 0 else 0


def call_math(x):
    for i in batch_range(x):
        x[i] = math.exp(x[i])


def write_outside_batch_loop(x):
    total = x[0] + x[1]
    x[0] = total


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (branch_on_data, "branch on data"),
        (call_math, "Python number"),
        (write_outside_batch_loop, "batch_range"),
    ],
)
def test_an_untraceable_kernel_is_refused_with_its_line(kernel, message):
    line = kernel.__code__.co_firstlineno + 2
    with pytest.raises(UserError, match=rf"test_traced_kernels.py, line {line}: .*{message}"):
        create_host_engine().create_kernel(kernel)(torch.zeros(3))


def add_one(source, target):
    for i in batch_range(target):
        target[i] = source[i] + 1


def reverse(source, target):
    for i in batch_range(target):
        target[i] = source[len(source) - 1 - i]


@pytest.mark.parametrize(
    ("second_kernel", "first_row", "launch_count", "expected"),
    [(add_one, 0, 1, [2, 3, 4]), (reverse, 0, 2, [3, 2, 1]), (add_one, 1, 2, [3, 4, 5])],
)
def test_calls_are_fused_unless_a_thread_reads_anothers_result(
    second_kernel, first_row, launch_count, expected
):
    engine = create_host_engine(launcher := HostLauncher())
    inputs, middle, outputs, copy = torch.arange(4.0), *map(torch.zeros, (4, 3, 3))
    view = middle[first_row : first_row + 3]

    def function():
        engine.create_kernel(add_one)(inputs, middle)
        engine.create_kernel(second_kernel)(view, outputs)
        copy.copy_(outputs)  # a torch operation, which must see the deferred results

    engine.create_graph(function)()
    assert (len(launcher.sources), copy.tolist()) == (launch_count, expected)


@needs_nvrtc
def test_compiled_kernels_are_cached_on_disk_by_source_and_architecture(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = 'extern "C" __global__ void kernel(float* x) { x[0] = 1; }'
    cubin = cuda_launcher.compile_source(code, "sm_90")
    assert cubin != cuda_launcher.compile_source(code, "sm_75")
    assert cubin != cuda_launcher.compile_source(code.replace("1", "2"), "sm_90")
    monkeypatch.setattr(cuda_launcher, "Program", None)
    assert cuda_launcher.compile_source(code, "sm_90") == cubin


class SkippingLauncher(HostLauncher):
    def launch_source(self, source, tensors):
        if "adam" not in source.name:
            super().launch_source(source, tensors)


def test_the_self_check_passes_a_sound_engine_and_fails_a_faulty_one():
    assert compare_with_cpu(create_host_engine) is None
    assert "differ from the CPU's" in compare_with_cpu(
        lambda: create_host_engine(SkippingLauncher())
    )
