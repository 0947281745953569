"""Driving behind a whole trace, and scoring the drive."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rl_deep.engine.jit import bind_kernel
from rl_deep.vehicles.car import (
    CAR_STEP,
    Actuator,
    CarSettings,
    CarState,
    read_car,
    step_car,
    write_car,
)
from rl_deep.vehicles.controller import Controller
from rl_deep.vehicles.fuel import (
    GRAMS_PER_GALLON,
    VehicleModel,
    compute_climb_consumption,
    compute_kinetic_consumption,
)
from rl_deep.vehicles.guard import compute_largest_gap
from rl_deep.vehicles.leaders import Floats, Leader, Road, integrate_speed
from rl_deep.vehicles.traffic_config import IDEAL_CAR, TrafficConfig

LITRES_PER_GALLON, KM_PER_MILE = 3.785411784, 1.609344
MIN_SECONDS, MIN_METRES, MIN_CONSUMPTION_PER_KM = 120, 500, 5.0  # for a saving to be meaningful
MIN_TIME_GAP_SPEED = 5.0  # m/s: the median time gap is taken above this

type Figures = dict[str, float | str | None]


class Decision(NamedTuple):
    """What a controller is given. `step_index` counts decisions, and is negative while settling."""

    step_index: int
    speed: float
    acceleration: float
    gap: float | None
    leader_speed: float | None
    grade: float


type Driver = Callable[[Decision], tuple[float, float]]  # → request, and the guard's change to it


@dataclass(frozen=True)
class Drive:
    """Arrays with an entry every CAR_STEP from the trace's start. A collision cuts them short."""

    config: TrafficConfig
    leader: Leader
    leader_speed: Floats
    gap: Floats
    speed: Floats
    position: Floats
    acceleration: Floats
    consumption: Floats  # so far, in g or Wh
    guard_change: Floats

    @property
    def time(self) -> Floats:
        return np.arange(len(self.speed), dtype=float) * CAR_STEP

    @property
    def metres(self) -> float:
        return float(self.position[-1] - self.position[0])

    @property
    def has_collided(self) -> bool:
        return bool(self.gap[-1] <= 0)

    def _compute_deficit(self, index: int) -> float:
        """Return the consumption that matching the leader's speed and height would take."""
        vehicle, position = self.config.vehicle.create_model(), self.position[index]
        ahead = np.linspace(position, position + self.gap[index], 200)
        height = float(np.trapezoid(np.interp(ahead, *self.leader.road), ahead))
        kinetic = compute_kinetic_consumption(vehicle, self.leader_speed[index])
        kinetic -= compute_kinetic_consumption(vehicle, self.speed[index])
        return float(kinetic + compute_climb_consumption(vehicle, height))

    def compute_consumption(self) -> float:
        """Return the g or Wh used, corrected for the speed and height at both ends."""
        return float(self.consumption[-1]) + self._compute_deficit(-1) - self._compute_deficit(0)

    def compute_consumption_per_km(self) -> float | None:
        return 1000 * self.compute_consumption() / self.metres if self.metres >= 1 else None

    def has_kept_up(self) -> bool:
        """Return whether the car ended within twice the largest gap at the leader's top speed."""
        config, top_speed = self.config, float(self.leader.speed.max())
        largest_gap = compute_largest_gap(config.create_guard_params(), config.time_gap, top_speed)
        return bool(self.gap[-1] <= max(2 * largest_gap, config.radar_range))

    def to_leader(self) -> Leader:
        steps = slice(None, None, round(self.config.dt / CAR_STEP))
        return Leader(self.leader.name, self.speed[steps], self.position[steps], self.leader.road)

    def _compute_consumption_figures(self) -> Figures:
        total, per_km = self.compute_consumption(), self.compute_consumption_per_km()
        if self.config.vehicle.unit == "Wh":
            return {"energy_wh": total, "wh_per_km": per_km}
        gallons_per_km = (per_km or 0) / GRAMS_PER_GALLON[self.config.vehicle.fuel]
        is_burning = gallons_per_km > 0
        return {
            "fuel_g": total,
            "g_per_km": per_km,
            "l_per_100km": 100 * LITRES_PER_GALLON * gallons_per_km if is_burning else None,
            "mpg": 1 / (KM_PER_MILE * gallons_per_km) if is_burning else None,
        }

    def compute_figures(self) -> Figures:
        speed, gap, second = self.speed, self.gap, round(1 / CAR_STEP)
        time_gaps, is_moving = gap / np.maximum(speed, 1), speed > 1
        is_fast = speed > MIN_TIME_GAP_SPEED
        # Jerk is that of half-second means, as trace.csv gives it, whatever env.dt is.
        jerk = np.diff(speed[:: second // 2], 2) / 0.5**2
        return {
            **self._compute_consumption_figures(),
            "distance_km": self.metres / 1000,
            "min_gap_m": float(gap.min()),
            "max_gap_m": float(gap.max()),
            "last_gap_m": float(gap[-1]),
            "min_time_gap_s": float(time_gaps[is_moving].min()) if is_moving.any() else None,
            "median_time_gap_s": float(np.median(time_gaps[is_fast])) if is_fast.any() else None,
            "hardest_braking_mps2": float((speed[:-second] - speed[second:]).max(initial=0)),
            "rms_acceleration_mps2": _compute_rms(self.acceleration[1:]),
            "rms_jerk_mps3": _compute_rms(jerk),
            "guard_pct": 100 * float(np.mean(self.guard_change > 1e-3)),
            "collision_time_s": float(self.time[-1]) if self.has_collided else None,
        }


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0


def _interpolate_grade(road: Road, position: float) -> float:
    """`np.interp` for one position, without the allocation that a kernel cannot make."""
    upper = min(int(np.searchsorted(road.positions, position)), len(road.positions) - 1)
    if upper == 0 or position > road.positions[upper]:
        return float(road.grades[upper])
    weight = (road.positions[upper] - position) / (
        road.positions[upper] - road.positions[upper - 1]
    )
    return float(road.grades[upper] + weight * (road.grades[upper - 1] - road.grades[upper]))


def _advance(
    vehicle: VehicleModel,
    actuator: Actuator,
    road: Road,
    rows: Floats,
    step_count: int,
    start: int,
    request: float,
) -> float:
    """Write the `step_count` rows after row `start`, and return the grade that the car ends on."""
    car = read_car(rows, start)
    for row in range(start + 1, start + step_count + 1):
        car = step_car(vehicle, actuator, car, request, _interpolate_grade(road, car.position))
        write_car(rows, row, car)
    return _interpolate_grade(road, car.position)


def simulate(
    config: TrafficConfig, leader: Leader, driver: Driver, car_settings: CarSettings, seed: int = 0
) -> Drive:
    """Settle behind a leader at the trace's first speed, and then follow the trace."""
    ratio, first_speed = round(config.dt / CAR_STEP), float(leader.speed[0])
    settling_steps = math.ceil(config.settling_seconds / config.dt)
    decisions = np.arange(-settling_steps, len(leader.speed) - 1)
    fine_steps = np.arange(-settling_steps * ratio, (len(leader.speed) - 1) * ratio + 1)
    leader_speed = np.interp(fine_steps / ratio, np.arange(len(leader.speed)), leader.speed)
    leader_position = integrate_speed(leader_speed, CAR_STEP)
    leader_position += leader.position[0] - leader_position[settling_steps * ratio]

    start_position = leader_position[0] - config.start_gap - config.start_time_gap * first_speed
    car = config.create_car(first_speed, start_position, seed, car_settings)
    rows, guard_change = np.empty((len(fine_steps), len(car.state))), np.zeros(len(fine_steps))
    rows[0], grade = car.state, float(np.interp(start_position, *leader.road))
    road = Road(*map(np.ascontiguousarray, leader.road))
    advance = bind_kernel(_advance, config.vehicle.create_model(), car.actuator, road, rows, ratio)
    end = 0
    for index in decisions.tolist():
        state = CarState(*rows[end].tolist())
        if (gap := leader_position.item(end) - state.position) <= 0:
            break
        radar_gap, radar_speed = car.measure(gap, leader_speed.item(end))
        decision = Decision(index, state.speed, state.acceleration, radar_gap, radar_speed, grade)
        request, change = driver(decision)
        grade = advance(end, request)
        guard_change[end + 1 : end + ratio + 1] = change
        end += ratio

    columns = dict(zip(CarState._fields, rows[: end + 1].T, strict=True))
    gaps = leader_position[: end + 1] - columns["position"]
    end = int(np.argmax(gaps <= 0)) if gaps.min() <= 0 else end
    scored = slice(min(settling_steps * ratio, end), end + 1)
    return Drive(
        config,
        leader,
        leader_speed[scored],
        gaps[scored],
        columns["speed"][scored],
        columns["position"][scored],
        columns["acceleration"][scored],
        columns["consumption"][scored] - columns["consumption"][scored.start],
        guard_change[scored],
    )


def drive(
    config: TrafficConfig,
    leader: Leader,
    controller: Controller,
    car_settings: CarSettings | None = None,
) -> Drive:
    """Drive `controller` through its public `step`. The noise is seeded by the leader's speeds."""
    dt, time_gap, set_speed = config.dt, config.time_gap, config.set_speed or math.inf
    seed, stride = round(1000 * float(leader.speed.sum())), round(1 / dt)
    settling_steps, span = math.ceil(config.settling_seconds / dt), config.forecast_size * stride
    forecasts = None
    if config.has_preview and config.forecast != "lost":
        speeds = np.pad(leader.speed, (settling_steps, span), "edge")
        rng, scale = np.random.default_rng([seed, 1]), float(config.forecast == "wrong")
        forecasts = config.wrong_forecast.distort(speeds, dt, rng, scale)

    def decide(decision: Decision) -> tuple[float, float]:
        index, speed, acceleration, gap, leader_speed, grade = decision
        forecast = None if forecasts is None else forecasts[settling_steps + index :][:span:stride]
        request = controller.step(
            dt, speed, acceleration, gap, leader_speed, set_speed, time_gap, grade, forecast
        )
        return request, abs(request - controller.proposal)

    controller.reset()
    return simulate(config, leader, decide, car_settings or config.car, seed)


def drive_baseline(config: TrafficConfig, leader: Leader) -> Drive:
    """Drive `idm` on an ideal car and without the guard. Savings are relative to this."""
    rule = config.create_rule("idm")

    def decide(decision: Decision) -> tuple[float, float]:
        gap = math.inf if decision.gap is None else decision.gap
        return rule(decision.speed, decision.leader_speed or 0.0, gap), 0.0

    return simulate(config, leader, decide, IDEAL_CAR)


def explain_missing_saving(ours: Drive, baseline: Drive) -> str | None:
    if ours.has_collided or baseline.has_collided:
        return "there was a collision" if ours.has_collided else "idm had a collision"
    leader, dt = ours.leader, ours.config.dt
    if (len(leader.speed) - 1) * dt < MIN_SECONDS:
        return f"the trace lasts under {MIN_SECONDS} s"
    if leader.position[-1] - leader.position[0] < MIN_METRES:
        return f"the trace covers under {MIN_METRES} m"
    if not (ours.has_kept_up() and baseline.has_kept_up()):
        return "the vehicle could not keep up"
    if (baseline.compute_consumption_per_km() or 0) < MIN_CONSUMPTION_PER_KM:
        return "idm consumes next to nothing"
    return None


def compute_saving_pct(ours: Drive, baseline: Drive) -> float | None:
    own, reference = ours.compute_consumption_per_km(), baseline.compute_consumption_per_km()
    if explain_missing_saving(ours, baseline) or own is None or reference is None:
        return None
    return 100 * (1 - own / reference)
