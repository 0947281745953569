"""A car with a delayed, lagging actuator and a noisy radar."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.ops import clip, exp, maximum, minimum, where
from rl_deep.engine.records import create_reader, create_writer
from rl_deep.engine.types import Array, Value
from rl_deep.settings import Settings
from rl_deep.vehicles.fuel import VehicleModel, compute_consumption_rate, compute_max_acceleration

CAR_STEP = 0.1  # s
# The cars that the guard allows for.
MAX_LAG, MAX_DELAY = 0.5, 0.2  # s
MAX_GAP_NOISE, MAX_SPEED_NOISE = 0.5, 0.2  # standard deviations, in m and m/s


class CarSettings(Settings):
    lag: Annotated[float, Field(ge=0, le=MAX_LAG)]
    delay: Annotated[float, Field(ge=0, le=MAX_DELAY)]
    gap_noise: Annotated[float, Field(ge=0, le=MAX_GAP_NOISE)]
    speed_noise: Annotated[float, Field(ge=0, le=MAX_SPEED_NOISE)]


class Actuator(NamedTuple):
    response: Value  # the fraction of the acceleration error that one step removes
    delay_steps: Value
    max_braking: Value


class CarState(NamedTuple):
    speed: Value
    position: Value
    acceleration: Value  # during the last step
    consumption: Value  # so far, in g or Wh
    last_request: Value
    second_last_request: Value


def create_actuator(lag: Value, delay: Value, max_braking: Value) -> Actuator:
    return Actuator(1 - exp(-CAR_STEP / maximum(lag, 1e-3)), delay / CAR_STEP, max_braking)


def step_car(
    vehicle: VehicleModel, actuator: Actuator, car: CarState, request: Value, grade: Value
) -> CarState:
    """Advance by CAR_STEP, at the mid-point speed. A fractional delay mixes two requests."""
    arrived = (
        request
        + minimum(actuator.delay_steps, 1.0) * (car.last_request - request)
        + maximum(actuator.delay_steps - 1, 0.0) * (car.second_last_request - car.last_request)
    )
    a = clip(
        car.acceleration + actuator.response * (arrived - car.acceleration),
        -actuator.max_braking,
        compute_max_acceleration(vehicle, car.speed, grade),
    )
    a = maximum(a, -car.speed / CAR_STEP)
    mid_speed = car.speed + a * CAR_STEP / 2
    return CarState(
        maximum(car.speed + a * CAR_STEP, 0.0),
        car.position + mid_speed * CAR_STEP,
        a,
        car.consumption + compute_consumption_rate(vehicle, mid_speed, a, grade) * CAR_STEP,
        request,
        car.last_request,
    )


def measure_gap(gap: Value, error: Value, radar_range: Value) -> Value:
    """Return the radar's reading, which is infinite if no leader is in range."""
    return where(gap > radar_range, math.inf, gap + error)


read_car, write_car = create_reader(CarState), create_writer(CarState)


def _step_row(
    vehicle: VehicleModel, actuator: Actuator, rows: Array, request: float, grade: float
) -> None:
    write_car(rows, 0, step_car(vehicle, actuator, read_car(rows, 0), request, grade))


class Car:
    """One car, stepped from Python. `TrafficConfig.create_car` builds one from the settings."""

    def __init__(
        self,
        vehicle: VehicleModel,
        settings: CarSettings,
        max_braking: float,
        radar_range: float,
        speed: float,
        position: float,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.radar_range, self._rng = settings, radar_range, rng
        self.actuator = create_actuator(settings.lag, settings.delay, max_braking)
        self._rows = np.array([CarState(speed, position, 0, 0, 0, 0)], float)
        self._step = bind_kernel(_step_row, vehicle, self.actuator)

    @property
    def state(self) -> CarState:
        return CarState(*self._rows[0].tolist())

    def step(self, request: float, grade: float = 0.0) -> CarState:
        """Advance by CAR_STEP with `request` in m/s², on `grade` in radians."""
        self._step(self._rows, float(request), float(grade))
        return self.state

    def measure(self, gap: float, leader_speed: float) -> tuple[float, float] | tuple[None, None]:
        """Return the radar's gap and leader speed, or two None if the leader is out of range."""
        gap_error, speed_error = self._rng.standard_normal(2).tolist()
        gap = measure_gap(gap, self.settings.gap_noise * gap_error, self.radar_range)
        if gap == math.inf:
            return None, None
        return gap, leader_speed + self.settings.speed_noise * speed_error
