"""Reward shaping: extra reward for the learner, which the scores never include."""

import math
from collections.abc import Callable
from typing import Any, Literal, override

import numpy as np
from numpy.typing import NDArray
from pydantic import ImportString, model_validator

from rl_deep.envs.spaces import format_value
from rl_deep.errors import RunFailed, UserError
from rl_deep.settings import Settings


class Shaping(Settings):
    kind: Literal["none", "potential", "bonus"]
    weight: float
    potential: ImportString[Callable[[Any], float]] | None

    @model_validator(mode="after")
    def _check_kind(self) -> "Shaping":
        if self.kind == "none" and self.potential is not None:
            raise UserError("shaping.potential does nothing without shaping.kind=potential.")
        return self

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        return {"weight": "without shaping.kind=potential or bonus"} if self.kind == "none" else {}

    def compute_potential(self, observation: Any) -> float:
        """Return the user's Φ of a raw observation."""
        assert self.potential is not None
        try:
            potential = float(self.potential(observation))
        except Exception as error:
            raise RunFailed(
                f"shaping.potential raised {type(error).__name__} ({error}) "
                f"on the observation {format_value(observation)}."
            ) from error
        if not math.isfinite(potential):
            raise RunFailed(
                f"shaping.potential is {potential} at the observation {format_value(observation)}."
            )
        return potential

    def compute_reward[T: (float, NDArray[np.float64])](
        self, potential: T, next_potential: T, terminated: Any, gamma: float
    ) -> T:
        """Return what a step from Φ(s) to Φ(s′) adds to the reward.

        `potential` adds γ·Φ(s′) − Φ(s), with Φ = 0 after a termination. Along any trajectory that
        sums to −Φ(s₀), so the optimal policy is unchanged (Ng, Harada and Russell 1999). `bonus`
        adds max(Φ(s′) − Φ(s), 0), which rewards cycles.
        """
        change: T
        if self.kind == "bonus":
            change = (next_potential - potential) * (next_potential > potential)
        else:
            change = gamma * next_potential * (1 - terminated) - potential
        return self.weight * change
