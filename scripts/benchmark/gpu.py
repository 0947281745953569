"""On a machine with a GPU: run the CUDA tests, then the benchmarks, and print tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_workloads import WORKLOADS
from measure import HERE, ROOT

PARTS = ("tests", "throughput", "presets")
TIME_LIMIT = 480  # seconds, after which no further preset starts
SEED_COUNT = 5
PRESETS = [
    *("dqn cartpole", "dqn gridworld", "ppo pendulum", "ppo cartpole", "reinforce cartpole"),
    *("sac pendulum", "ppo cruise", "ppo traffic", "dqn cruise", "dqn gridworld_pixels"),
]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(ROOT), str(HERE), os.environ.get("PYTHONPATH", "")]),
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


def measure_workers(commands: dict[str, list[str]]) -> dict[str, float]:
    """Set every worker up in parallel, and then time them one at a time."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = {name: subprocess.Popen(c, env=ENVIRONMENT, **pipes) for name, c in commands.items()}
    ready = {name: worker for name, worker in workers.items() if "ready\n" in worker.stdout}
    outputs = {name: worker.communicate("\n")[0] for name, worker in ready.items()}
    return {name: json.loads(output) for name, output in outputs.items() if output}


def print_throughput(peer_python: Path | None) -> bool:
    commands = {name: [sys.executable, str(HERE / "gpu_worker.py"), name] for name in WORKLOADS}
    for name, (_, env, _, _) in WORKLOADS.items() if peer_python else ():
        if env in ("cartpole", "pendulum"):
            commands[f"rejax {name}"] = [
                str(peer_python),
                str(HERE / "peers/run_rejax_gpu.py"),
                name,
            ]
    rates = measure_workers(commands)
    print("\n| Workload | rl_deep, steps/s | rejax | Ratio |\n|---|---|---|---|")
    for name in WORKLOADS:
        ours, theirs = rates.get(name, float("nan")), rates.get(f"rejax {name}")
        comparison = f"{theirs:,.0f} | {ours / theirs:.2f}" if theirs else " | "
        print(f"| {name} | {ours:,.0f} | {comparison} |", flush=True)
    return len(rates) == len(commands)


def train_preset(preset: str, device: str, seed: int) -> dict[str, float]:
    algo, env = preset.split()
    with tempfile.TemporaryDirectory() as directory:
        overrides = [f"algo={algo}", f"env={env}", f"device={device}", f"seed={seed}"]
        command = [sys.executable, str(ROOT / "scripts/train.py"), *overrides]
        start = time.perf_counter()
        subprocess.run([*command, "quiet=true", f"out={directory}"], env=ENVIRONMENT, check=True)
        seconds = time.perf_counter() - start
        return json.loads(Path(directory, "result.json").read_text()) | {"seconds": seconds}


def print_presets(deadline: float) -> None:
    """Seeds from 1 run in parallel, and fill the caches. Seed 0 is then timed alone."""
    print("\n| Preset | CPU: median return, seconds (learning) | GPU |\n|---|---|---|")
    for preset in PRESETS:
        if time.monotonic() > deadline:
            print(f"| {preset} | not run: out of time | |")
            continue
        cells = []
        for device in ("cpu", "cuda"):
            train_seed = partial(train_preset, preset, device)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                results = list(pool.map(train_seed, range(1, SEED_COUNT)))
            timed = train_seed(0)
            score = statistics.median(result["return_mean"] for result in [timed, *results])
            cells.append(f"{score:.4g}, {timed['seconds']:.1f} ({timed['train_seconds']:.1f})")
        print(f"| {preset} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument(
        "--peers",
        type=Path,
        metavar="DIR",
        help="a virtual environment with peers/requirements.txt and JAX for CUDA",
    )
    arguments = parser.parse_args()
    parts, deadline = arguments.parts or PARTS, time.monotonic() + TIME_LIMIT
    describe = "import torch; print(torch.cuda.get_device_name(), 'torch', torch.__version__)"
    if subprocess.run([sys.executable, "-c", describe], stderr=subprocess.DEVNULL).returncode:
        sys.exit("torch finds no CUDA device.")
    succeeded = True
    if "tests" in parts:
        command = [sys.executable, "-m", "pytest", "-q", "tests/test_cuda.py"]
        succeeded = not subprocess.run(command, cwd=ROOT, env=ENVIRONMENT).returncode
    if "throughput" in parts:
        succeeded &= print_throughput(arguments.peers and arguments.peers.absolute() / "bin/python")
    if "presets" in parts:
        print_presets(deadline)
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
