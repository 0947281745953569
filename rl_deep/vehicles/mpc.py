"""Model predictive control: the least Σa² over 60 s that keeps the gap within its corridor."""

from functools import partial
from typing import override

import numpy as np
from numpy.typing import NDArray

from rl_deep.vehicles.control import ControlSettings
from rl_deep.vehicles.controller import Controller, read_state, select_settings
from rl_deep.vehicles.drivers import compute_comfort_limit, compute_smallest_gap
from rl_deep.vehicles.forecast import FORECAST_SECONDS
from rl_deep.vehicles.guard import (
    MAX_PERIOD,
    compute_largest_gap,
    compute_safe_gap_slope,
)
from rl_deep.vehicles.memory import MAX_READING, Inputs, Memory

# The acceleration is constant between these times, and the corridor is enforced at each.
KNOTS = np.array([1, 2, 4, 6, 8, 10, 12, 15, 18, 21, 24, 27, 30, 34, 38, 42, 46, 50, 55, 60])
DURATIONS = np.diff(KNOTS, prepend=0)
SPEED_GAINS = np.tri(len(KNOTS)) * DURATIONS  # of each interval's acceleration, at each knot
DISTANCE_GAINS = SPEED_GAINS * (KNOTS[:, None] - KNOTS + DURATIONS / 2)
VIOLATION_WEIGHT = 0.02  # per m²·s outside the corridor, against 1 per (m/s²)²·s


class MPCController(Controller):
    """The corridor's sides depend on speed, and are linearized about the previous plan."""

    def __init__(self, settings: ControlSettings) -> None:
        super().__init__(select_settings(settings, residual=False))
        self.reset()

    @override
    def reset(self) -> None:
        super().reset()
        self._accelerations, self._plan_age = np.zeros(len(KNOTS)), MAX_PERIOD

    @override
    def select_action(self, inputs: Inputs) -> float:
        memory = read_state(self.state, 0).memory
        self._plan_age += inputs.dt
        if self._plan_age > MAX_PERIOD - 1e-6:
            self._accelerations, self._plan_age = self._solve(memory), 0.0
        return float(min(self._accelerations[0], compute_comfort_limit(self.params.guard, memory)))

    def _solve(self, memory: Memory) -> NDArray[np.float64]:
        import piqp

        guard, v, count = self.params.guard, memory.speed, len(KNOTS)
        forecast = self.forecast[: FORECAST_SECONDS + 1]
        if not (abs(forecast) < MAX_READING).all():
            forecast = np.full(len(forecast), memory.leader.speed)
        travel = np.cumsum(forecast[1:] + forecast[:-1]) / 2
        gaps = memory.leader.gap + travel[KNOTS - 1] - v * KNOTS  # at constant speed

        speeds = np.maximum(v + SPEED_GAINS @ self._accelerations, 0)
        pairs = zip(speeds.tolist(), forecast[KNOTS].tolist(), strict=True)
        near = np.array([compute_smallest_gap(guard, *pair) for pair in pairs])
        far = np.array([compute_largest_gap(guard, memory.time_gap, s) for s in speeds.tolist()])
        is_stopping_bound = near > compute_smallest_gap(guard, 0.0, 0.0) + 0.1 * speeds + 1e-6
        near_slopes = is_stopping_bound * np.vectorize(partial(compute_safe_gap_slope, guard))(
            speeds
        )
        far_slopes = (far == memory.time_gap * speeds) * memory.time_gap

        # The variables are the accelerations, then the distance outside the corridor at each knot.
        slack, zeros = np.eye(count), np.zeros((count, count))
        rows = [
            [DISTANCE_GAINS + near_slopes[:, None] * SPEED_GAINS, -slack],
            [-DISTANCE_GAINS - far_slopes[:, None] * SPEED_GAINS, -slack],
            [-SPEED_GAINS, zeros],
        ]
        bounds = [
            gaps - near - near_slopes * (v - speeds),
            far + far_slopes * (v - speeds) - gaps,
            np.full(count, v),
        ]
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-5
        solver.setup(
            P=np.asfortranarray(np.diag(np.append(DURATIONS, VIOLATION_WEIGHT * DURATIONS))),
            c=np.zeros(2 * count),
            G=np.asfortranarray(np.block(rows)),
            h_u=np.concatenate(bounds),
        )
        solver.solve()  # always feasible: the corridor is soft, and zero accelerations fit the rest
        return np.array(solver.result.x[:count])
