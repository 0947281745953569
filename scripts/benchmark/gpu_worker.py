"""One of the GPU benchmark's measurements: gpu_worker.py WORKLOAD [KEY=VALUE ...]"""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from gpu_workloads import WORKLOADS, serve_measurement

from rl_deep.algos.base import Agent
from rl_deep.engine.streams import acquire_stream
from rl_deep.runs.config import create_config
from rl_deep.runs.session import create_agent


def main(workload: str, *overrides: str) -> None:
    algo, env, settings, seed_count = WORKLOADS[workload]
    values = {"algo": algo, "env": env, "steps": 10**12, "gamma": 0.99, "device": "cuda"}
    values |= {f"algo.{key}": value for key, value in settings.items()}
    agents = [
        create_agent(create_config(overrides, values | {"seed": s})) for s in range(seed_count)
    ]
    streams = {agent: acquire_stream(agent, agent.engine.device) for agent in agents}
    # As in training, the host waits for each stretch of about a tenth of a second.
    stride = 1000 if algo == "dqn" else 8 * settings["num_envs"] * settings["rollout_steps"]
    torch.cuda.synchronize()

    def learn(agent: Agent) -> int:
        before = agent.steps
        with torch.cuda.stream(streams[agent]):
            agent.learn(before + stride)
            assert not agent.has_diverged()
        return agent.steps - before

    for agent in agents:  # compiles, and captures the graphs
        for _ in range(3):
            learn(agent)
    with ThreadPoolExecutor(seed_count) as pool:
        serve_measurement(lambda: sum(pool.map(learn, agents)), torch.cuda.synchronize)


if __name__ == "__main__":
    main(*sys.argv[1:])
