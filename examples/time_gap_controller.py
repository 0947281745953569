"""A cruise controller of your own: rl-deep scenarios controller=time_gap_controller:Controller"""

import math


class Controller:
    def reset(self):
        """Called before each drive. This controller has no memory to clear."""

    def step(
        self, dt, speed, acceleration, gap, leader_speed, set_speed, time_gap, grade, forecast
    ):
        request = min(0.3 * (set_speed - speed), 1.0)
        if gap is None:
            return 0.0 if math.isnan(speed) else request
        following = 0.06 * (gap - 10 - 0.8 * time_gap * speed) + 0.5 * (leader_speed - speed)
        return 0.0 if math.isnan(following) else min(request, following)
