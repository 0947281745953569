"""Run one contestant once, in a fresh process, and time it."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import NUMPY, OURS, REJAX, SB3, SBX, Contestant, Workload

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PEER_SCRIPTS = {SB3: "run_sb3.py", SBX: "run_sbx.py", REJAX: "run_rejax.py", NUMPY: "run_numpy.py"}
MODULE_PATHS = HERE / "peers", ROOT / "examples"
# These stop OpenBLAS from choosing the kernel that suits the processor, and can halve its speed.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Measurement:
    seconds: float  # the whole process
    steps: int
    train_seconds: float
    score: float | None


def measure_run(workload: Workload, contestant: Contestant, seed: int, peers: Path) -> Measurement:
    """`peers` is the interpreter of the peers' virtual environment."""
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory) / "run"
        if contestant.library == OURS:
            command = create_our_command(workload, contestant, seed, out)
        else:
            out.mkdir()
            command = create_peer_command(workload, contestant, seed, out, peers)

        start = time.perf_counter()
        run_command(command, contestant.one_core, workload.device)
        seconds = time.perf_counter() - start

        if workload.whole_run and contestant.library != OURS:
            run_command(
                [*command, "score"], contestant.one_core
            )  # a second process, which is not timed
        result = json.loads((out / "result.json").read_text())

    if contestant.steps and result["steps"] < contestant.steps:
        sys.exit(f"{contestant.name} stopped after {result['steps']} of {contestant.steps} steps")
    return Measurement(seconds, result["steps"], result["train_seconds"], result.get("return_mean"))


def create_our_command(
    workload: Workload, contestant: Contestant, seed: int, out: Path
) -> list[str]:
    keys = {"algo": workload.algo, "env": workload.env, "seed": seed, "out": out}
    if not workload.whole_run:
        keys |= {"steps": contestant.steps, "gamma": workload.gamma, "device": workload.device}
        keys |= {"quiet": True, "eval.every": 0, "eval.episodes": 1}
        keys |= {f"algo.{key}": value for key, value in workload.settings.items()}
    keys |= contestant.overrides
    for key in ("algo.hidden", "algo.activation") if "algo.network" in keys else ():
        del keys[key]  # the module defines them
    overrides = [f"{key}={format_override(value)}" for key, value in keys.items()]
    return [sys.executable, str(ROOT / "scripts" / "train.py"), *overrides]


def format_override(value: object) -> str:
    """JSON's lists and booleans are also Hydra's."""
    if isinstance(value, list | bool):
        return json.dumps(value, separators=(",", ":"))
    return str(value)


def create_peer_command(
    workload: Workload, contestant: Contestant, seed: int, out: Path, peers: Path
) -> list[str]:
    script = "run_zoo.py" if workload.whole_run else PEER_SCRIPTS[contestant.library]
    job = {
        "algo": workload.algo,
        "env": workload.env,
        "gamma": workload.gamma,
        "steps": contestant.steps,
        "seed": seed,
        "device": workload.device,
        "out": str(out),
        **workload.settings,
    }
    return [str(peers), str(HERE / "peers" / script), json.dumps(job)]


def run_command(command: list[str], one_core: bool = False, device: str = "cpu") -> str:
    """Return what the command prints; stop the benchmark with its output if it fails."""
    env = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES}
    env |= {"JAX_PLATFORMS": device, "PYTHONPATH": os.pathsep.join(map(str, MODULE_PATHS))}
    if one_core:
        env["OMP_NUM_THREADS"] = "1"
    pin = pin_to_one_core if one_core and hasattr(os, "sched_setaffinity") else None
    done = subprocess.run(command, env=env, preexec_fn=pin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nFailed: {shlex.join(command)}")
    return done.stdout


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
