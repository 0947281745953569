"""The arrays through which the kernels of `traffic` read leaders, roads and forecasts."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.types import Value
from rl_deep.vehicles.car import CAR_STEP
from rl_deep.vehicles.fuel import compute_distance_price
from rl_deep.vehicles.guard import MIN_TIME_GAP
from rl_deep.vehicles.leaders import Leader, compute_ema, integrate_speed
from rl_deep.vehicles.motion import ROAD_STEP, LeaderRow, Params, Prices, compute_baseline_rewards
from rl_deep.vehicles.traffic_config import TrafficConfig

ROAD_MARGIN = 2000.0  # m of road before each leader's start, where its follower begins
REWARD_UNITS = {"g": 1.0, "Wh": 3.0}  # a gram of petrol does about 3 Wh of work
ERROR_SCALES = (0.4, 1.3)  # the range of a leader's forecast error, relative to the settings'


def create_params(config: TrafficConfig, leaders: Sequence[Leader], recorded_count: int) -> Params:
    """The first `recorded_count` of `leaders` are recorded drives, and the rest are generated."""
    dt, vehicle, stride = config.dt, config.vehicle.create_model(), round(1 / config.dt)
    compute_rewards = bind_kernel(compute_baseline_rewards, vehicle, dt)
    rng = np.random.default_rng(config.leader_seed)
    lost_forecast = np.full(config.forecast_size * stride, np.nan)
    is_graded = any(leader.road.grades.any() for leader in leaders)
    tables, start_rows, roads, exact_forecasts, wrong_forecasts = [], [], [], [], []
    row_count, road_size, forecast_index = 0, 0, len(lost_forecast)
    for leader in leaders:
        # After its trace, a leader holds its last speed.
        speed = np.pad(leader.speed, (0, max(config.max_steps + 1 - len(leader.speed), 0)), "edge")
        distance = integrate_speed(speed, dt)
        gap_price = compute_distance_price(vehicle, cast(Value, compute_ema(speed, 40 / dt)))
        columns: dict[str, ArrayLike] = {
            "speed": speed,
            "position": distance + road_size * ROAD_STEP + ROAD_MARGIN,
            "gap_price": config.gap_credit * gap_price,
            "baseline_reward": np.zeros(len(speed)),
            "forecast_index": (forecast_index + np.arange(len(speed))) * config.has_preview,
        }
        tables.append(np.column_stack([columns[name] for name in LeaderRow._fields]))
        start_rows.append(row_count + np.arange(max(len(leader.speed) - config.max_steps, 1)))
        row_count += len(speed)
        if is_graded:
            ends = leader.position[0] - ROAD_MARGIN, leader.position[-1] + 2 * ROAD_STEP
            roads.append(np.interp(np.arange(*ends, ROAD_STEP), *leader.road))
            road_size += len(roads[-1])
        if config.has_preview:
            past = compute_ema(speed, 10 / dt)
            smoothed = compute_ema(past[::-1], min(10, config.horizons[-1] / 4) / dt)[::-1].copy()
            grades = np.interp(leader.position[0] + distance, *leader.road)
            rewards = tables[-1][:, LeaderRow._fields.index("baseline_reward")]
            compute_rewards(tables[-1], smoothed, grades, rewards)
            exact_forecasts.append(exact := np.pad(speed, (0, len(lost_forecast)), "edge"))
            scale = rng.uniform(*ERROR_SCALES)
            wrong_forecasts.append(config.wrong_forecast.distort(exact, dt, rng, scale))
            forecast_index += len(exact)
    if 0 < recorded_count < len(leaders):
        start_rows = _mix_start_rows(start_rows, recorded_count, config.generated_share)
    return Params(
        table=np.concatenate(tables),
        start_rows=np.concatenate(start_rows),
        road=np.concatenate(roads or [np.zeros(2)]),
        forecasts=np.concatenate([lost_forecast, *exact_forecasts, *wrong_forecasts]),
        wrong_forecast_offset=forecast_index - len(lost_forecast),
        forecast_stride=stride,
        dt=dt,
        car_step_count=round(dt / CAR_STEP),
        min_time_gap=MIN_TIME_GAP,
        reward_unit=REWARD_UNITS[config.vehicle.unit],
        vehicle=vehicle,
        control=config.create_control_params(),
        prices=Prices(*(getattr(config, f"{name}_price") for name in Prices._fields)),
        has_baseline_car=not config.has_preview,
    )


def _mix_start_rows(
    start_rows: list[NDArray[np.int64]], recorded_count: int, generated_share: float
) -> list[NDArray[np.int64]]:
    """Resample both groups of rows evenly, so that `generated_share` of all are generated."""
    groups = map(np.concatenate, (start_rows[:recorded_count], start_rows[recorded_count:]))
    total = sum(map(len, start_rows))
    generated_size = int(generated_share * total)
    sizes = total - generated_size, generated_size
    return [g[np.arange(n) * len(g) // max(n, 1)] for g, n in zip(groups, sizes, strict=True)]
