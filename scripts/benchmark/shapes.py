"""Sizes that nothing was tuned for. Each is raced against engine=torch and the likeliest peers."""

from dataclasses import replace
from typing import Any

from workloads import OURS, REJAX, SB3, WORKLOADS, Contestant, Workload


def create_variant(
    base: str, steps: tuple[int, int], peers: dict[str, int], **changes: Any
) -> Workload:
    """`steps` are the budgets of engine=auto and engine=torch; `peers` have theirs."""
    workload = WORKLOADS[base]
    title = f"{base}, but " + ", ".join(f"{key}={value}" for key, value in changes.items())
    env, one_core = changes.pop("env", workload.env), changes.pop("one_core", False)
    settings = workload.settings | changes
    small = max(settings["hidden"]) < 256 and settings["batch_size"] < 4096
    contestants = [
        Contestant(OURS, steps[0], one_core),
        Contestant(OURS, steps[1], one_core, "torch", {"engine": "torch"}, rival=True),
        *(Contestant(name, budget, small or one_core) for name, budget in peers.items()),
    ]
    return replace(workload, title=title, env=env, settings=settings, contestants=contestants)


SHAPES = {
    "dqn_32": create_variant(
        "dqn_small", (80_000, 4000), {REJAX: 50_000}, hidden=[32, 32], batch_size=32
    ),
    "dqn_100": create_variant(
        "dqn_small", (12_000, 3000), {REJAX: 8000}, hidden=[100] * 3, batch_size=100
    ),
    "dqn_512": create_variant(
        "dqn_small",
        (800, 500),
        {REJAX: 1000, SB3: 300},
        hidden=[512, 512],
        batch_size=256,
        target_every=50,
    ),
    "dqn_batch_4096": create_variant(
        "dqn_small",
        (1200, 600),
        {REJAX: 1000, SB3: 300},
        batch_size=4096,
        buffer_size=5000,
        target_every=50,
    ),
    "dqn_envs_1024": create_variant(
        "dqn_small",
        (8_000_000, 1_500_000),
        {REJAX: 2_000_000},
        num_envs=1024,
        train_every=1024,
        buffer_size=16384,
    ),
    "dqn_million": create_variant(
        "dqn_small",
        (2_000_000, 200_000),
        {SB3: 30_000},
        num_envs=64,
        train_every=64,
        buffer_size=1_000_000,
        target_every=50,
    ),
    "dqn_inputs_100": create_variant(
        "dqn_small", (30_000, 4000), {SB3: 1500}, env="wide_env:Wide-v0"
    ),
    "ppo_one_env": create_variant(
        "ppo",
        (100_000, 15_000),
        {REJAX: 100_000},
        num_envs=1,
        rollout_steps=2048,
        hidden=[32, 32],
        batch_size=32,
    ),
    "ppo_100": create_variant("ppo", (250_000, 100_000), {REJAX: 150_000}, hidden=[100] * 3),
    "ppo_512": create_variant(
        "ppo", (98_304, 24_576), {REJAX: 98_304, SB3: 24_576}, hidden=[512, 512]
    ),
    "ppo_envs_1024": create_variant(
        "ppo",
        (1_000_000, 400_000),
        {REJAX: 500_000},
        num_envs=1024,
        rollout_steps=32,
        batch_size=4096,
    ),
    "ppo_discrete": create_variant("ppo", (1_000_000, 200_000), {REJAX: 500_000}, env="cartpole"),
    "ppo_gymnasium": create_variant("ppo", (150_000, 80_000), {SB3: 50_000}, env="Pendulum-v1"),
    "ppo_one_core": create_variant("ppo", (800_000, 200_000), {REJAX: 600_000}, one_core=True),
}
