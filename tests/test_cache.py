"""The disk cache of kernels is used, and never outlives an edit."""

import os
import subprocess
import sys
from enum import Enum
from pathlib import Path

import numpy as np

from rl_deep.engine.jit import compile_kernel

KERNEL = """
import numpy as np
import equation
from rl_deep.engine.jit import compile_kernel

def kernel(out):
    out[0] = equation.outer(2.0)

out, function = np.zeros(1), compile_kernel(kernel)
function(out)
print(out[0], "cached" if function.stats.cache_hits else "compiled")
"""
EQUATION = """
from constants import FACTOR

def inner(x):
    return x {operator} FACTOR

def outer(x):
    return inner(x)
"""


def test_an_edit_in_another_file_recompiles():
    def run(operator, factor):
        Path("equation.py").write_text(EQUATION.format(operator=operator))
        Path("constants.py").write_text(f"FACTOR = {factor}")
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "XDG_CACHE_HOME": "cache"}
        return subprocess.check_output([sys.executable, "main.py"], env=environment).split()

    Path("main.py").write_text(KERNEL)
    assert run("*", 3) == [b"6.0", b"compiled"]
    assert run("*", 3) == [b"6.0", b"cached"]
    assert run("+", 3) == [b"5.0", b"compiled"]
    assert run("+", 7) == [b"9.0", b"compiled"]


class Mode(Enum):
    LOW, HIGH = 1, 2


def create_constant_kernel(constant):
    def kernel(out):
        out[0] = constant.value

    return compile_kernel(kernel)


def test_kernels_that_close_over_different_constants_are_different():
    out = np.zeros(1, np.int64)
    for mode in Mode:
        create_constant_kernel(mode)(out)
        assert out[0] == mode.value
    for pair in [
        (slice(1, 2), slice(1, 3)),
        (np.dtype("f4"), np.dtype("f8")),
        (((1,), 2), ((1, 2),)),
    ]:
        first, second = map(create_constant_kernel, pair)
        assert first is not second


def test_a_callee_that_changes_within_the_process_recompiles(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    scope = {"__name__": __name__, "GAIN": 1}
    exec("def inner(): return GAIN\ndef outer(): return inner()", scope)
    exec("def kernel(): return outer()", scope)
    assert compile_kernel(scope["kernel"])() == 1
    scope["GAIN"] = 5
    assert compile_kernel(scope["kernel"])() == 5
    exec("def inner(): return -GAIN", scope)
    assert compile_kernel(scope["kernel"])() == -5

    scope["GAIN"], entry_count = 7, len(list(tmp_path.rglob("*")))
    outdated = compile_kernel(scope["kernel"])
    scope["GAIN"] = 8  # before the first call, so the result must not be stored as that for 7
    outdated()
    assert len(list(tmp_path.rglob("*"))) == entry_count
