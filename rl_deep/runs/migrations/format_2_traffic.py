"""From format 2 to format 3, for `traffic`: its observations stay, behind the new guard."""

import re
from typing import Any

import torch

type Contents = dict[str, Any]

_GUARD_KEYS = "dt", "min_gap", "max_gap", "max_time_gap", "catch_up", "max_acceleration"
_PREVIEW_SHARES = 1 / 20, 1 / 10, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 5 / 6, 1
_TUNED = {
    "speed_gain": [0.203, 0.153, 0.122],
    "acceleration_gain": [0.455, 0.395, 0.334],
    "mean_3_gain": [-0.0365, -0.0315, -0.029],
    "mean_10_gain": [-0.0224, -0.00804, 0.00067],
    "mean_40_gain": [0.0327, 0.0292, 0.0274],
    "gap_gain": [0.0106, 0.00678, 0.00446],
    "standstill_gap": [6.0, 6.0, 20.9],
    "time_gap": [2.12, 3.4, 4.14],
    "far_gain": [0.00453, 0.0154, 0.0114],
    "far_margin": [0.954, 6.77, 11.2],
    "braking_gain": [0.0, 0.00033, 0.0511],
    "coasting_braking": [0.304, 0.284, 0.282],
    "coasting_band": [0.367, 0.378, 0.41],
}


def _create_control_settings(old: Contents, horizons: list[float]) -> Contents:
    return {
        "min_gap": max(old["min_gap"], 3.5),
        "max_gap": 180.0,
        "max_time_gap": min(max(old["max_time_gap"], 2.5), 6.0),
        "catch_up": old["catch_up"],
        "max_acceleration": old["max_acceleration"],
        "max_braking": 6.0,
        "planned_braking": 5.0,
        "leader_braking": max(old["leader_braking"], 5.0),
        "radar_range": 200.0,
        "residual": False,
        "tuned": {name: list(gains) for name, gains in _TUNED.items()},
        "legacy_inputs": {
            "horizons": horizons,
            **{key: old[key] for key in ("min_gap", "max_gap", "max_time_gap")},
        },
    }


def upgrade_env(env: Contents) -> None:
    dt, preview = env["dt"], env["preview"]
    steps = {max(round(preview * share / dt), 1) for share in _PREVIEW_SHARES if preview >= dt}
    env |= _create_control_settings(env, [dt * step for step in sorted(steps)])
    env |= {
        "dt": 0.5 if dt >= 0.5 else 0.2 if dt >= 0.2 else 0.1,
        "time_gap": env["max_time_gap"],
        "set_speed": None,
        "car": {"lag": 0.4, "delay": 0.1, "gap_noise": 0.5, "speed_noise": 0.2},
        "forecast": "exact",
        "wrong_forecast": {
            "time_std": 0.0,
            "time_correlation": 120.0,
            "speed_std": 0.0,
            "speed_correlation": 20.0,
        },
        "settling_seconds": 120.0,
        "braking_price": 0.0,
        "excess_gap_price": 0.0,
    }


def upgrade_guard(policy: Contents) -> None:
    _, (_, numbers) = policy["actions"]["guard"]
    old = dict(zip(_GUARD_KEYS, numbers, strict=False), leader_braking=numbers[-1])
    names = " ".join(policy["observations"]["names"])
    horizons = [float(seconds) for seconds in re.findall(r"in the next (\S+) s", names)]
    settings = _create_control_settings(old, horizons) | {"preview": 0.0}
    policy["actions"]["guard"] = {"task": "traffic", "settings": settings}


def upgrade_envs(envs: Contents, settings: Contents) -> None:
    """Continue the running episodes on an ideal car, with a memory that fits their observations."""
    row, speed, gap, grade, acceleration = envs["state"].T[:5]
    obs = envs["obs"].to(speed.dtype).T
    leader_speed, time_gap = speed + obs[1], settings["max_time_gap"]
    episode = 0, time_gap, 0, 0, 1, 0, 6
    car = speed, -gap, acceleration, 0, acceleration, acceleration
    memory = 1, 1, 0, speed, acceleration, 41, time_gap, grade, acceleration, 0, 0, 0
    leader = gap, leader_speed, gap, leader_speed, obs[5], obs[6], *(speed + obs[7:11])
    follower = *car, *memory, *leader, *[0] * 13  # the rest concern a forecast
    columns = row, *episode, *follower, *follower
    envs["state"] = torch.stack([torch.zeros_like(speed) + column for column in columns], 1)
