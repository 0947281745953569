"""Vehicle models: consumption of fuel or electricity, and the limit on acceleration.

One formula serves every vehicle: that of the CIRCLES consortium's simplified fuel models, version
3.1 (Khoudari et al., arXiv 2310.06297), with a term for regeneration. Speed v is in m/s,
acceleration a in m/s² and grade in radians. Consumption is in `Vehicle.unit`: g, or Wh if electric.
"""

import math
from abc import abstractmethod
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, override

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rl_deep.engine.ops import clip, maximum, minimum, where
from rl_deep.engine.types import Value
from rl_deep.errors import UserError, suggest_choice
from rl_deep.settings import CONF, Fraction, NonNegative, Positive, Rate, Settings

GRAMS_PER_GALLON = {"petrol": 2839.0, "diesel": 3217.0}  # US gallons
GRAVITY = 9.81  # m/s²
AIR_DENSITY = 1.2  # kg/m³
MAX_LAUNCH_ACCELERATION = 3.5  # m/s², of a data-sheet vehicle
DRIVELINE_EFFICIENCY = 0.9  # the fraction of the rated power that reaches the wheels


class Quadratic(NamedTuple):
    """A polynomial in speed."""

    constant: float
    linear: float = 0.0
    quadratic: float = 0.0


class Cubic(NamedTuple):
    constant: float
    linear: float
    quadratic: float
    cubic: float


class FuelCut(NamedTuple):
    """Above `min_speed`, consumption is 0 if a ≤ threshold(v) + grade_shift(v)·grade."""

    min_speed: float
    threshold: Quadratic
    grade_shift: Quadratic


class EngineLimit(NamedTuple):
    """The terms of `compute_max_acceleration`."""

    launch: float  # m/s²
    specific_power: float  # W/kg
    drag: float  # 1/m
    rolling: float  # m/s²
    max_grade_loss: float  # m/s² per radian
    grade_loss: Quadratic


class VehicleModel(NamedTuple):
    """A vehicle's coefficients, as kernels take them. Rates are per second."""

    cruising: Cubic
    accelerating: Quadratic  # times a
    accelerating_squared: Quadratic  # times a²
    climbing: Quadratic  # times the grade
    min_rate: Quadratic  # up to `fuel_cut.min_speed`, before regeneration
    idle_rate: float
    fuel_cut: FuelCut
    regeneration: float  # the recovered fraction of the demand below `min_rate`
    max_regeneration_rate: float
    limit: EngineLimit


NO_FUEL_CUT = FuelCut(math.inf, Quadratic(0.0), Quadratic(0.0))


def _evaluate(polynomial: Quadratic, v: Value) -> Value:
    return polynomial.constant + v * (polynomial.linear + v * polynomial.quadratic)


def compute_consumption_rate(vehicle: VehicleModel, v: Value, a: Value, grade: Value) -> Value:
    """Return g/s, or Wh/s. It is negative while regeneration exceeds the auxiliary load."""
    c, cut = vehicle.cruising, vehicle.fuel_cut
    p, q = _evaluate(vehicle.accelerating, v), _evaluate(vehicle.accelerating_squared, v)
    a_plus = maximum(a, -p / (2 * maximum(q, 1e-30)))  # the parabola's vertex bounds the a² term
    cruising = c.constant + v * (c.linear + v * (c.quadratic + v * c.cubic))
    demand = cruising + p * a + q * a_plus * a_plus + _evaluate(vehicle.climbing, v) * grade

    min_rate = _evaluate(vehicle.min_rate, v)
    recovered = clip(vehicle.regeneration * (min_rate - demand), 0.0, vehicle.max_regeneration_rate)
    is_cut = a <= _evaluate(cut.threshold, v) + grade * _evaluate(cut.grade_shift, v)
    rate = where(
        v <= cut.min_speed,
        maximum(demand, min_rate) - recovered,
        where(is_cut, 0.0, maximum(demand, 0.0)),
    )
    return where((v < 0.1) & (abs(a) < 0.01), vehicle.idle_rate, rate)


def compute_max_acceleration(vehicle: VehicleModel, v: Value, grade: Value) -> Value:
    limit = vehicle.limit
    surplus = limit.specific_power / maximum(v, 1e-12) - limit.drag * v * v - limit.rolling
    grade_loss = minimum(_evaluate(limit.grade_loss, v), limit.max_grade_loss)
    return minimum(surplus, limit.launch) - grade_loss * grade


def compute_kinetic_consumption(vehicle: VehicleModel, v: Value) -> Value:
    """Return K(v), the consumption of accelerating from rest to `v`, beyond that of cruising."""
    p = vehicle.accelerating
    return v * (p.constant + v * (p.linear / 2 + v * p.quadratic / 3))


def compute_climb_consumption(vehicle: VehicleModel, height: Value) -> Value:
    """Return the consumption of gaining `height` metres."""
    return vehicle.climbing.linear * height


def compute_distance_price(vehicle: VehicleModel, v: Value) -> Value:
    """Return the consumption of one more metre in the same time, when cruising at `v`."""
    c = vehicle.cruising
    return c.linear + v * (2 * c.quadratic + 3 * c.cubic * v)


class Vehicle(Settings):
    """The value of env.vehicle."""

    fuel: Literal["petrol", "diesel", "electric"]

    @property
    def unit(self) -> str:
        return "Wh" if self.fuel == "electric" else "g"

    @abstractmethod
    def create_model(self) -> VehicleModel: ...


class FittedVehicle(Vehicle):
    """Coefficients under the names that CIRCLES publishes."""

    fuel: Literal["petrol", "diesel"]
    f_idle: NonNegative
    c: tuple[float, float, float, float]  # cruising
    p: tuple[float, float, float]  # accelerating
    q: tuple[NonNegative, Positive]  # accelerating, squared
    z: tuple[float, float, float]  # climbing
    b: tuple[Positive, Positive, float, float, float, float]  # the engine's limit, b1 to b6
    floor: tuple[NonNegative, NonNegative]  # (beta0, 0) for petrol, (h0, h1) for diesel
    cut: tuple[float, float, float, float, float, float] | None  # petrol: vc, then a0 to a4

    @override
    def create_model(self) -> VehicleModel:
        b1, b2, b3, b4, b5, b6 = self.b
        fuel_cut = NO_FUEL_CUT
        if self.cut:
            vc, a0, a1, a2, a3, a4 = self.cut
            fuel_cut = FuelCut(vc, Quadratic(a0, a1, a3), Quadratic(a2, a4))
        return VehicleModel(
            cruising=Cubic(*self.c),
            accelerating=Quadratic(*self.p),
            accelerating_squared=Quadratic(*self.q),
            climbing=Quadratic(*self.z),
            min_rate=Quadratic(*self.floor),
            idle_rate=self.f_idle,
            fuel_cut=fuel_cut,
            regeneration=0.0,
            max_regeneration_rate=0.0,
            limit=EngineLimit(b1, b2, b3, 0.0, b4, Quadratic(b5, b6)),
        )


class _Drive(NamedTuple):
    """What a data sheet omits. See docs/vehicle-models.md for the fit to FASTSim."""

    joules_per_unit: float  # per g of fuel (its lower heating value), or per Wh
    efficiency_factor: float  # the marginal efficiency at the wheels, over the peak efficiency
    efficiency: float  # this and the rest give the defaults of the optional figures
    regeneration: float
    base_idle_power: float  # kW
    idle_fraction: float  # of the rated power


_DRIVES = {
    "petrol": _Drive(
        joules_per_unit=43_200.0,
        efficiency_factor=0.98,
        efficiency=0.36,
        regeneration=0.0,
        base_idle_power=5.0,
        idle_fraction=0.018,
    ),
    "electric": _Drive(
        joules_per_unit=3600.0,
        efficiency_factor=0.94,
        efficiency=0.95,
        regeneration=0.77,
        base_idle_power=0.25,
        idle_fraction=0.0,
    ),
}


class DataSheetVehicle(Vehicle):
    """A road-load model. Consumption is affine in the power at the wheels (a Willans line)."""

    fuel: Literal["petrol", "electric"]
    # The bounds catch a figure in another unit, such as tonnes, watts or percent.
    mass: Annotated[float, Field(ge=50, le=100_000)]  # kg, with the load
    drag_area: Annotated[Positive, Field(le=20)]  # m²
    rolling_resistance: Annotated[NonNegative, Field(le=0.1)]
    power: Annotated[Positive, Field(le=2000)]  # kW
    efficiency: Rate  # the engine's or motor's peak
    regeneration: Fraction  # the fraction of braking work that reaches the motor
    idle_power: Annotated[NonNegative, Field(le=200)]  # kW of fuel or electricity, at rest

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, figures: Any) -> Any:
        if not (isinstance(figures, dict) and figures.get("fuel") in tuple(_DRIVES)):
            return figures
        drive, power = _DRIVES[figures["fuel"]], figures.get("power")
        friction = drive.idle_fraction * power if isinstance(power, int | float) else 0.0
        return {
            "efficiency": drive.efficiency,
            "regeneration": drive.regeneration,
            "idle_power": round(drive.base_idle_power + friction, 6),
        } | figures

    @field_validator("regeneration")
    @classmethod
    def _require_battery(cls, regeneration: float, info: ValidationInfo) -> float:
        if regeneration and info.data.get("fuel") == "petrol":
            raise ValueError("regeneration needs fuel: electric")
        return regeneration

    @override
    def create_model(self) -> VehicleModel:
        drive = _DRIVES[self.fuel]
        efficiency = drive.efficiency_factor * self.efficiency  # from the tank to the wheels
        per_joule = 1 / (efficiency * drive.joules_per_unit)  # of work at the wheels
        per_kilowatt = 1000 / drive.joules_per_unit
        idle_rate, weight = per_kilowatt * self.idle_power, self.mass * GRAVITY
        rolling, drag = self.rolling_resistance * weight, AIR_DENSITY * self.drag_area / 2
        return VehicleModel(
            cruising=Cubic(idle_rate, per_joule * rolling, 0.0, per_joule * drag),
            accelerating=Quadratic(0.0, per_joule * self.mass),
            accelerating_squared=Quadratic(0.0),
            climbing=Quadratic(0.0, per_joule * weight),
            min_rate=Quadratic(idle_rate),
            idle_rate=idle_rate,
            fuel_cut=NO_FUEL_CUT,
            regeneration=self.regeneration * self.efficiency * efficiency,
            max_regeneration_rate=per_kilowatt * self.power * self.efficiency,
            limit=EngineLimit(
                launch=MAX_LAUNCH_ACCELERATION,
                specific_power=DRIVELINE_EFFICIENCY * 1000 * self.power / self.mass,
                drag=drag / self.mass,
                rolling=rolling / self.mass,
                max_grade_loss=GRAVITY,
                grade_loss=Quadratic(GRAVITY),
            ),
        )


_COEFFICIENT_NAMES = FittedVehicle.model_fields.keys() - DataSheetVehicle.model_fields.keys()


@cache
def _load_catalog() -> dict[str, object]:
    return dict(yaml.safe_load((CONF / "vehicles.yaml").read_text(encoding="utf-8")))


def parse_vehicle(value: object) -> Vehicle:
    """Accept a name in conf/vehicles.yaml, or a mapping in either of its layouts."""
    if isinstance(value, Vehicle):
        return value
    if isinstance(value, str):
        catalog = _load_catalog()
        if value not in catalog:
            hint, names = suggest_choice(value, catalog), ", ".join(catalog)
            raise UserError(f"Unknown vehicle '{value}'. {hint} Choices: {names}.")
        value = catalog[value]
    if not isinstance(value, dict):
        raise ValueError("It should be a vehicle's name, or a mapping of its figures")
    is_fitted = not _COEFFICIENT_NAMES.isdisjoint(value)
    return (FittedVehicle if is_fitted else DataSheetVehicle).model_validate(value)


VehicleSetting = Annotated[SerializeAsAny[Vehicle], BeforeValidator(parse_vehicle)]
