"""Score and CPU time on small grids, beside Stable-Baselines3's PPO, with one thread each.

    pip install stable-baselines3 '.[minigrid,minatar]'
    python scripts/benchmark/sb3_grids.py [--tasks doorkey breakout] [--seeds 0 1 2]

Each run is a new process, whose CPU time includes imports and evaluation. A first run fills
rl_deep's kernel cache, and is not counted.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

ENV_IDS = {"doorkey": "MiniGrid-DoorKey-5x5-v0", "breakout": "MinAtar/Breakout-v1"}
EPISODE_COUNT = 100
# Every setting has VecNormalize and an MLP on the flattened grid, which is faster than a CNN.
SB3_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "doorkey": {
        # RL Zoo's hyperparameters, stopped where the score levels off, not at its 100,000 steps.
        "sb3_zoo": {"steps": 30_000, "env_count": 8, "n_steps": 128, "learning_rate": 2.5e-4},
        "sb3_tuned": {
            "steps": 25_000,
            "env_count": 8,
            "n_steps": 64,
            "batch_size": 128,
            "n_epochs": 4,
            "learning_rate": 1e-3,
        },
    },
    "breakout": {
        "sb3_tuned": {
            "steps": 300_000,
            "env_count": 16,
            "n_steps": 128,
            "batch_size": 256,
            "n_epochs": 3,
            "learning_rate": lambda remaining: 2e-3 * remaining,
            "ent_coef": 0.01,
            "activation": "ReLU",
        },
    },
}


def train_sb3(task: str, learner: str, seed: int) -> float:
    """Return the mean return, of greedy or of sampled actions, whichever is higher."""
    import gymnasium as gym
    import numpy as np
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    if task == "doorkey":
        from minigrid.wrappers import ImgObsWrapper
    else:
        import minatar.gym

        minatar.gym.register_envs()

    def create_env() -> gym.Env:
        env = gym.make(ENV_IDS[task], disable_env_checker=True)
        env = gym.wrappers.FlattenObservation(ImgObsWrapper(env) if task == "doorkey" else env)
        return gym.wrappers.DtypeObservation(env, np.float32)

    torch.set_num_threads(1)
    settings = dict(SB3_SETTINGS[task][learner])
    steps, env_count = settings.pop("steps"), settings.pop("env_count")
    network = {"activation_fn": getattr(torch.nn, settings.pop("activation", "Tanh"))}
    envs = VecNormalize(make_vec_env(create_env, env_count, seed))
    model = PPO("MlpPolicy", envs, policy_kwargs=network, seed=seed, device="cpu", **settings)
    model.learn(steps)
    envs.training = False
    return max(evaluate_policy(model, envs, EPISODE_COUNT, greedy)[0] for greedy in (True, False))


def run_process(*arguments: str) -> tuple[str, float]:
    """Return the output and the CPU seconds of a Python process."""
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_run(task: str, learner: str, seed: int, *overrides: str) -> tuple[float, float]:
    """Return the score and the CPU seconds."""
    if learner != "rl_deep":
        output, seconds = run_process(__file__, "--worker", task, learner, str(seed))
        return float(output.split()[-1]), seconds
    with TemporaryDirectory() as directory:
        run = Path(directory, "run")
        command = f"train algo=ppo env={ENV_IDS[task]} seed={seed} threads=1 device=cpu quiet=true"
        _, seconds = run_process("-m", "rl_deep", *command.split(), f"out={run}", *overrides)
        return json.loads((run / "result.json").read_text())["return_mean"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ENV_IDS, default=list(ENV_IDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        task, learner, seed = arguments.worker
        print(train_sb3(task, learner, int(seed)))
        return
    for task in arguments.tasks:
        measure_run(task, "rl_deep", 0, "steps=1", "eval.episodes=2")
        results = {learner: [] for learner in ("rl_deep", *SB3_SETTINGS[task])}
        for seed in arguments.seeds:  # interleaved, so that any other load affects all alike
            for learner, runs in results.items():
                runs.append(measure_run(task, learner, seed))
        for learner, runs in results.items():
            scores, seconds = zip(*runs, strict=True)
            by_seed = ", ".join(f"{score:.3f} in {time:.1f} s" for score, time in runs)
            print(
                f"{task} {learner}: {mean(scores):.3f} in {mean(seconds):.1f} s ({by_seed})",
                flush=True,
            )


if __name__ == "__main__":
    main()
