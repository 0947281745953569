"""The GPU benchmark's workloads, and the protocol between it and its worker processes."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import workloads

TIMING_SECONDS = 0.3
DQN, PPO = (workloads.WORKLOADS[name].settings for name in ("dqn_small", "ppo"))
LARGE_PPO = PPO | {"num_envs": 4096, "rollout_steps": 32, "batch_size": 16384}
# By name: algorithm, task, `algo.*` settings, and the number of seeds trained at once.
WORKLOADS: dict[str, tuple[str, str, dict[str, Any], int]] = {
    "dqn": ("dqn", "cartpole", DQN, 1),
    "dqn_wide": ("dqn", "cartpole", DQN | {"hidden": [256, 256]}, 1),
    "dqn_seeds": ("dqn", "cartpole", DQN, 32),
    "ppo": ("ppo", "pendulum", PPO, 1),
    "ppo_seeds": ("ppo", "pendulum", PPO, 32),
    "ppo_large": ("ppo", "pendulum", LARGE_PPO, 1),
    "ppo_huge": ("ppo", "pendulum", LARGE_PPO | {"num_envs": 32768, "batch_size": 131072}, 1),
    "ppo_wide": ("ppo", "pendulum", LARGE_PPO | {"hidden": [256, 256]}, 1),
    "traffic": ("ppo", "traffic", LARGE_PPO, 1),
    "lane": ("ppo", "lane", LARGE_PPO, 1),
}


def serve_measurement(advance: Callable[[], int], synchronize: Callable[[], Any]) -> None:
    """Report that set-up is done, wait for a line, and print the median steps per second.

    `advance` submits work, and returns its number of environment steps.
    """
    synchronize()
    print("ready", flush=True)
    sys.stdin.readline()
    rates = []
    for _ in range(3):
        step_count, start = 0, time.perf_counter()
        while time.perf_counter() - start < TIMING_SECONDS:
            step_count += advance()
        synchronize()
        rates.append(step_count / (time.perf_counter() - start))
    print(json.dumps(statistics.median(rates)), flush=True)
