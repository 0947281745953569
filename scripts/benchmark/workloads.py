"""The work to be done, and who does it. Settings carry the names of our `algo.*` keys."""

from dataclasses import dataclass, field
from typing import Any

OURS, SB3, SBX, REJAX, NUMPY = "rl_deep", "Stable-Baselines3", "SBX", "rejax", "NumPy loop"


@dataclass(frozen=True)
class Contestant:
    library: str
    steps: int | None = None  # None leaves the budget to the library's tuned settings
    one_core: bool = False
    variant: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)
    rival: bool = False  # one of ours that the others are compared with, as a peer is

    @property
    def name(self) -> str:
        return f"{self.library}, {self.variant}" if self.variant else self.library


@dataclass(frozen=True)
class Workload:
    title: str
    algo: str
    env: str
    contestants: list[Contestant]
    settings: dict[str, Any] = field(default_factory=dict)
    gamma: float = 0.99
    device: str = "cpu"
    whole_run: bool = False  # each library uses its own tuned settings, and is scored


PLAIN_DQN = {
    "num_envs": 1,
    "activation": "relu",
    "lr": 0.001,
    "batch_size": 64,
    "learning_starts": 64,
    # rejax samples in time proportional to the buffer, so a small one shows it at its best.
    "buffer_size": 2_000,
    "double": False,
    "n_step": 1,
}
SAC = {
    **PLAIN_DQN,
    "batch_size": 256,
    "buffer_size": 100_000,
    "train_every": 1,
    "gradient_steps": 1,
}
del SAC["double"]
TORCH_MLP = "rl_deep.engine.torch_network:create_mlp"
TORCH_LOSS = "conservative_dqn:ConservativeDQN"  # in examples/
ROLLOUT = 64 * 128

# Budgets differ so that every contestant is timed for two to three seconds.
# A peer is held to one core unless two measured faster. The comments give those steps/s in the
# order of the rows below them, from a two-core AMD EPYC (Zen 5).
WORKLOADS = {
    "dqn_small": Workload(
        "DQN on CartPole: 64×64, batch 64, an update every step",
        algo="dqn",
        env="cartpole",
        settings={
            **PLAIN_DQN,
            "hidden": [64, 64],
            "train_every": 1,
            "gradient_steps": 1,
            "target_every": 500,
        },
        contestants=[
            Contestant(OURS, 100_000),
            Contestant(OURS, 60_000, variant="Gymnasium", overrides={"env": "CartPole-v1"}),
            Contestant(OURS, 8_000, variant="torch network", overrides={"algo.network": TORCH_MLP}),
            Contestant(OURS, 15_000, variant="torch loss", overrides={"algo.type": TORCH_LOSS}),
            # One core against two: 1.23k and 1.16k, level, 19k and 11k.
            Contestant(SB3, 3_000, one_core=True),
            Contestant(SBX, 2_500, one_core=True),
            Contestant(REJAX, 45_000, one_core=True),
        ],
    ),
    "dqn_wide": Workload(
        "DQN on CartPole: 256×256, batch 64, 128 updates per 256 steps",
        algo="dqn",
        env="cartpole",
        settings={
            **PLAIN_DQN,
            "hidden": [256, 256],
            "train_every": 256,
            "gradient_steps": 128,
            "target_every": 128,
        },
        contestants=[
            Contestant(OURS, 100 * 256),
            # One core against two: 1.6k and 1.5k, 5.0k and 4.3k, level.
            Contestant(SB3, 15 * 256, one_core=True),
            Contestant(SBX, 48 * 256, one_core=True),
            Contestant(REJAX, 76 * 256, one_core=True),
        ],
    ),
    "ppo": Workload(
        "PPO on Pendulum: 64 environments × 128 steps, batch 512, 4 epochs, two 64×64 tanh nets",
        algo="ppo",
        env="pendulum",
        settings={
            "num_envs": 64,
            "rollout_steps": 128,
            "batch_size": 512,
            "epochs": 4,
            "hidden": [64, 64],
            "activation": "tanh",
            "lr": 0.0003,
        },
        contestants=[
            Contestant(OURS, 220 * ROLLOUT),
            # One core against two: 38k and 43k, 59k and 55k, 312k and 303k.
            Contestant(SB3, 13 * ROLLOUT),
            Contestant(SBX, 18 * ROLLOUT, one_core=True),
            Contestant(REJAX, 90 * ROLLOUT, one_core=True),
        ],
    ),
    **{
        f"sac_{width}": Workload(
            f"SAC on Pendulum: {width}×{width}, batch 256, an update every step",
            algo="sac",
            env="pendulum",
            settings={**SAC, "hidden": [width, width]},
            contestants=[
                Contestant(OURS, steps),
                Contestant(SBX, steps // 3, one_core=True),
                Contestant(SBX, steps // 3, variant="two cores"),
            ],
        )
        for width, steps in ((64, 6_000), (256, 1_800))
    },
    "pong": Workload(
        "DQN on Pong: the Nature network, batch 32, an update every four steps",
        algo="dqn",
        env="ALE/Pong-v5",
        settings={
            **PLAIN_DQN,
            "hidden": [512],
            "batch_size": 32,
            "learning_starts": 4,
            "train_every": 4,
            "gradient_steps": 1,
            "target_every": 25,
        },
        contestants=[
            Contestant(OURS, 1_200, overrides={"env.max_steps": 300}),
            Contestant(SB3, 800),
        ],
    ),
    "tabular": Workload(
        "Q-learning on the 4×4 gridworld",
        algo="q_learning",
        env="gridworld",
        gamma=0.95,
        settings={"lr": 0.15, "epsilon_start": 1.0, "epsilon_end": 0.01, "epsilon_decay": 0.992},
        contestants=[Contestant(OURS, 100_000_000), Contestant(NUMPY, 320_000)],
    ),
    "dqn_solve": Workload(
        "DQN solves CartPole: our defaults against RL Zoo's tuned settings",
        algo="dqn",
        env="cartpole",
        whole_run=True,
        # The work of dqn_wide, where one core is faster.
        contestants=[Contestant(OURS), Contestant(SB3, one_core=True)],
    ),
    "ppo_solve": Workload(
        "PPO solves Pendulum: our defaults against RL Zoo's tuned settings",
        algo="ppo",
        env="pendulum",
        whole_run=True,
        # Batches of 64 through 64×64 nets, as in dqn_small, where a second core gains nothing.
        contestants=[Contestant(OURS), Contestant(SB3, one_core=True)],
    ),
}
