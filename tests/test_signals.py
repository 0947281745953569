"""Deferred signals, and stopping worker processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import ROOT

from rl_deep.runs import storage
from rl_deep.runs.signals import Signals

TIMEOUT = 120
# Imports neither Torch nor Numba, so it starts quickly.
PROGRAM = """
import sys, time
from pathlib import Path
from rl_deep.runs.signals import Signals
from rl_deep.runs.workers import run_command, run_in_workers

def run_until_signal(name):
    signals = Signals()
    with signals.deferred():
        Path(f"{name}.started").touch()
        while signals.pending is None:
            time.sleep(0.01)
        time.sleep(0.1)
        Path(f"{name}.saved").touch()

if __name__ == "__main__":
    if sys.argv[1] == "workers":
        run_in_workers(run_until_signal, "abc", 1, print)
    elif sys.argv[1] == "launcher":
        run_in_workers(run_command, [[sys.executable, __file__, "job"]], 1, print)
    else:
        run_until_signal("a")
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def start_process_group(*arguments):
    # A shell's background job inherits SIG_IGN for SIGINT, and a handler is reset by exec.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with psutil.Popen([sys.executable, *arguments], process_group=0) as process:
        signal.signal(signal.SIGINT, handler)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("mode", "send", "number"),
    [
        ("workers", os.kill, signal.SIGINT),
        ("workers", os.killpg, signal.SIGINT),
        ("workers", os.killpg, signal.SIGTERM),
        ("workers", os.kill, signal.SIGKILL),
        ("launcher", os.kill, signal.SIGKILL),
    ],
)
def test_a_signal_stops_the_workers_and_starts_nothing(mode, send, number):
    Path("program.py").write_text(PROGRAM)
    with start_process_group("program.py", mode) as parent:
        wait_until(Path("a.started").exists)
        descendants = parent.children(recursive=True)
        send(parent.pid, number)
        assert parent.wait(TIMEOUT) == -number
        assert number == signal.SIGKILL or Path("a.saved").exists()
        wait_until(lambda: not any(map(is_running, descendants)))
    assert {path.name for path in Path().glob("?.*")} == {"a.started", "a.saved"}


def test_sigterm_to_compare_saves_the_running_seed():
    arguments = (
        "algos=[q_learning]",
        "seeds=2",
        "steps=1e11",
        "log.every=1e6",
        "jobs=1",
        "out=stopped",
    )
    with start_process_group(ROOT / "scripts/compare.py", *arguments) as parent:
        wait_until(lambda: any("speed/" in p.read_text() for p in Path().rglob(storage.METRICS)))
        parent.terminate()
        assert parent.wait(TIMEOUT) == -signal.SIGTERM
    first, second = sorted(Path("stopped").glob("runs/*/seed*"))
    assert storage.read_file(first / storage.CHECKPOINT)["steps"] >= 1e6
    assert not (second / storage.METRICS).exists()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_explicit", [True, False])
def test_two_deferred_signals_are_both_delivered(order, is_explicit):
    numbers, delivered, signals = [signal.SIGUSR2, signal.SIGTERM][::order], [], Signals()

    def exit_on_signal(number, _):
        delivered.append(number)
        sys.exit()

    def receive_signals():
        with signals.deferred():
            for number in numbers:
                signal.raise_signal(number)
            assert not delivered
            if is_explicit:
                signals.deliver()

    handlers = {number: signal.signal(number, exit_on_signal) for number in numbers}
    try:
        with pytest.raises(SystemExit):
            receive_signals()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert delivered == numbers


def test_a_handler_runs_before_a_default_action_ends_the_process():
    code = """
from signal import *
from rl_deep.runs.signals import Signals
signal(SIGUSR2, lambda *_: print("requeued", flush=True))
with Signals().deferred():
    raise_signal(SIGTERM)
    raise_signal(SIGUSR2)
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert (process.stdout, process.returncode) == ("requeued\n", -signal.SIGTERM)
