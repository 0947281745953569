"""The dynamics of `lane`: a kinematic bicycle among slower cars, on a curved road.

Positions are measured along the road's center line, and to the left of it.
"""

import math
from typing import NamedTuple

from rl_deep.engine.ops import (
    batch_range,
    broadcast,
    clip,
    column_range,
    cos,
    maximum,
    minimum,
    sin,
    where,
)
from rl_deep.engine.random import RandomStream, sample_uniform
from rl_deep.engine.records import create_reader, create_tuple_writer, create_writer
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.builtin import Dynamics
from rl_deep.vehicles.drivers import IDMParams, compute_idm_request

DT = 0.2  # s
LANE_WIDTH, CAR_LENGTH, CAR_WIDTH, WHEELBASE = 3.7, 4.6, 2.0, 2.7  # m
MAX_ACCELERATION, MAX_BRAKING = 3.0, 7.0  # m/s², at full throttle and full brake
STEERING_LOCK = 0.5  # radians, at rest
RAY_ANGLES = (-150, -90, -45, -22, -11, -5, -2, 0, 2, 5, 11, 22, 45, 90, 150)  # degrees, leftwards
CURVATURE_DISTANCES = (0.0, 15.0, 35.0, 60.0)  # m ahead, at which the curvature is observed
LIDAR_RANGE, CAR_SPACING, RECYCLE_DISTANCE = 80.0, 110.0, 25.0  # m
CARS_PER_LANE = 2


class RoadParams(NamedTuple):
    lane_count: int
    max_curvature: float
    grip: float
    top_speed: float
    min_traffic_speed: float
    max_traffic_speed: float
    penalty: float
    chatter_price: float
    both_pedals_price: float
    ray_cos: Array
    ray_sin: Array


class Controls(NamedTuple):
    steering: Value
    throttle: Value
    brake: Value


class EgoState(NamedTuple):
    """The first columns of a state. Each other car's distance ahead and speed follow."""

    distance: Value
    offset: Value
    heading: Value
    speed: Value
    phase_1: Value  # the road's curvature is the sum of two sinusoids
    phase_2: Value
    wavenumber: Value
    steering: Value  # the controls of the last step
    throttle: Value
    brake: Value


class EgoObservation(NamedTuple):
    """The first columns of an observation. The curvatures, ranges and closing speeds follow."""

    speed: Value
    offset: Value
    heading: Value
    lane_offset: Value


EGO_SIZE, CURVATURE_COLUMN = len(EgoState._fields), len(EgoObservation._fields)
RANGE_COLUMN = CURVATURE_COLUMN + len(CURVATURE_DISTANCES)
CLOSING_SPEED_COLUMN = RANGE_COLUMN + len(RAY_ANGLES)

read_ego, write_ego = create_reader(EgoState), create_writer(EgoState)
_read_action = create_reader(Controls)
_write_controls = create_writer(Controls)
_write_ego_observation = create_tuple_writer(CURVATURE_COLUMN)


def get_distance_column(car: int) -> int:
    return EGO_SIZE + 2 * car


def get_speed_column(car: int) -> int:
    return EGO_SIZE + 2 * car + 1


def get_lane_center(car: int, lane_count: int) -> float:
    """Return the offset of the lane in which another car drives."""
    return (car // CARS_PER_LANE - (lane_count - 1) / 2) * LANE_WIDTH


def find_nearest_lane_center(offset: Value, lane_count: int) -> Value:
    edge = lane_count * LANE_WIDTH / 2
    return offset - ((clip(offset, 0.01 - edge, edge - 0.01) + edge) % LANE_WIDTH - LANE_WIDTH / 2)


def compute_road_curvature(ego: EgoState, distance_ahead: float, max_curvature: float) -> Value:
    angle = (ego.distance + distance_ahead) * ego.wavenumber
    return max_curvature * (0.6 * sin(angle + ego.phase_1) + 0.4 * sin(2.3 * angle + ego.phase_2))


def compute_steering_lock(v: Value) -> Value:
    """Return the wheel angle at full steering, which falls with speed."""
    return STEERING_LOCK / (1 + v * v / 50)


def compute_path_curvature(steering: Value, v: Value, grip: float) -> Value:
    """Beyond a lateral acceleration of `grip`, the tires slide and the car understeers."""
    wheel_angle, limit = steering * compute_steering_lock(v), grip / (v * v + 1e-6)
    return clip(sin(wheel_angle) / cos(wheel_angle) / WHEELBASE, -limit, limit)


def read_controls(action: Array, i: Index) -> Controls:
    raw = _read_action(action, i)
    return Controls(
        clip(raw.steering, -1.0, 1.0), clip(raw.throttle, 0.0, 1.0), clip(raw.brake, 0.0, 1.0)
    )


def _sample_traffic_speed(rng: RandomStream, params: RoadParams) -> Value:
    width = params.max_traffic_speed - params.min_traffic_speed
    return params.min_traffic_speed + width * sample_uniform(rng)


def reset(i: Index, state: Array, rng: RandomStream, params: RoadParams) -> None:
    lane_count = params.lane_count
    ego = EgoState(
        distance=0.0,
        offset=((sample_uniform(rng) * lane_count) // 1 - (lane_count - 1) / 2) * LANE_WIDTH,
        heading=0.0,
        speed=_sample_traffic_speed(rng, params),
        phase_1=math.tau * sample_uniform(rng),
        phase_2=math.tau * sample_uniform(rng),
        wavenumber=math.tau / (500 + 400 * sample_uniform(rng)),
        steering=0.0,
        throttle=0.0,
        brake=0.0,
    )
    write_ego(state, i, ego)
    for lane in range(lane_count):
        speed = _sample_traffic_speed(rng, params)  # one for the lane, so that its cars never meet
        for k in range(CARS_PER_LANE):
            car = lane * CARS_PER_LANE + k
            state[i, get_distance_column(car)] = 35 + CAR_SPACING * (k + 0.8 * sample_uniform(rng))
            state[i, get_speed_column(car)] = speed


def _compute_discomfort(ego: EgoState, controls: Controls, params: RoadParams) -> Value:
    chatter = (
        (controls.steering - ego.steering) ** 2
        + (controls.throttle - ego.throttle) ** 2
        + (controls.brake - ego.brake) ** 2
    )
    overlap = minimum(controls.throttle, controls.brake)
    return params.chatter_price * chatter + params.both_pedals_price * overlap


def step(
    i: Index, state: Array, action: Array, rng: RandomStream, params: RoadParams
) -> tuple[Value, bool]:
    ego, controls = read_ego(state, i), read_controls(action, i)
    acceleration = MAX_ACCELERATION * controls.throttle - MAX_BRAKING * controls.brake
    next_speed = clip(ego.speed + acceleration * DT, 0.0, params.top_speed)
    v = (ego.speed + next_speed) / 2
    path_curvature = compute_path_curvature(controls.steering, v, params.grip)
    road_curvature = compute_road_curvature(ego, 0.0, params.max_curvature)
    center_line_step = v * DT / (1 - road_curvature * ego.offset)
    heading_change = v * DT * path_curvature - road_curvature * center_line_step * cos(ego.heading)
    mean_heading = ego.heading + heading_change / 2
    progress = center_line_step * cos(mean_heading)
    offset = ego.offset + v * DT * sin(mean_heading)
    next_ego = EgoState(
        distance=ego.distance + progress,
        offset=offset,
        heading=(ego.heading + heading_change + math.pi) % math.tau - math.pi,
        speed=next_speed,
        phase_1=ego.phase_1,
        phase_2=ego.phase_2,
        wavenumber=ego.wavenumber,
        steering=controls.steering,
        throttle=controls.throttle,
        brake=controls.brake,
    )
    write_ego(state, i, next_ego)

    max_offset = (params.lane_count * LANE_WIDTH - CAR_WIDTH) / 2
    is_incident = (abs(offset) > max_offset) | (offset != offset)  # the latter after a NaN action
    for car in range(params.lane_count * CARS_PER_LANE):
        column = get_distance_column(car)
        # A car that has been passed does not close in on ours. Far behind, it is recycled ahead.
        gain = state[i, get_speed_column(car)] * DT - progress
        ahead = state[i, column] + where(state[i, column] < -CAR_LENGTH, minimum(gain, 0.0), gain)
        recycled = ahead + CARS_PER_LANE * CAR_SPACING
        state[i, column] = where(ahead < -RECYCLE_DISTANCE, recycled, ahead)
        is_in_line = abs(offset - get_lane_center(car, params.lane_count)) < CAR_WIDTH
        is_incident |= is_in_line & (abs(ahead) < CAR_LENGTH)
    reward = progress - _compute_discomfort(ego, controls, params)
    return where(is_incident, -params.penalty, reward), is_incident


def _scan_lidar(i: Index, state: Array, ego: EgoState, obs: Array, params: RoadParams) -> None:
    """Intersect each ray with the road's edges and the cars' boxes, in the road's coordinates."""
    ranges = obs[:, RANGE_COLUMN:CLOSING_SPEED_COLUMN]
    closing_speeds = obs[:, CLOSING_SPEED_COLUMN:]
    y, c, s = broadcast(ego.offset), broadcast(cos(ego.heading)), broadcast(sin(ego.heading))
    for j in column_range(ranges):
        # Meters of ray per meter along and across the road.
        per_x = 1 / (params.ray_cos[j] * c - params.ray_sin[j] * s + 1e-9)
        per_y = 1 / (params.ray_sin[j] * c + params.ray_cos[j] * s + 1e-9)
        to_edge = abs(per_y) * params.lane_count * LANE_WIDTH / 2 - y * per_y
        nearest = clip(to_edge, 0.0, LIDAR_RANGE)
        closing_speed = 0 * nearest
        for car in range(params.lane_count * CARS_PER_LANE):
            to_x = broadcast(state[i, get_distance_column(car)]) * per_x
            to_y = (get_lane_center(car, params.lane_count) - y) * per_y
            half_x, half_y = abs(per_x) * CAR_LENGTH / 2, abs(per_y) * CAR_WIDTH / 2
            entry = maximum(to_x - half_x, to_y - half_y)
            is_hit = (entry > 0) & (entry < minimum(minimum(to_x + half_x, to_y + half_y), nearest))
            nearest = where(is_hit, entry, nearest)
            relative_speed = broadcast(ego.speed - state[i, get_speed_column(car)])
            closing_speed = where(is_hit, relative_speed, closing_speed)
        ranges[i, j], closing_speeds[i, j] = nearest, closing_speed


def observe(i: Index, state: Array, obs: Array, params: RoadParams) -> None:
    ego = read_ego(state, i)
    lane_offset = ego.offset - find_nearest_lane_center(ego.offset, params.lane_count)
    _write_ego_observation(obs, i, EgoObservation(ego.speed, ego.offset, ego.heading, lane_offset))
    for k in range(len(CURVATURE_DISTANCES)):
        curvature = compute_road_curvature(ego, CURVATURE_DISTANCES[k], params.max_curvature)
        obs[i, CURVATURE_COLUMN + k] = curvature
    _scan_lidar(i, state, ego, obs, params)


DYNAMICS = Dynamics(reset, step, observe)


def compute_baseline_actions(params: RoadParams, state: Array, action: Array) -> None:
    """Keep to a lane: pure pursuit steers, and IDM follows, with a speed limit for curves."""
    for i in batch_range(state):
        ego = read_ego(state, i)
        v, lane_center = ego.speed, find_nearest_lane_center(ego.offset, params.lane_count)
        lookahead = 6 + 0.6 * v
        bearing = (lane_center - ego.offset) / lookahead - ego.heading
        curvature = compute_road_curvature(ego, 2.0, params.max_curvature) + 2 * bearing / lookahead

        peak_curvature = 1e-6
        for distance in CURVATURE_DISTANCES:
            curvature_ahead = compute_road_curvature(ego, distance, params.max_curvature)
            peak_curvature = maximum(abs(curvature_ahead), peak_curvature)
        desired_speed = minimum((0.8 * params.grip / peak_curvature) ** 0.5, params.top_speed)
        gap, leader_speed = 1000.0, v
        for car in range(params.lane_count * CARS_PER_LANE):
            clearance = state[i, get_distance_column(car)] - CAR_LENGTH
            is_in_lane = abs(lane_center - get_lane_center(car, params.lane_count)) < 1
            is_leader = is_in_lane & (clearance > 0) & (clearance < gap)
            gap = where(is_leader, clearance, gap)
            leader_speed = where(is_leader, state[i, get_speed_column(car)], leader_speed)
        idm = IDMParams(desired_speed, 2.0, 1.0, MAX_ACCELERATION, 3.0)
        acceleration = compute_idm_request(idm, v, leader_speed, gap)
        controls = Controls(
            steering=clip(curvature * WHEELBASE / compute_steering_lock(v), -1.0, 1.0),
            throttle=clip(acceleration / MAX_ACCELERATION, 0.0, 1.0),
            brake=clip(-acceleration / MAX_BRAKING, 0.0, 1.0),
        )
        _write_controls(action, i, controls)
