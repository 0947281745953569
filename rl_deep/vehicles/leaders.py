"""Leaders to follow, a generator of them, and wrong forecasts of them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.jit import compile_kernel
from rl_deep.settings import NonNegative, Positive, Settings

type Floats = NDArray[np.float64]

GAUSSIAN_PROCESS_SHARE = 0.35  # of the generated drivers. The others head for one speed at a time


class Road(NamedTuple):
    positions: Floats  # m
    grades: Floats  # radians


@dataclass(frozen=True)
class Leader:
    name: str
    speed: Floats  # m/s, every dt
    position: Floats  # m
    road: Road
    checksum: str = ""  # of a whole recorded drive: "SPEEDS.GRADES", whatever `dt` is

    @classmethod
    def from_speeds(
        cls, name: str, speed: Floats, dt: float, grade: Floats | None = None
    ) -> "Leader":
        """`grade` is in radians, at the leader's position at each step."""
        position = integrate_speed(speed, dt)
        if grade is None or not grade.any():
            return cls(name, speed, position, Road(np.zeros(1), np.zeros(1)))
        positions, first_indices = np.unique(position, return_index=True)
        return cls(name, speed, position, Road(positions, grade[first_indices]))

    def get_segment(self, start: int, stop: int | None, label: str) -> "Leader":
        steps = slice(start, stop)
        return Leader(f"{self.name} {label}", self.speed[steps], self.position[steps], self.road)

    def compute_hardest_braking(self, dt: float) -> float:
        return max(float(-np.diff(self.speed).min() / dt), 0.0)


def integrate_speed(speed: Floats, dt: float) -> Floats:
    """Return the distance covered at each sample, by the trapezoidal rule."""
    return np.append(0, np.cumsum((speed[1:] + speed[:-1]) / 2 * dt))


class ForecastErrors(Settings):
    """A forecast of v(t) is v(t + time_std·w(t)) + speed_std·n(t), for Gauss-Markov w and n."""

    time_std: NonNegative
    time_correlation: Positive
    speed_std: NonNegative
    speed_correlation: Positive

    def distort(self, speed: Floats, dt: float, rng: np.random.Generator, scale: float) -> Floats:
        """Return a forecast of `speed`, with both errors multiplied by `scale`."""
        time = np.arange(len(speed)) * dt
        shift = self.time_std * sample_gauss_markov(rng, len(speed), dt / self.time_correlation)
        bias = self.speed_std * sample_gauss_markov(rng, len(speed), dt / self.speed_correlation)
        return np.maximum(np.interp(time + scale * shift, time, speed) + scale * bias, 0)


class _Leg(NamedTuple):
    duration: float
    target_speed: float
    max_acceleration: float


def _sample_legs(rng: np.random.Generator, seconds: float) -> list[_Leg]:
    """Sample periods of one kind of traffic after another.

    Durations are exponential and targets wander, since a policy would learn any fixed rhythm, and
    then rely on it behind a real driver.
    """
    legs: list[_Leg] = []
    elapsed, target = 0.0, rng.uniform(0, 30)
    shares, assertiveness = rng.dirichlet([1.2, 2.0, 0.8]), rng.uniform(0.5, 1.2)
    while elapsed < seconds:
        kind = str(rng.choice(["free", "waves", "town"], p=shares))
        mean_speed, speed_std, mean_duration, median_acceleration = {
            "free": (rng.uniform(18, 34), rng.uniform(0.5, 3), rng.uniform(10, 30), 0.5),
            "waves": (rng.uniform(5, 26), rng.uniform(3, 9), rng.uniform(5, 20), 0.8),
            "town": (rng.uniform(8, 22), rng.uniform(1, 4), rng.uniform(8, 30), 1.2),
        }[kind]
        end_time = min(elapsed + rng.uniform(100, 600), seconds)
        while elapsed < end_time:
            duration = 4 + rng.exponential(mean_duration)
            acceleration = min(assertiveness * median_acceleration * rng.lognormal(0, 0.45), 3.0)
            if kind == "town" and target > 0 and rng.random() < 0.4:
                duration, target = target / acceleration + 2 + rng.exponential(12), 0.0
            else:
                correlation = 0.0 if kind == "town" else 0.65
                target = mean_speed + correlation * (target - mean_speed) + speed_std * rng.normal()
                target = min(max(target, 0), 37)
            legs.append(_Leg(duration, target, acceleration))
            elapsed += duration
    return legs


class _Driver(NamedTuple):
    approach_time: float  # s, to a target speed
    pedal_time: float  # s, to a requested acceleration


@compile_kernel
def _track_targets(
    driver: _Driver, targets: Floats, limits: Floats, noise: Floats, dt: float, speed: Floats
) -> None:
    """Write the `speed` of a driver who approaches each target, within `limits` on acceleration."""
    v, a = max(targets[0], 0.0), 0.0
    for t in range(len(speed)):
        speed[t] = v
        ceiling = min(limits[t], 25 / (v + 1))  # limited power
        request = (targets[t] - v) / driver.approach_time if targets[t] > 0 else -(v + 1) / 2
        request = min(max(request, -limits[t]), ceiling) + noise[t] * min(v / 5, 1)
        a += (request - a) * min(dt / driver.pedal_time, 1)
        v = max(v + max(a, -4.0) * dt, 0.0)


def _sample_wave_targets(rng: np.random.Generator, count: int, dt: float) -> Floats:
    """Sample a smooth Gaussian process: waves, on a mean speed that drifts."""
    time_constant = math.exp(rng.uniform(math.log(6), math.log(40))) / dt
    waves = compute_ema(sample_gauss_markov(rng, count, 1 / time_constant), time_constant / 2)
    drift = rng.uniform(0, 8) * sample_gauss_markov(rng, count, dt / 400)
    return np.clip(rng.uniform(8, 30) + drift + rng.uniform(1, 9) * waves, 0, rng.uniform(28, 37))


def _sample_speeds(rng: np.random.Generator, seconds: float, dt: float) -> Floats:
    count = round(seconds / dt) + 1
    if rng.random() < GAUSSIAN_PROCESS_SHARE:
        targets, limits = _sample_wave_targets(rng, count, dt), np.full(count, rng.uniform(1, 3))
    else:
        durations, targets, limits = np.transpose(_sample_legs(rng, seconds))
        legs = np.searchsorted(np.cumsum(durations[:-1]), np.arange(count) * dt)
        targets, limits = targets[legs], limits[legs]
    noise = rng.uniform(0.05, 0.35) * sample_gauss_markov(rng, count, dt / rng.uniform(2, 6))
    noise += rng.uniform(0, 0.4) * rng.normal(size=count)  # a speedometer's jitter
    driver, speed = _Driver(rng.uniform(3, 9), rng.uniform(0.7, 2.0)), np.empty(count)
    _track_targets(driver, targets, limits, noise, dt, speed)
    return speed


def generate_leaders(
    count: int, seconds: float, dt: float, hills: float, seed: int
) -> list[Leader]:
    """Generate free flow, waves and town driving. `hills` is the grade's standard deviation."""
    leaders = []
    for n, rng in enumerate(np.random.default_rng(seed).spawn(count)):
        speed = _sample_speeds(rng, seconds, dt)
        leader = Leader.from_speeds(f"generated {n}", speed, dt)
        if hills:
            positions = np.arange(0.0, leader.position[-1] + 50, 50)
            grades = np.arctan(hills * sample_gauss_markov(rng, len(positions), 50 / 800))
            leader = replace(leader, road=Road(positions, grades))
        leaders.append(leader)
    return leaders


def sample_gauss_markov(rng: np.random.Generator, size: int, rate: float) -> Floats:
    """Sample a stationary process of unit variance, with a time constant of 1 / `rate` steps."""
    decay, values = math.exp(-rate), rng.normal(size=size)
    values[1:] *= math.sqrt(1 - decay**2)
    _accumulate(values, decay)
    return values


def compute_ema(values: Floats, time_constant: float) -> Floats:
    """Return the exponential moving average from the first value. `time_constant` is in steps."""
    decay = math.exp(-1 / time_constant)
    offsets = (1 - decay) * (values - values[0])
    _accumulate(offsets, decay)
    average: Floats = values[0] + offsets
    return average


@compile_kernel
def _accumulate(values: Floats, decay: float) -> None:
    for t in range(1, len(values)):
        values[t] += decay * values[t - 1]
