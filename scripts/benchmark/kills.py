"""Kill runs at random moments, resume them, and compare their weights with runs never stopped."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rl_deep

KILLS_EACH = 9
RUNS = [
    "algo=q_learning env.slip=0.2 steps=2e7 checkpoint.every=1e5",
    "algo=sarsa env=cartpole steps=1.5e7 checkpoint.every=1e5",
    "algo=dqn steps=100000 checkpoint.every=500",
    "algo=reinforce steps=800000 checkpoint.every=4000",
    "algo=ppo env=pendulum steps=600000 checkpoint.every=4000",
    "algo=sac steps=6000 checkpoint.every=40",
]


def kill_soon(words: list[str], directory: Path) -> tuple[bool, bool]:
    """Whether it was killed before it finished, and whether it was writing a checkpoint then."""
    metrics = directory / "metrics.csv"
    before = metrics.stat().st_mtime_ns if metrics.exists() else None
    with subprocess.Popen([sys.executable, "-m", "rl_deep", "train", *words]) as process:
        while process.poll() is None and not (
            metrics.exists() and metrics.stat().st_mtime_ns != before
        ):
            time.sleep(0.005)
        time.sleep(random.uniform(0, 0.3))
        process.kill()
    return process.returncode != 0, (directory / "checkpoint.pt.partial").exists()


def load_learned_state(run: Path) -> np.ndarray:
    policy = rl_deep.load(run, last=True)
    return policy.q if hasattr(policy, "q") else policy.network.flat_parameters


if __name__ == "__main__":
    all_same = True
    for overrides in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            whole, killed = Path(scratch, "whole"), Path(scratch, "killed")
            words = [*overrides.split(), "device=cpu", "quiet=true", "eval.episodes=2"]
            rl_deep.train(*(word for word in words if "checkpoint" not in word), out=whole)
            kills = [kill_soon([*words, f"out={killed}"], killed)]
            kills += [kill_soon([f"resume={killed}"], killed) for _ in range(KILLS_EACH - 1)]
            rl_deep.train(resume=killed)
            all_same &= (
                same := np.array_equal(load_learned_state(whole), load_learned_state(killed))
            )
        landed, mid_write = np.sum(kills, axis=0)
        print(f"{overrides}: {landed} kills, {mid_write} mid-checkpoint, same: {same}", flush=True)
    sys.exit(not all_same)
