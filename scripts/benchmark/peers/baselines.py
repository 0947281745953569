"""Steady speed through the interface that Stable-Baselines3 and SBX have in common."""

import time
from types import ModuleType
from typing import Any

import gymnasium as gym
from job import ENV_IDS, Job, target_interval, write_result
from stable_baselines3.common.vec_env import DummyVecEnv


def make_one(env: str) -> gym.Env:
    if not env.startswith("ALE/"):
        return gym.make(ENV_IDS.get(env, env))
    images = gym.wrappers.AtariPreprocessing(gym.make(f"ale_py:{env}", frameskip=1))
    return gym.wrappers.FrameStackObservation(images, 4)


def make_env(env: str, count: int) -> DummyVecEnv:
    # Steps this cheap cost less in one process than a message to another would.
    return DummyVecEnv([lambda: make_one(env)] * count)


def time_learning(library: ModuleType, activation: Any, job: Job) -> None:
    shared = {
        "policy": "MlpPolicy",
        "env": make_env(job.env, job.num_envs),
        "policy_kwargs": {"net_arch": job.hidden, "activation_fn": activation},
        "learning_rate": job.lr,
        "batch_size": job.batch_size,
        "gamma": job.gamma,
        "seed": job.seed,
        "device": job.device,
    }
    if job.env.startswith("ALE/"):  # its CnnPolicy is the Nature network, dense layer included
        shared |= {"policy": "CnnPolicy", "policy_kwargs": None}
    # The warm-up takes every path, the target copy too, so that nothing is left to compile.
    if job.algo == "dqn":
        model = library.DQN(
            **shared,
            buffer_size=job.buffer_size,
            learning_starts=job.learning_starts,
            train_freq=job.train_every // job.num_envs,
            gradient_steps=job.gradient_steps,
            target_update_interval=target_interval(job),
        )
        model.learn(job.learning_starts + target_interval(job))
    elif job.algo == "sac":
        model = library.SAC(
            **shared, buffer_size=job.buffer_size, learning_starts=job.learning_starts
        )
        model.learn(job.learning_starts + 20)
    else:
        model = library.PPO(**shared, n_steps=job.rollout_steps, n_epochs=job.epochs)
        model.learn(2 * job.num_envs * job.rollout_steps)

    warm_up_steps = model.num_timesteps
    start = time.perf_counter()
    model.learn(job.steps, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    write_result(job, steps=model.num_timesteps - warm_up_steps, train_seconds=seconds)
