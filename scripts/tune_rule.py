"""Tune the gains of `tuned` on the leaders, cars and reward that PPO trains on.

    python scripts/tune_rule.py [KEY=VALUE ...]

It starts from env.tuned, takes about a minute for each time gap, and prints env.tuned as YAML.
"""

import sys
from itertools import islice

import numpy as np
from scipy.optimize import minimize

from rl_deep.engine.random import Seed
from rl_deep.envs.rollout import generate_rollout
from rl_deep.runs.config import create_config
from rl_deep.vehicles.controller import TunedController
from rl_deep.vehicles.drive import drive
from rl_deep.vehicles.drivers import TUNED_TIME_GAPS, Schedule, Tuned
from rl_deep.vehicles.leaders import Leader
from rl_deep.vehicles.traffic import Traffic

EPISODE_COUNT, EVALUATION_COUNT = 256, 160
# The size of the search's first step, and the lower bound, of each gain.
SEARCH = {
    "speed_gain": (0.03, 0),
    "acceleration_gain": (0.1, 0),
    "mean_3_gain": (0.05, -1),
    "mean_10_gain": (0.03, -1),
    "mean_40_gain": (0.015, -1),
    "gap_gain": (0.002, 0.001),
    "standstill_gap": (8, 6),
    "time_gap": (0.4, 0),
    "far_gain": (0.006, 0),
    "far_margin": (8, 0),
    "braking_gain": (0.2, 0),
    "coasting_braking": (0.02, 0),
    "coasting_band": (0.1, 0),
}
OSCILLATIONS = (60, 3.0), (120, 3.0), (120, 1.0)  # period in s, amplitude in m/s
MAX_AMPLIFICATION, AMPLIFICATION_PRICE = 0.97, 100.0


def compute_mean_return(task: Traffic, tuned: Tuned, time_gap: float) -> float:
    control = task.params.control
    guard = control.guard._replace(max_time_gap=time_gap)
    control = control._replace(guard=guard, tuned=tuned.create_params())
    task.params = task.params._replace(
        control=control, min_time_gap=time_gap, has_baseline_car=False
    )
    no_correction = np.zeros((EPISODE_COUNT, 1), np.float32)
    rollout = generate_rollout(task, lambda obs: no_correction, EPISODE_COUNT, Seed(0))
    return sum(float(step.reward.mean()) for step, _ in islice(rollout, task.max_steps))


def compute_amplification(task: Traffic, tuned: Tuned, time_gap: float) -> float:
    """Return the largest ratio of the car's speed variation to an oscillating leader's."""
    config = task.config.model_copy(update={"tuned": tuned, "time_gap": time_gap})
    controller, time, ratios = TunedController(config), np.arange(0, 360, config.dt), []
    for period, amplitude in OSCILLATIONS:
        speed = 20 + amplitude * np.sin(2 * np.pi * time / period)
        result = drive(config, Leader.from_speeds("oscillating", speed, config.dt), controller)
        is_steady = result.time >= 120
        ratios.append(result.speed[is_steady].std() / result.leader_speed[is_steady].std())
    return float(max(ratios))


def tune_gains(task: Traffic, index: int) -> np.ndarray:
    """Return the gains for TUNED_TIME_GAPS[index]. String stability is a penalized constraint."""
    time_gap, (steps, lower_bounds) = TUNED_TIME_GAPS[index], np.transpose(list(SEARCH.values()))

    def compute_loss(scaled_gains: np.ndarray) -> float:
        gains = (scaled_gains * steps).tolist()
        tuned = Tuned(**{name: Schedule(g, g, g) for name, g in zip(SEARCH, gains, strict=True)})
        excess = max(compute_amplification(task, tuned, time_gap) - MAX_AMPLIFICATION, 0)
        return AMPLIFICATION_PRICE * excess - compute_mean_return(task, tuned, time_gap)

    start = np.array([getattr(task.config.tuned, name)[index] for name in SEARCH]) / steps
    bounds = [(bound, None) for bound in lower_bounds / steps]
    options = {"maxfev": EVALUATION_COUNT}
    result = minimize(compute_loss, start, method="COBYQA", bounds=bounds, options=options)
    before = -compute_loss(start)
    print(
        f"# At {time_gap:g} s, the return rose from {before:.2f} to {-result.fun:.2f}", flush=True
    )
    return result.x * steps


def main() -> None:
    task = create_config(["algo=ppo", "env=traffic", "env.max_steps=600", *sys.argv[1:]], {}).task
    gains = np.transpose([tune_gains(task, index) for index in range(len(TUNED_TIME_GAPS))])
    print("tuned:")
    for name, values in zip(SEARCH, gains, strict=True):
        print(f"  {name}: {[float(f'{value:.3g}') for value in values.round(5)]}")


if __name__ == "__main__":
    main()
