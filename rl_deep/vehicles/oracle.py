"""The least consumption within the corridor of gaps, by dynamic programming over a whole trace.

The cost-to-go is tabulated over speed and gap. From one grid speed to another, every gap moves by
the same amount, so the innermost loop runs along the gaps and vectorizes. The plan is then driven
through the guard, choosing among finer accelerations by a one-step lookahead.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast, override

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.memory import require_memory
from rl_deep.engine.ops import clip, to_float32
from rl_deep.engine.types import Value
from rl_deep.vehicles.control import guard_request
from rl_deep.vehicles.controller import Controller, read_state, select_settings
from rl_deep.vehicles.drive import Drive, drive
from rl_deep.vehicles.fuel import (
    VehicleModel,
    compute_climb_consumption,
    compute_consumption_rate,
    compute_kinetic_consumption,
    compute_max_acceleration,
)
from rl_deep.vehicles.guard import ACTUATOR_TIME, MAX_PERIOD, GuardParams, compute_largest_gap
from rl_deep.vehicles.leaders import Floats, Leader, integrate_speed
from rl_deep.vehicles.memory import Inputs
from rl_deep.vehicles.traffic_config import IDEAL_CAR, TrafficConfig

type Table = NDArray[np.float32]

DT = MAX_PERIOD
SPEED_STEP, GAP_STEP = 1 / 16, 2.0  # m/s and m
FINE_CELL_COUNT = 12  # changes of speed up to this many cells are all tried, and a quarter beyond
SPARE_SPEED, SPARE_GAP = 4.0, 40.0  # beyond the leader's top speed, and beyond the largest gap
PADDING = 16  # cells at each end of the gaps: the most that a gap moves in a step
CHUNK_STEPS = 1500  # steps whose tables are held at once; longer traces are solved twice
CANDIDATE_COUNT = 151


class Problem(NamedTuple):
    vehicle: VehicleModel
    guard: GuardParams
    time_gap: float
    distance_price: float


def _compute_required_gap(guard: GuardParams, v: float, a: float, leader_speed: float) -> float:
    """Invert `compute_collision_limit` for the gap, if the last request was `a` too."""
    delayed_speed = v + max(a, 0.0) * ACTUATOR_TIME
    end_speed = delayed_speed + a * DT
    distance = (v + delayed_speed) / 2 * ACTUATOR_TIME + (delayed_speed + end_speed) / 2 * DT
    distance += end_speed**2 / (2 * guard.planned_braking)
    return guard.min_gap + max(distance - leader_speed**2 / (2 * guard.leader_braking), 0.0)


def _backup(
    problem: Problem, leader_speed: float, travel: float, grades: Floats, later: Table, now: Table
) -> None:
    """now[v, gap] = the least, over the safe moves, of consumption + later[v′, gap′]."""
    vehicle, guard = problem.vehicle, problem.guard
    speed_count, gap_count = len(now), len(grades)
    steepest, is_flat = grades[0], True
    for j in range(gap_count):
        steepest, is_flat = max(steepest, grades[j]), is_flat and grades[j] == grades[0]
    for k in range(speed_count):
        v, best = k * SPEED_STEP, now[k, PADDING : PADDING + gap_count]
        best[:] = np.inf
        ceiling = min(guard.max_acceleration, compute_max_acceleration(vehicle, v, steepest))
        lowest = max(k - int(guard.planned_braking * DT / SPEED_STEP), 0)
        highest = max(min(k + int(np.floor(ceiling * DT / SPEED_STEP)), speed_count - 1), lowest)
        for next_k in range(lowest, highest + 1):
            # Gentle moves need the fine grid, to find the edge of the fuel cut. Others do not.
            if abs(next_k - k) > FINE_CELL_COUNT and (next_k - k) % 4 and lowest < next_k < highest:
                continue
            next_v = next_k * SPEED_STEP
            a, mid_speed = (next_v - v) / DT, (v + next_v) / 2
            first = 0  # the hardest braking is always allowed
            if next_k > lowest:
                first = int(np.ceil(_compute_required_gap(guard, v, a, leader_speed) / GAP_STEP))

            shift = clip((travel - mid_speed * DT) / GAP_STEP, -1.0 * PADDING, PADDING - 1.0)
            cells = int(np.floor(shift))
            weight = to_float32(shift - cells)
            cost = to_float32(compute_consumption_rate(vehicle, mid_speed, a, grades[0]) * DT)
            out, ahead = best[first:], later[next_k, PADDING + cells + first :]
            if is_flat:
                for j in range(len(out)):
                    out[j] = min(out[j], cost + ahead[j] + weight * (ahead[j + 1] - ahead[j]))
            else:
                for j in range(len(out)):
                    rate = compute_consumption_rate(vehicle, mid_speed, a, grades[first + j])
                    cost = to_float32(rate * DT)
                    out[j] = min(out[j], cost + ahead[j] + weight * (ahead[j + 1] - ahead[j]))
        largest_gap = compute_largest_gap(guard, problem.time_gap, v)
        for j in range(gap_count):  # a penalty that keeps the plan within the largest gap
            best[j] += problem.distance_price * max(j * GAP_STEP - largest_gap, 0.0)
        for j in range(PADDING):
            now[k, j], now[k, PADDING + gap_count + j] = best[0], best[gap_count - 1]


def _interpolate_cost(table: Table, v: float, gap: float) -> float:
    row = clip(v / SPEED_STEP, 0.0, len(table) - 1.000001)
    column = clip(gap / GAP_STEP + PADDING, 0.0, table.shape[1] - 1.000001)
    k, j = int(row), int(column)
    slower = table[k, j] + (column - j) * (table[k, j + 1] - table[k, j])
    faster = table[k + 1, j] + (column - j) * (table[k + 1, j + 1] - table[k + 1, j])
    return float(slower + (row - k) * (faster - slower))


def _select_request(problem: Problem, state: Floats, travel: float, later: Table) -> float:
    vehicle, guard, memory = problem.vehicle, problem.guard, read_state(state, 0).memory
    v, grade = memory.speed, memory.grade
    best_request, least_cost = 0.0, np.inf
    for n in range(CANDIDATE_COUNT):
        candidate = (guard.max_acceleration + guard.max_braking) * n / (CANDIDATE_COUNT - 1)
        request = guard_request(guard, memory, candidate - guard.max_braking)
        a = max(min(request, compute_max_acceleration(vehicle, v, grade)), -v / DT)
        next_v, mid_speed = v + a * DT, v + a * DT / 2
        cost = compute_consumption_rate(vehicle, mid_speed, a, grade) * DT
        cost += _interpolate_cost(later, next_v, memory.worst_case.gap + travel - mid_speed * DT)
        if cost < least_cost and next_v <= max((len(later) - 1) * SPEED_STEP, v):
            best_request, least_cost = min(request, a), cost
    return best_request


class Oracle(Controller):
    """A controller for one drive, settling included, on an ideal car with decisions DT apart.

    `distance_price` is the consumption that a metre is worth. Near the drive's own consumption per
    metre, minimizing consumption − price·distance minimizes consumption per distance.
    """

    def __init__(self, config: TrafficConfig, leader: Leader, distance_price: float) -> None:
        super().__init__(select_settings(config, residual=False))
        settling_steps = math.ceil(config.settling_seconds / DT)
        self._speed, self._road = np.pad(leader.speed, (settling_steps, 0), "edge"), leader.road
        self._position = integrate_speed(self._speed, DT)
        self._position += leader.position[0] - self._position[settling_steps]

        vehicle, guard = config.vehicle.create_model(), self.params.guard
        time_gap = min(config.time_gap, config.max_time_gap)
        top_speed = float(leader.speed.max()) + SPARE_SPEED
        speeds = np.arange(0, top_speed, SPEED_STEP)[:, None]
        largest_gap = compute_largest_gap(guard, time_gap, top_speed)
        self._gaps = np.arange(0, largest_gap + SPARE_GAP, GAP_STEP)
        table_count = min(CHUNK_STEPS + 1, len(self._speed))
        byte_count = 4 * table_count * len(speeds) * (len(self._gaps) + 2 * PADDING)
        require_memory(byte_count, "The oracle", "Leave it out, as in against=[tuned,mpc].")
        heights = cast(Value, np.cumsum(self._get_grades(-1)) * GAP_STEP)
        final = distance_price * self._gaps + compute_climb_consumption(vehicle, heights)
        final = final - compute_kinetic_consumption(vehicle, cast(Value, speeds))
        self._final_costs = np.pad(final, ((0, 0), (PADDING, PADDING)), "edge").astype(np.float32)

        problem = Problem(vehicle, guard, time_gap, distance_price)
        self._backup = bind_kernel(_backup, problem, reorder=True)
        self._select_request = bind_kernel(_select_request, problem)
        self._tables = enumerate(self._generate_tables())

    def _get_grades(self, t: int) -> Floats:
        return np.asarray(np.interp(self._position[t] - self._gaps, *self._road))

    def _get_travel(self, t: int) -> float:
        return float(self._position[t + 1] - self._position[t])

    def _solve_chunk(self, start: int, final_costs: Table, tables: Table) -> Table:
        """Return the cost-to-go at each step from `start` to the end of its chunk."""
        step_count = min(CHUNK_STEPS, len(self._speed) - 1 - start)
        tables[step_count] = final_costs - final_costs.min()  # float32 keeps small differences
        for n in reversed(range(step_count)):
            t = start + n
            travel, grades = self._get_travel(t), self._get_grades(t)
            self._backup(self._speed[t], travel, grades, tables[n + 1], tables[n])
        return tables[: step_count + 1]

    def _generate_tables(self) -> Iterator[Table]:
        """Yield the cost-to-go after each step in turn."""
        step_count = len(self._speed) - 1
        tables = np.empty((min(CHUNK_STEPS, step_count) + 1, *self._final_costs.shape), np.float32)
        starts, final_costs = range(0, step_count, CHUNK_STEPS), [self._final_costs]
        for start in reversed(starts[1:]):
            final_costs.append(self._solve_chunk(start, final_costs[-1], tables)[0].copy())
        for start in starts:
            yield from self._solve_chunk(start, final_costs.pop(), tables)[1:]

    @override
    def select_action(self, inputs: Inputs) -> float:
        t, later = next(self._tables)
        return float(self._select_request(self.state, self._get_travel(t), later))


def drive_oracle(config: TrafficConfig, leader: Leader, distance_price: float) -> Drive:
    times = np.arange(len(leader.speed)) * config.dt
    speed = np.interp(np.arange(0, times[-1] + 1e-6, DT), times, leader.speed)
    position = leader.position[0] + integrate_speed(speed, DT)
    leader = Leader(leader.name, speed, position, leader.road)
    config = config.model_copy(update={"dt": DT})
    return drive(config, leader, Oracle(config, leader, distance_price), IDEAL_CAR)
