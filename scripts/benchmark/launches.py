"""Count the GPU launches in one environment step and in one update, with 64×64 networks.

This needs no GPU.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from rl_deep.algos.on_policy import OnPolicyAgent
from rl_deep.engine.cuda.engine import CudaEngine, DeviceLimits
from rl_deep.engine.cuda.launcher import Launcher
from rl_deep.runs.config import create_config
from rl_deep.runs.session import create_agent

DISCRETE, CONTINUOUS = ["cartpole", "gridworld", "cruise"], ["pendulum", "traffic", "lane"]
TASKS = {
    "dqn": DISCRETE,
    "sac": CONTINUOUS,
    "ppo": DISCRETE + CONTINUOUS,
    "reinforce": DISCRETE + CONTINUOUS,
}
# These shorten the set-up, and change no count of a step.
TASK_OVERRIDES = {"traffic": ["env.leaders=2"], "cruise": ["env.resolution=0.5"]}
HOPPER = DeviceLimits(supports_triton=True, shared_memory_bytes=227 * 1024)


class LaunchCounter(TorchDispatchMode, Launcher):
    """Counts the engine's kernels without running them, and torch's operations as one each."""

    count = 0

    def launch_source(self, *arguments: Any) -> None:
        self.count += 1

    def launch_triton(self, *arguments: Any, **options: Any) -> None:
        self.count += 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (func.is_view or "empty" in func.__name__)
        return func(*args, **(kwargs or {}))

    def count_launches(self, function: Callable[[], None]) -> int:
        self.count = 0
        with self:
            function()
        return self.count


def count_pair(algo: str, env: str) -> dict[str, float]:
    """A step includes the policy. An update of PPO or REINFORCE covers a whole rollout."""
    overrides = [f"algo={algo}", f"env={env}", "device=cpu", *TASK_OVERRIDES.get(env, [])]
    overrides += ["env.max_steps=10"] if algo == "reinforce" else []
    overrides += ["algo.hidden=[64,64]"]  # a network too wide for Triton takes more, in torch
    counter = LaunchCounter()
    engine = CudaEngine("cpu", launcher=counter, limits=HOPPER)
    agent = create_agent(create_config(overrides, {}), engine)
    step_count = len(agent.rollout.transitions.reward) if isinstance(agent, OnPolicyAgent) else 1
    return {
        "step": round(counter.count_launches(agent.run_collect) / step_count),
        "update": counter.count_launches(agent.run_update),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    as_json = parser.parse_args().json
    counts = {f"{algo} {env}": count_pair(algo, env) for algo in TASKS for env in TASKS[algo]}
    if as_json:
        print(json.dumps(counts))
        return
    print(f"{'':22}{'step':>6}{'update':>8}")
    for pair, count in counts.items():
        print(f"{pair:22}{count['step']:6}{count['update']:8}")


if __name__ == "__main__":
    main()
