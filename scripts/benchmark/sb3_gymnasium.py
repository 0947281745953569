"""Workers, action masks and frame stacking, beside Stable-Baselines3.

    python scripts/benchmark/sb3_gymnasium.py [workers] [masks] [velocities] [--seeds 0 1 2]

This needs both libraries in one environment: pip install stable-baselines3 sb3-contrib
Times leave out imports and compilation. Each library computes on one thread.
"""

import argparse
import hashlib
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation

import rl_deep

JOB_COUNT = 8
REWARDS = np.random.default_rng(0).integers(0, 10, (JOB_COUNT, JOB_COUNT)).astype(float)
MAX_SB3_STEPS = 65_536
SCORE_THRESHOLD = 475  # CartPole-v1's


class SlowSimulator(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return self.env.step(action)


class Assignment(gym.Env):
    """Step k gives one of the remaining jobs to machine k. An illegal action ends the program."""

    observation_space, action_space = MultiBinary(JOB_COUNT), Discrete(JOB_COUNT)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.is_taken, self.machine = np.zeros(JOB_COUNT, np.int8), 0
        return self.is_taken.copy(), {}

    def action_masks(self) -> np.ndarray:
        return self.is_taken == 0

    def step(self, action: Any) -> Any:
        if self.is_taken[action]:
            raise SystemExit(f"The illegal action {action} was taken.")
        reward, self.is_taken[action] = REWARDS[self.machine, action], 1
        self.machine += 1
        return self.is_taken.copy(), reward, self.machine == JOB_COUNT, False, {}


def create_stacked_positions() -> gym.Env:
    env = TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], Box(-5, 5, (2,)))
    return FlattenObservation(FrameStackObservation(env, 2))


@contextmanager
def measure_time() -> Iterator[dict[str, float]]:
    """The result gains wall-clock seconds, and this process's CPU seconds."""
    times, wall, cpu = {}, time.perf_counter(), time.process_time()
    yield times
    times.update(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)


def train_ours(overrides: str, **settings: Any) -> dict[str, Any]:
    """Return the result, the times of the whole call, and a digest of the last weights."""
    with tempfile.TemporaryDirectory() as directory:
        with measure_time() as times:
            result = rl_deep.train(
                *overrides.split(), out=directory, quiet=True, threads=1, device="cpu", **settings
            )
        policy = rl_deep.load(directory, last=True)
    weights = policy.q if hasattr(policy, "q") else policy.network.flat_parameters
    return result | times | {"weights": hashlib.sha256(weights.tobytes()).hexdigest()[:12]}


def print_row(name: str, results: Sequence[dict[str, Any]]) -> None:
    scores = " ".join(f"{result['return_mean']:g}" for result in results)
    steps, wall, cpu = (median(x[key] for x in results) for key in ("steps", "wall", "cpu"))
    print(
        f"{name:24} {steps:9,.0f} steps {wall:7.2f} s {cpu:7.2f} CPU s   returns {scores}",
        flush=True,
    )


def compare_workers(seeds: Sequence[int]) -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    steps, seconds = 8192, {}
    overrides = f"algo=ppo algo.num_envs=8 algo.rollout_steps=128 steps={steps} seed={seeds[0]}"
    evaluation = "eval.every=0 eval.episodes=1 env.max_steps=100"
    for count in (0, 8):
        result = train_ours(f"{overrides} {evaluation} env.num_workers={count}", env=SlowSimulator)
        seconds[count] = result["train_seconds"]
        print(
            f"rl_deep, {count} workers: {seconds[count]:.2f} s of training, "
            f"{result['wall']:.2f} s in all, weights {result['weights']}"
        )
    print(f"rl_deep: {seconds[0] / seconds[8]:.2f} times faster")
    for vector_type in (DummyVecEnv, SubprocVecEnv):
        with measure_time() as total:
            model = PPO("MlpPolicy", vector_type([SlowSimulator] * 8), n_steps=128, seed=seeds[0])
            with measure_time() as times:
                model.learn(steps)
            model.env.close()
        seconds[vector_type] = times["wall"]
        name = vector_type.__name__
        print(f"SB3, {name}: {times['wall']:.2f} s of training, {total['wall']:.2f} s in all")
    print(f"SB3: {seconds[DummyVecEnv] / seconds[SubprocVecEnv]:.2f} times faster")


def train_sb3(model: Any, score: Callable[[], float], threshold: float, interval: int) -> dict:
    """Train until `score`, which is called every `interval` steps, reaches `threshold`."""
    with measure_time() as times:
        while (return_mean := score()) < threshold and model.num_timesteps < MAX_SB3_STEPS:
            model.learn(interval, reset_num_timesteps=False)
    return times | {"return_mean": return_mean, "steps": model.num_timesteps}


def compare_masks(seeds: Sequence[int]) -> None:
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.maskable.evaluation import evaluate_policy
    from scipy.optimize import linear_sum_assignment
    from stable_baselines3.common.env_util import make_vec_env

    optimum = REWARDS[linear_sum_assignment(REWARDS, maximize=True)].sum()
    print(f"Until the greedy policy has the optimal return, {optimum:g}:")
    evaluation = f"eval.every=1024 eval.episodes=1 eval.stop_threshold={optimum}"
    for algo in ("q_learning", "sarsa", "dqn", "ppo"):
        overrides = f"algo={algo} gamma=1 steps=200000 {evaluation}"
        train_ours(overrides, env=Assignment, steps=2048)  # compiles
        print_row(algo, [train_ours(overrides, env=Assignment, seed=seed) for seed in seeds])

    def train(seed: int) -> dict:
        env, evaluation_env = (make_vec_env(Assignment, n) for n in (8, 1))
        # The batch sizes and learning rate of our PPO. Its own defaults are slower.
        options = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3}
        model = MaskablePPO("MlpPolicy", env, gamma=1, seed=seed, **options)
        return train_sb3(model, lambda: evaluate_policy(model, evaluation_env, 1)[0], optimum, 1024)

    print_row("MaskablePPO", [train(seed) for seed in seeds])


def compare_velocities(seeds: Sequence[int]) -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    print(f"Until 10 episodes of CartPole without velocities average {SCORE_THRESHOLD}:")
    command = "algo=ppo env=CartPole-v1 env.observation_keys=[0,2] env.frame_stack=2"
    evaluation = f"eval.every=8192 eval.episodes=10 eval.stop_threshold={SCORE_THRESHOLD}"
    train_ours(command, steps=2048)  # compiles
    print_row("ppo", [train_ours(f"{command} {evaluation}", seed=seed) for seed in seeds])

    def train(seed: int) -> dict:
        env, evaluation_env = (
            VecNormalize(make_vec_env(create_stacked_positions, n, seed), norm_reward=False)
            for n in (8, 10)
        )
        evaluation_env.obs_rms, evaluation_env.training = env.obs_rms, False
        # RL Zoo's settings for CartPole-v1, without its schedules.
        options = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8}
        model = PPO("MlpPolicy", env, 1e-3, gamma=0.98, seed=seed, **options)
        return train_sb3(
            model, lambda: evaluate_policy(model, evaluation_env, 10)[0], SCORE_THRESHOLD, 8192
        )

    print_row("SB3's PPO", [train(seed) for seed in seeds])


if __name__ == "__main__":
    import torch

    comparisons = {
        "workers": compare_workers,
        "masks": compare_masks,
        "velocities": compare_velocities,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=comparisons)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.names or comparisons:
        comparisons[name](arguments.seeds)
