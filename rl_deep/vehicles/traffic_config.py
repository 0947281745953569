"""The settings of `traffic`, and the cars and controllers that they describe."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal, override

import numpy as np
import yaml
from pydantic import Field, field_validator

from rl_deep.settings import CONF, Count, Fraction, Natural, NonNegative, Positive, Text
from rl_deep.vehicles.car import Car, CarSettings
from rl_deep.vehicles.columns import NO_COLUMN, Columns, GradeUnit, SpeedUnit, TimeUnit
from rl_deep.vehicles.control import ControlSettings
from rl_deep.vehicles.controller import Controller, RuleController, TunedController
from rl_deep.vehicles.drivers import IDM, Linear, compute_idm_request, compute_linear_request
from rl_deep.vehicles.fuel import VehicleSetting
from rl_deep.vehicles.guard import TimeGap
from rl_deep.vehicles.leaders import ForecastErrors
from rl_deep.vehicles.mpc import MPCController

RULE_NAMES = ("idm", "gentle_idm", "linear")
CONTROLLER_NAMES = (*RULE_NAMES, "tuned", "mpc")
IDEAL_CAR = CarSettings(lag=0, delay=0, gap_noise=0, speed_noise=0)
FILE_SETTINGS = ("columns", "time_unit", "speed_unit", "grade_unit")
GENERATOR_SETTINGS = ("leader_seconds", "leader_seed", "hills")


class TrafficConfig(ControlSettings):
    vehicle: VehicleSetting
    dt: Literal[0.1, 0.2, 0.5]  # type: ignore[valid-type]
    car: CarSettings
    time_gap: TimeGap
    set_speed: Positive | None
    forecast: Literal["wrong", "exact", "lost"]
    wrong_forecast: ForecastErrors
    leader: Text | None
    columns: Columns
    time_unit: TimeUnit | None
    speed_unit: SpeedUnit | None
    grade_unit: GradeUnit | None
    generated_share: Annotated[Fraction, Field(lt=1)]
    holdout_share: Annotated[Fraction, Field(lt=1)]
    leaders: Annotated[Count, Field(le=10_000)]
    leader_seconds: Annotated[float, Field(ge=10, le=10_000)]
    leader_seed: Natural
    hills: Annotated[NonNegative, Field(le=0.1)]
    followers: Annotated[Natural, Field(le=100)]
    settling_seconds: Annotated[NonNegative, Field(le=3600)]
    start_gap: Positive
    start_time_gap: NonNegative
    max_request: Positive
    gap_credit: NonNegative
    comfort_price: NonNegative
    jerk_price: NonNegative
    guard_price: NonNegative
    braking_price: NonNegative
    excess_gap_price: NonNegative
    idm: IDM
    gentle_idm: IDM
    linear: Linear
    driver_std: Annotated[float, Field(ge=0.02)]
    max_steps: Count

    @field_validator("leader")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        return path and str(Path(path).expanduser().absolute())

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = {"preview": "with env.legacy_inputs"} if self.legacy_inputs else {}
        if not self.has_preview:
            inactive |= dict.fromkeys(("forecast", "wrong_forecast"), "without env.preview")
        if self.leader is None:
            names = *FILE_SETTINGS, "generated_share", "holdout_share"
            return inactive | dict.fromkeys(names, "without env.leader")
        if not self.generated_share:
            reason = "on training with env.leader and env.generated_share=0"
            inactive |= dict.fromkeys(("leaders", *GENERATOR_SETTINGS), reason)
        if self.columns.grade == NO_COLUMN:
            inactive["grade_unit"] = f"with env.columns.grade={NO_COLUMN}"
        return inactive

    def create_car(
        self,
        speed: float,
        position: float = 0.0,
        seed: int = 0,
        settings: CarSettings | None = None,
    ) -> Car:
        """`seed` determines the radar's noise, and `settings` replaces `env.car`."""
        limits, rng = (self.max_braking, self.radar_range), np.random.default_rng(seed)
        return Car(self.vehicle.create_model(), settings or self.car, *limits, speed, position, rng)

    def create_rule(self, name: str) -> Callable[[float, float, float], float]:
        """Return one of RULE_NAMES as a function of speed, leader speed and gap, unguarded."""
        if name == "linear":
            return partial(compute_linear_request, self.linear.create_params())
        return partial(compute_idm_request, getattr(self, name).create_params())

    def create_controller(self, name: str) -> Controller:
        """Return one of CONTROLLER_NAMES."""
        if name in RULE_NAMES:
            return RuleController(self, self.create_rule(name))
        return MPCController(self) if name == "mpc" else TunedController(self)


@cache
def load_default_config() -> TrafficConfig:
    values = yaml.safe_load((CONF / "env/traffic.yaml").read_text(encoding="utf-8"))["env"]
    return TrafficConfig(**{name: values[name] for name in TrafficConfig.model_fields})
