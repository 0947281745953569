"""Time what is not a training run: python scripts/benchmark/parts.py [PART ...] [--peers DIR]"""

import argparse
import os
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from install import prepare_peer_python
from measure import BLAS_OVERRIDES, HERE, ROOT, run_command

for name in BLAS_OVERRIDES:  # before anything loads BLAS
    os.environ.pop(name, None)

import gymnasium as gym  # noqa: E402
import numpy as np  # noqa: E402
from scipy import sparse  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

from rl_deep.engine.base import CompiledEngine  # noqa: E402
from rl_deep.engine.random import Seed  # noqa: E402
from rl_deep.planning import solve  # noqa: E402
from rl_deep.runs.config import create_config  # noqa: E402
from rl_deep.runs.session import create_agent  # noqa: E402
from rl_deep.vehicles.leaders import Leader  # noqa: E402
from rl_deep.vehicles.oracle import drive_oracle  # noqa: E402


def measure_minimum_seconds(
    function: Callable[[], object], repeats: int = 5, number: int = 1
) -> float:
    function()
    return min(timeit.repeat(function, repeat=repeats, number=number)) / number


def create_cpu_config(overrides: str):
    return create_config(["device=cpu", *overrides.split()], {})


def time_solver(peers: Path) -> Iterator[str]:
    for overrides, methods in (
        ("env=cruise", ["pi", "mpi"]),
        # "pi" takes minutes here.
        ("env=gridworld env.size=1000 gamma=0.95 env.pit_reward=-10 env.slip=0.2", ["mpi"]),
    ):
        config = create_cpu_config(overrides)
        mdp = config.task.create_mdp(config.run.gamma)
        ours = min((solve(mdp) for _ in range(3)), key=lambda solution: solution.seconds)
        with tempfile.TemporaryDirectory() as directory:
            sparse.save_npz(f"{directory}/transitions.npz", mdp.transitions, compressed=False)
            np.save(f"{directory}/reward.npy", mdp.reward)
            script = HERE / "peers" / "run_quantecon.py"
            seconds, method = run_command(
                [str(peers), str(script), directory, str(mdp.gamma), *methods]
            ).split()
            difference = abs(np.load(f"{directory}/values.npy") - ours.values).max()
        yield (
            f"{overrides}: {ours.seconds:.3f} s; QuantEcon's {method} {float(seconds):.3f} s "
            f"({float(seconds) / ours.seconds:.1f}×); values differ by {difference:.0e}"
        )


def time_rollouts(_: Path) -> Iterator[str]:
    """Collecting on eight Gymnasium environments, against stepping them with given actions."""
    for env in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1"):
        agent = create_agent(
            create_cpu_config(f"algo=ppo env={env} algo.num_envs=8 algo.rollout_steps=256")
        )
        same_step = {"autoreset_mode": "SameStep"}
        bare = gym.make_vec(env, 8, vectorization_mode="sync", vector_kwargs=same_step)
        bare.reset(seed=0)
        actions = agent.rollout.transitions.action
        jobs = agent.collect, lambda: [bare.step(row) for row in actions]  # noqa: B023
        ours, theirs = np.min(
            [[measure_minimum_seconds(job, 1) for job in jobs] for _ in range(20)], axis=0
        )
        yield f"{env}: {100 * theirs / ours:.0f}% of the bare speed"


def time_updates(_: Path) -> Iterator[str]:
    """A plain DQN update's arithmetic, as a fraction of the rate of one large matrix product."""
    square = np.ones((1024, 1024), np.float32)
    peak = 2 * 1024**3 / measure_minimum_seconds(lambda: square @ square, 20)
    yield f"One core multiplies matrices at {peak / 1e9:.0f} GFLOP/s"
    for width, batch in ((32, 32), (64, 64), (100, 100), (64, 4096), (256, 64), (512, 256)):
        sizes = f"algo.hidden=[{width},{width}] algo.batch_size={batch}"
        agent = create_agent(create_cpu_config(f"algo=dqn algo.double=false algo.n_step=1 {sizes}"))
        agent.learn(1004)
        # Two passes forward, and one back, which costs two.
        work = 8 * batch * sum(a * b for a, b in pairwise(agent.q_network.architecture.sizes))
        seconds = measure_minimum_seconds(agent.update, number=50)
        yield f"{sizes}: {1e6 * seconds:.0f} µs, {100 * work / seconds / peak:.0f}%"


def time_extensions(_: Path) -> Iterator[str]:
    """The compiled thermostat against CartPole, which PPO trains at the same settings."""
    sys.path.append(str(ROOT / "examples"))
    for env in ("cartpole", "simulator env.id=compiled_thermostat:thermostat"):
        agent = create_agent(create_cpu_config(f"algo=ppo env={env} ~preset algo.num_envs=64"))
        collect, update = (measure_minimum_seconds(f, 10) for f in (agent.collect, agent.update))
        rates = [agent.rollout.row_count / seconds for seconds in (collect, collect + update)]
        yield f"{env}: {rates[0]:,.0f} steps/s collecting, {rates[1]:,.0f} training"


def time_vehicles(peers: Path) -> Iterator[str]:
    task = create_cpu_config("algo=ppo env=traffic env.leaders=1").task
    leader = Leader.from_speeds("waves", 20 + 12 * np.sin(np.arange(1441) / 60), 0.5)
    seconds = measure_minimum_seconds(lambda: drive_oracle(task.config, leader, 0.055), 1)
    yield f"The oracle on a 12-minute drive: {seconds:.1f} s"

    lane, engine = create_cpu_config("algo=ppo env=lane").task, CompiledEngine()
    envs, step = lane.create_envs(engine, 256, Seed(0)), lane.allocate_transitions(engine, 256)
    ours = 256 / measure_minimum_seconds(lambda: envs.step(step), number=200)
    theirs = float(run_command([str(peers), str(HERE / "peers" / "run_highway.py")]).split()[-1])
    yield f"lane: {ours:,.0f} steps/s; highway-env {theirs:,.0f} ({ours / theirs:,.0f}×)"


def time_commands(_: Path) -> Iterator[str]:
    """Whole processes. Run this part twice, so that the kernel cache is full."""
    with tempfile.TemporaryDirectory() as directory:
        for n, arguments in enumerate(
            (
                "train algo=ppo",
                f"evaluate run={directory}/0 drives=1",
                f"export run={directory}/0",
                "train algo=q_learning",
                "train algo=reinforce",
                "train algo=sac",
                "solve env=cruise",
                "compare",
            )
        ):
            command = [sys.executable, "-m", "rl_deep", *arguments.split(), f"out={directory}/{n}"]
            seconds = timeit.timeit(lambda: run_command(command), number=1)  # noqa: B023
            yield f"{arguments.replace(f'{directory}/0', 'RUN')}: {seconds:.1f} s"


PARTS = {
    "solver": time_solver,
    "rollouts": time_rollouts,
    "updates": time_updates,
    "extensions": time_extensions,
    "vehicles": time_vehicles,
    "commands": time_commands,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", metavar="DIR")
    args = parser.parse_args()
    interpreter = prepare_peer_python(args.peers.absolute())
    with threadpool_limits(1):
        for part in args.parts or PARTS:
            for line in PARTS[part](interpreter):
                print(f"- {line}", flush=True)
