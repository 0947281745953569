"""Stable-Baselines3's PPO on rl_deep/Traffic-v0: sb3_traffic.py STEPS TRACES

This needs both libraries in one environment: pip install stable-baselines3
"""

import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rl_deep.vehicles.controller import PolicyController
from rl_deep.vehicles.traces import read_leaders
from rl_deep.vehicles.trial import run_trial

torch.set_num_threads(1)
env = VecNormalize(make_vec_env("rl_deep/Traffic-v0", 16, seed=0, env_kwargs={"leaders": 256}))
network = {"activation_fn": torch.nn.ReLU, "log_std_init": -0.9}
model = PPO("MlpPolicy", env, lambda left: 1e-3 * left, 1024, 512, 4, policy_kwargs=network, seed=0)
start = time.perf_counter()
model.learn(int(float(sys.argv[1])))
print(f"{model.num_timesteps:,} steps in {time.perf_counter() - start:.0f} s")


def act(obs: np.ndarray) -> np.ndarray:
    return model.predict(env.normalize_obs(obs), deterministic=True)[0]


config = env.get_attr("task")[0].config
controller = PolicyController(config, act)
for leader in read_leaders(sys.argv[2], None, config.dt):
    saving = run_trial(config, leader, ["policy"], controller).figures["policy"]["saving_pct"]
    print(f"{leader.name}: {saving:.2f}%")
