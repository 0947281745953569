"""Steps to a score on a pendulum with changed physics, from a fresh start and with `init_from`.

The score is 95% of the way from a fresh run's first evaluation to its final one, in the median
over seeds. Both arms have the same settings and budget, and differ in `init_from` alone.
"""

import argparse
import math
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gymnasium.spaces import Box, Discrete

import rl_deep
from rl_deep.engine.ops import clip, sin
from rl_deep.engine.random import RandomStream
from rl_deep.envs.simulator import Simulator
from rl_deep.runs.log import read_curves
from rl_deep.tasks import pendulum

SCORE_FRACTION, EVALUATION_COUNT = 0.95, 50


class Physics(NamedTuple):
    mass: float = 1.0
    gravity: float = 10.0


def step(
    state: pendulum.State, action: tuple[float], physics: Physics, rng: RandomStream
) -> tuple[pendulum.State, float, bool]:
    """Pendulum-v1's dynamics, with `physics` as parameters."""
    torque, speed = clip(action[0], -2.0, 2.0), state.angular_speed
    angle_from_top = (state.angle + math.pi) % math.tau - math.pi
    cost = angle_from_top * angle_from_top + 0.1 * speed * speed + 0.001 * torque * torque
    acceleration = 1.5 * physics.gravity * sin(state.angle) + 3 * torque / physics.mass
    next_speed = clip(speed + 0.05 * acceleration, -8.0, 8.0)
    return pendulum.State(state.angle + 0.05 * next_speed, next_speed), -cost, False


def step_discrete(
    state: pendulum.State, action: int, physics: Physics, rng: RandomStream
) -> tuple[pendulum.State, float, bool]:
    return step(state, (2.0 * action - 2.0,), physics, rng)


CONTINUOUS = Simulator(
    reset=pendulum.reset,
    step=step,
    observe=pendulum.observe,
    observation_space=Box(-8, 8, (3,)),
    action_space=Box(-2, 2, (1,)),
    max_steps=200,
    params=Physics(),
)
DISCRETE = replace(CONTINUOUS, step=step_discrete, action_space=Discrete(3))
LEARNERS = {
    "ppo": (CONTINUOUS, "preset=ppo_pendulum"),
    "sac": (CONTINUOUS, "preset=sac_pendulum"),
    "dqn": (DISCRETE, "preset=dqn_cartpole algo.n_step=3 gamma=0.98"),
}


def train_curve(algo: str, out: Path, **settings: object) -> dict[int, float]:
    """Train, and return the evaluated return by step."""
    simulator, overrides = LEARNERS[algo]
    overrides += " quiet=true threads=1 device=cpu eval.episodes=50 eval.quick_episodes=50"
    rl_deep.train(*overrides.split(), algo=algo, env=simulator, out=out, **settings)
    return {point.step: point.value for point in read_curves(out)["eval/return"]}


def find_first_step(curve: dict[int, float], score: float) -> float:
    return next((step for step, value in curve.items() if value >= score), math.inf)


def measure_learner(algo: str, change: dict[str, float], seeds: range, directory: Path) -> None:
    changed = {"env.params": change, "eval.times": EVALUATION_COUNT}
    fresh = [train_curve(algo, directory / f"fresh{n}", seed=n, **changed) for n in seeds]
    first, final = (statistics.median([*c.values()][i] for c in fresh) for i in (0, -1))
    score, tuned = first + SCORE_FRACTION * (final - first), []
    for seed in seeds:
        train_curve(algo, source := directory / f"source{seed}", seed=seed, eval={"every": 0})
        settings = {**changed, "init_from": source, "eval.stop_threshold": score}
        tuned.append(train_curve(algo, directory / f"tuned{seed}", seed=seed, **settings))

    print(f"{algo}, {change}: score {score:.0f}, from a fresh run's final {final:.0f}")
    print(f"  unchanged policy's return: {[round(curve[0]) for curve in tuned]}")
    for arm, curves in (("fresh", fresh), ("init_from", tuned)):
        steps = [find_first_step(curve, score) for curve in curves]
        print(f"  {arm}: median {statistics.median(steps):,.0f} steps, of {steps}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algos", nargs="*", choices=LEARNERS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--gravity", type=float, default=15.0, help="after the change, from 10")
    parser.add_argument("--mass", type=float, default=1.0, help="after the change, from 1")
    arguments = parser.parse_args()
    change = {"gravity": arguments.gravity, "mass": arguments.mass}
    for algo in arguments.algos or LEARNERS:
        with tempfile.TemporaryDirectory() as directory:
            measure_learner(algo, change, range(arguments.seeds), Path(directory))


if __name__ == "__main__":
    main()
