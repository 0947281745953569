"""Measuring the comfort of drives on `lane`."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rl_deep.engine.ops import ALL_ROWS
from rl_deep.envs.base import Transitions
from rl_deep.vehicles import road

PEDAL_THRESHOLD = 0.02  # of full travel, above which a pedal counts as pressed
_SPEED_COLUMN = road.EgoObservation._fields.index("speed")


class ComfortMeter:
    """Means over the steps of a batch of episodes, each up to its incident."""

    def __init__(self, grip: float) -> None:
        self._grip = grip
        self._last: Any = None  # the last step's controls and accelerations, a row for each
        self._sums: dict[str, float] = defaultdict(float)
        self._step_count = 0

    def record(self, transitions: Transitions, is_counted: NDArray[np.bool_]) -> None:
        speed, next_speed, action = (
            torch.tensor(np.asarray(array), dtype=torch.float64)
            for array in (
                transitions.obs[:, _SPEED_COLUMN],
                transitions.next_obs[:, _SPEED_COLUMN],
                transitions.action,
            )
        )
        controls: Any = road.read_controls(action, ALL_ROWS)
        v: Any = (speed + next_speed) / 2
        lateral = v * v * road.compute_path_curvature(controls.steering, v, self._grip)
        current = np.stack([(next_speed - speed) / road.DT, lateral, *controls])
        if self._last is not None:  # the first step has no predecessor to differ from
            jerk, lateral_jerk, *control_rates = (current - self._last)[:, is_counted] / road.DT
            overlap = np.minimum(controls.throttle.numpy(), controls.brake.numpy())[is_counted]
            self._sums["jerk"] += np.square(jerk).sum()
            self._sums["lateral_jerk"] += np.square(lateral_jerk).sum()
            self._sums["chatter"] += np.abs(control_rates).sum()
            self._sums["both_pedals"] += (overlap > PEDAL_THRESHOLD).sum()
            self._step_count += int(is_counted.sum())
        self._last = current

    def compute_scores(self) -> dict[str, float]:
        def get_mean(name: str) -> float:
            return float(self._sums[name] / max(self._step_count, 1))

        return {
            "rms_jerk_mps3": get_mean("jerk") ** 0.5,
            "rms_lateral_jerk_mps3": get_mean("lateral_jerk") ** 0.5,
            "chatter_per_s": get_mean("chatter"),
            "both_pedals_pct": 100 * get_mean("both_pedals"),
        }
