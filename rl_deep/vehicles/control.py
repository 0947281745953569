"""One decision of a controller: what a policy observes, and how its action becomes a request.

Training, `Controller` and the ONNX export all run `update_memory` and then these functions.
"""

import math
from typing import Annotated, NamedTuple

from pydantic import Field

from rl_deep.engine.ops import clip, maximum, minimum, where
from rl_deep.engine.records import create_writer
from rl_deep.engine.types import Array, Index, Value
from rl_deep.settings import Positive, Settings
from rl_deep.vehicles.drivers import (
    MAX_COMFORTABLE_BRAKING,
    Tuned,
    TunedParams,
    apply_coasting_band,
    compute_comfort_limit,
    compute_required_braking,
    compute_smallest_gap,
    compute_tuned_request,
)
from rl_deep.vehicles.forecast import (
    FORECAST_SECONDS,
    HORIZONS,
    Forecast,
    Plan,
    compute_plan,
    create_empty_plan,
    get_forecast_speed,
    integrate_forecast,
    predict_leader,
)
from rl_deep.vehicles.guard import (
    GuardParams,
    GuardSettings,
    compute_catch_up_floor,
    compute_collision_limit,
    compute_largest_gap,
    compute_speed_limit,
)
from rl_deep.vehicles.memory import Memory, compute_activity, is_valid

PLAN_WEIGHT = 0.9  # of the plan on a forecast in the base request; `tuned` has the rest
MAX_PREVIEW = 600  # s


class Kinematics(NamedTuple):
    """The first entries of every observation."""

    speed: Value
    relative_speed: Value
    gap: Value
    grade: Value
    acceleration: Value
    leader_acceleration: Value
    mean_abs_leader_acceleration: Value
    relative_mean_speed_3: Value
    relative_mean_speed_10: Value
    relative_mean_speed_40: Value
    relative_mean_speed_160: Value


class Features(NamedTuple):
    kinematics: Kinematics
    time_gap: Value
    corridor_position: Value
    near_margin: Value
    far_margin: Value
    required_braking: Value
    comfort_limit: Value
    last_request: Value
    base_request: Value


class PreviewFeatures(NamedTuple):
    """A mean speed for each horizon follows these."""

    features: Features
    plan: Plan
    forecast_error: Value
    mean_abs_forecast_error: Value


KINEMATICS_NAMES = (
    "speed, m/s",
    "leader's speed less own speed, m/s",
    "gap from bumper to bumper, m",
    "road grade, radians",
    "own acceleration in the last step, m/s²",
    "leader's acceleration in the last step, m/s²",
    "leader's mean absolute acceleration, fading over 40 s, m/s²",
    *(f"leader's mean speed, fading over {s} s, less own speed, m/s" for s in (3, 10, 40, 160)),
)
FEATURE_NAMES = (
    *KINEMATICS_NAMES,
    "time gap that the driver chose, s",
    "position in the corridor of gaps, from 0 (near) to 1 (far)",
    "gap less the smallest gap, up to 40, m",
    "largest gap less the gap, up to 40, m",
    "braking required to avoid the leader, m/s²",
    "largest request that brakes in time, m/s²",
    "last request, m/s²",
    "base request, m/s²",
)
PREVIEW_NAMES = (
    *FEATURE_NAMES,
    "weight of the plan, from 0 (as when the forecast is lost) to 1",
    *(
        f"{bound} acceleration that stays in the corridor over {span} the forecast, m/s²"
        for span in ("all of", "a quarter of")
        for bound in ("least", "greatest")
    ),
    "planned acceleration, m/s²",
    "forecast for now less the leader's speed, m/s",
    "mean absolute error of the forecast, m/s",
)
LEGACY_COLUMN, PREVIEW_COLUMN = len(KINEMATICS_NAMES), len(PREVIEW_NAMES)
write_kinematics, write_features = create_writer(Kinematics), create_writer(Features)
write_preview_features = create_writer(PreviewFeatures)


class LegacyInputs(Settings):
    """What defined the observation of a policy that was trained before format 3."""

    horizons: Annotated[
        tuple[Annotated[Positive, Field(le=2 * MAX_PREVIEW)], ...], Field(max_length=9)
    ]
    min_gap: Positive
    max_gap: Positive
    max_time_gap: Positive


class LegacyParams(NamedTuple):
    is_used: bool = False
    horizon_count: int = 0
    horizons: tuple[float, ...] = (0.0,) * 9  # padded, so that one compilation serves every count
    min_gap: float = 0.0
    max_gap: float = 0.0
    max_time_gap: float = 0.0


class ControlParams(NamedTuple):
    guard: GuardParams
    tuned: TunedParams
    is_residual: bool
    has_preview: bool
    horizons: tuple[int, ...]
    legacy: LegacyParams


class ControlSettings(GuardSettings):
    """The settings that a trained policy needs in order to drive. Its policy.pt holds them."""

    preview: Annotated[float, Field(ge=0, le=MAX_PREVIEW)]
    residual: bool
    tuned: Tuned
    legacy_inputs: LegacyInputs | None

    @property
    def has_preview(self) -> bool:
        return bool(self.legacy_inputs.horizons) if self.legacy_inputs else self.preview > 0

    @property
    def horizons(self) -> tuple[int, ...]:
        return tuple(max(round(h * self.preview / FORECAST_SECONDS), 1) for h in HORIZONS)

    @property
    def forecast_size(self) -> int:
        legacy_horizons = self.legacy_inputs.horizons if self.legacy_inputs else ()
        return math.ceil(max(FORECAST_SECONDS, *self.horizons, *legacy_horizons)) + 1

    def create_control_params(self) -> ControlParams:
        legacy = LegacyParams()
        if inputs := self.legacy_inputs:
            count = len(inputs.horizons)
            horizons = inputs.horizons + legacy.horizons[count:]
            legacy = LegacyParams(
                True, count, horizons, inputs.min_gap, inputs.max_gap, inputs.max_time_gap
            )
        return ControlParams(
            guard=self.create_guard_params(),
            tuned=self.tuned.create_params(),
            is_residual=self.residual,
            has_preview=self.has_preview and not legacy.is_used,
            horizons=self.horizons,
            legacy=legacy,
        )

    def list_observation_names(self) -> list[str]:
        if not self.has_preview:
            return list(KINEMATICS_NAMES if self.legacy_inputs else FEATURE_NAMES)
        horizons = self.legacy_inputs.horizons if self.legacy_inputs else self.horizons
        means = [f"leader's mean speed in the next {h:g} s less own speed, m/s" for h in horizons]
        if not self.legacy_inputs:
            return [*PREVIEW_NAMES, *means]
        return [
            *KINEMATICS_NAMES,
            *means,
            "the most steady acceleration that keeps twice min_gap at those times, m/s²",
            "the least that keeps within today's largest gap at those times, m/s²",
        ]


def compute_optional_plan(params: ControlParams, memory: Memory, forecast: Forecast) -> Plan:
    if params.has_preview:
        return compute_plan(params.guard, params.horizons, memory, forecast)
    return create_empty_plan(0 * memory.speed)


def _compute_base_request(params: ControlParams, memory: Memory, plan: Plan) -> Value:
    request = compute_tuned_request(params.tuned, params.guard, memory)
    return request + PLAN_WEIGHT * plan.weight * (plan.acceleration - request)


def _write_legacy_preview(
    obs: Array, i: Index, legacy: LegacyParams, memory: Memory, forecast: Forecast
) -> None:
    v, leader = memory.speed, memory.leader
    high, low = 0 * v + 1, 0 * v - 1
    largest_gap = maximum(legacy.max_time_gap * v, legacy.max_gap)
    for k in range(legacy.horizon_count):
        h = legacy.horizons[k]
        seconds = math.ceil(h)
        overshoot = (seconds - h) * get_forecast_speed(forecast, seconds)
        mean_speed = (integrate_forecast(forecast, 0, seconds) - overshoot) / h
        relative_speed = where(is_valid(mean_speed), mean_speed, leader.speed) - v
        obs[i, LEGACY_COLUMN + k] = relative_speed
        gap = leader.gap + relative_speed * h
        high = minimum(2 * (gap - 2 * legacy.min_gap) / (h * h), high)
        low = maximum(2 * (gap - largest_gap) / (h * h), low)
    if legacy.horizon_count:
        obs[i, LEGACY_COLUMN + legacy.horizon_count] = maximum(high, -1.0)
        obs[i, LEGACY_COLUMN + legacy.horizon_count + 1] = minimum(low, 1.0)


def write_observation(
    obs: Array, i: Index, params: ControlParams, memory: Memory, plan: Plan, forecast: Forecast
) -> None:
    guard, v, leader = params.guard, memory.speed, memory.leader
    kinematics = Kinematics(
        v,
        leader.speed - v,
        leader.gap,
        memory.grade,
        memory.acceleration,
        leader.acceleration,
        leader.mean_abs_acceleration,
        leader.mean_speed_3 - v,
        leader.mean_speed_10 - v,
        leader.mean_speed_40 - v,
        leader.mean_speed_160 - v,
    )
    if params.legacy.is_used:
        write_kinematics(obs, i, kinematics)
        _write_legacy_preview(obs, i, params.legacy, memory, forecast)
        return

    near_margin = leader.gap - compute_smallest_gap(guard, v, leader.speed)
    far_margin = compute_largest_gap(guard, memory.time_gap, v) - leader.gap
    features = Features(
        kinematics,
        memory.time_gap,
        clip(near_margin / maximum(near_margin + far_margin, 5.0), -0.5, 1.5),
        clip(near_margin, -20.0, 40.0),
        clip(far_margin, -20.0, 40.0),
        minimum(compute_required_braking(guard, memory), MAX_COMFORTABLE_BRAKING),
        compute_comfort_limit(guard, memory),
        memory.last_request,
        _compute_base_request(params, memory, plan),
    )
    if not params.has_preview:
        write_features(obs, i, features)
        return

    error = memory.forecast_error
    write_preview_features(obs, i, PreviewFeatures(features, plan, error.current, error.mean_abs))
    travel, previous = 0 * v, 0
    for k, h in enumerate(params.horizons):
        travel, previous = travel + integrate_forecast(forecast, previous, h), h
        mean_speed = predict_leader(memory, forecast, h, travel).travel / h
        obs[i, PREVIEW_COLUMN + k] = where(is_valid(mean_speed), mean_speed, leader.speed) - v


def shape_request(params: ControlParams, memory: Memory, request: Value, limit: Value) -> Value:
    """Apply the coasting band of `tuned`, and then `limit`, from `compute_comfort_limit`."""
    request = apply_coasting_band(params.tuned, memory, request)
    return clip(request, -MAX_COMFORTABLE_BRAKING, limit)


def scale_correction(
    params: ControlParams, correction: Value, mean_abs_acceleration: Value, plan_weight: Value
) -> Value:
    """Leave a calm leader to `tuned`, which is string stable. So too a lost forecast."""
    if params.has_preview:
        correction = where(plan_weight > 0, correction, 0.0)
    return correction * compute_activity(mean_abs_acceleration)


def correct_base_request(
    params: ControlParams, memory: Memory, plan: Plan, correction: Value
) -> Value:
    correction = scale_correction(
        params, correction, memory.leader.mean_abs_acceleration, plan.weight
    )
    request = _compute_base_request(params, memory, plan) + correction
    return shape_request(params, memory, request, compute_comfort_limit(params.guard, memory))


def propose_request(params: ControlParams, memory: Memory, plan: Plan, action: Value) -> Value:
    """Return the request that `action` stands for, before the guard."""
    return correct_base_request(params, memory, plan, action) if params.is_residual else action


def guard_request(guard: GuardParams, memory: Memory, request: Value) -> Value:
    """Return the request nearest to `request` that keeps up, and is safe. Safety has priority."""
    v, leader, peak, worst = memory.speed, memory.leader, memory.request_peak, memory.worst_case
    has_leader, has_failure = memory.has_leader > 0, memory.has_failure > 0
    request = where(request == request, request, -guard.max_braking)  # false for NaN
    floor = compute_catch_up_floor(guard, memory.time_gap, v, leader.gap, leader.speed)
    request = where(has_leader, maximum(request, floor), guard.catch_up)
    request = where(has_failure, minimum(request, 0.0), request)

    pending = maximum(maximum(peak.current, peak.previous), memory.acceleration)
    limit = compute_collision_limit(guard, v, pending, worst.gap, worst.leader_speed)
    request = where(has_leader | has_failure, minimum(request, limit), request)
    request = minimum(request, compute_speed_limit(guard, v, pending, memory.set_speed))
    return maximum(request, -guard.max_braking)
