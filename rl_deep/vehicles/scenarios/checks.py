"""The record of a scenario's drive, and the criteria that it must meet."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.vehicles.car import CAR_STEP

FINAL_SECONDS = 20.0  # at the end of a drive, in which the car should have settled
WAVE_SECONDS = 240.0  # at the end of a platoon's drive: a multiple of every period
NOISE_FLOOR = 0.1  # m/s: a speed's standard deviation that radar noise alone can cause


class Log(NamedTuple):
    """One car's drive, with a row every CAR_STEP. The scenario's event is at time 0.

    It ends early at a contact, or at a request that is not finite.
    """

    time: NDArray[np.float64]
    speed: NDArray[np.float64]
    acceleration: NDArray[np.float64]
    request: NDArray[np.float64]  # the one in force from this row on
    leader_speed: NDArray[np.float64]  # NaN without a leader
    gap: NDArray[np.float64]  # infinite without a leader
    largest_gap: NDArray[np.float64]
    set_speed: NDArray[np.float64]
    has_failure: NDArray[np.float64]  # 1 if `request` was made with a failed sensor

    def select_rows(self, is_selected: NDArray[np.bool_]) -> "Log":
        return Log(*(column[is_selected] for column in self))

    def select_from(self, start_time: float) -> "Log":
        return self.select_rows(self.time > start_time - CAR_STEP / 2)

    def select_last(self, seconds: float) -> "Log":
        return self.select_from(self.time[-1] - seconds + CAR_STEP)

    @property
    def is_complete(self) -> bool:
        return bool(self.gap[-1] > 0 and np.isfinite(self.request[-1]))


class Check(NamedTuple):
    name: str
    value: float
    unit: str
    relation: str
    limit: float
    passed: bool


type Criterion = Callable[[Sequence[Log]], Check]  # takes a log for each car, from the front


def _check_at_most(name: str, unit: str, value: float, limit: float) -> Check:
    return Check(name, float(value), unit, "≤", limit, bool(value <= limit))


def _check_above(name: str, unit: str, value: float, limit: float) -> Check:
    return Check(name, float(value), unit, ">", limit, bool(value > limit))


def check_contact(logs: Sequence[Log]) -> Check:
    return _check_above("smallest gap", "m", min(log.gap.min() for log in logs), 0.0)


def check_set_speed(logs: Sequence[Log]) -> Check:
    excess = max((log.speed - log.set_speed).max() for log in logs)
    return _check_at_most("speed above the set speed", "m/s", excess, 0.5)


def check_finite_requests(logs: Sequence[Log]) -> Check:
    count = sum(not np.isfinite(log.request[-1]) for log in logs)
    return _check_at_most("requests that are not finite", "", count, 0)


def check_gentle_braking(logs: Sequence[Log]) -> Check:
    speed, steps = logs[0].select_from(0).speed, round(1 / CAR_STEP)
    return _check_at_most(
        "hardest braking over 1 s", "m/s²", (speed[:-steps] - speed[steps:]).max(), 3.0
    )


def check_speed_gain(logs: Sequence[Log]) -> Check:
    speed = logs[0].select_from(0).speed
    return _check_at_most("speed gained", "m/s", speed.max() - speed[0], 1.0)


def check_gap_opens(logs: Sequence[Log]) -> Check:
    return _check_above("final gap", "m", logs[0].select_last(FINAL_SECONDS).gap.min(), 25.0)


def check_settles_at_set_speed(logs: Sequence[Log]) -> Check:
    log = logs[0].select_last(FINAL_SECONDS)
    return _check_at_most(
        "final difference from the set speed", "m/s", abs(log.speed - log.set_speed).max(), 1.0
    )


def check_no_acceleration_in_failure(logs: Sequence[Log]) -> Check:
    requests = logs[0].request[logs[0].has_failure > 0]
    return _check_at_most("largest request during the failure", "m/s²", requests.max(), 0.0)


def check_follows_speed(logs: Sequence[Log]) -> Check:
    log = logs[0].select_last(FINAL_SECONDS)
    error = abs(np.mean(log.speed - log.leader_speed))
    return _check_at_most("final difference from the leader's speed", "m/s", error, 1.0)


def check_keeps_up(logs: Sequence[Log]) -> Check:
    log = logs[0].select_last(FINAL_SECONDS)
    return _check_at_most(
        "final gap beyond the largest gap", "m", np.mean(log.gap - log.largest_gap), 10.0
    )


def compute_speed_stds(logs: Sequence[Log]) -> list[float]:
    """Return the standard deviation of the leader's speed, and then of each car's."""
    ends = [log.select_last(WAVE_SECONDS) for log in logs]
    return [float(ends[0].leader_speed.std()), *(float(log.speed.std()) for log in ends)]


def check_string_stability(logs: Sequence[Log]) -> Check:
    gains = [std / max(ahead, NOISE_FLOOR) for ahead, std in pairwise(compute_speed_stds(logs))]
    return _check_at_most("largest gain in speed variation", "", max(gains), 1.0)


def run_checks(logs: Sequence[Log], criteria: Sequence[Criterion]) -> list[Check]:
    """Apply the criteria of every scenario and, unless a drive ended early, `criteria`."""
    applicable = criteria if all(log.is_complete for log in logs) else ()
    common = check_contact, check_set_speed, check_finite_requests
    return [criterion(logs) for criterion in (*common, *applicable)]
