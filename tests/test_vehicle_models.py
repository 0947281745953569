"""The vehicle models, against published values, closed forms and FASTSim."""

import csv

import numpy as np
import pytest
import torch
from helpers import DATA_DIRECTORY, create_test_task, needs_data

from rl_deep import UserError
from rl_deep.engine.jit import bind_kernel
from rl_deep.runs.config import create_config
from rl_deep.vehicles.fuel import (
    compute_climb_consumption,
    compute_consumption_rate,
    compute_distance_price,
    compute_kinetic_consumption,
    compute_max_acceleration,
    parse_vehicle,
)
from rl_deep.vehicles.traces import read_leaders

FIGURES = {"mass": 1500, "drag_area": 0.7, "rolling_resistance": 0.01, "power": 100}
ELECTRIC = {"fuel": "electric", **FIGURES, "efficiency": 0.9, "regeneration": 0.6, "idle_power": 1}
PETROL = {"fuel": "petrol", **FIGURES, "efficiency": 0.3}
ROAD_LOAD = 1500 * 9.81 * 0.01 + 0.6 * 0.7 * 20**2  # N, at 20 m/s


def compute_cycle_totals(vehicle, cycle):
    """Return the consumption and the kilometers of a driving cycle, in steps of 1 s."""
    (leader,) = read_leaders(DATA_DIRECTORY / f"leaders/{cycle}.csv", None, 1.0)
    v = torch.tensor(leader.speed)
    distances = (v[1:] + v[:-1]) / 2
    rates = compute_consumption_rate(
        parse_vehicle(vehicle).create_model(), distances, v.diff(), 0.0
    )
    return rates.sum().item(), distances.sum().item() / 1000


@needs_data
def test_fitted_vehicles_match_their_published_check_values():
    with (DATA_DIRECTORY / "fuel/check_values.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["vehicle"] != "midsize_sedan"]
    assert len(rows) > 20
    for row in rows:
        vehicle = parse_vehicle(row["vehicle"]).create_model()
        point = [float(row[key]) for key in ("v_mps", "a_mps2", "grade_rad")]
        v, a, grade = torch.tensor(point, dtype=torch.float64)
        values = (
            bind_kernel(compute_consumption_rate, vehicle)(*point),
            compute_consumption_rate(vehicle, v, a, grade).item(),
            compute_max_acceleration(vehicle, v, grade).item(),
        )
        expected = [float(row[key]) for key in ("fuel_gps", "fuel_gps", "a_max_mps2")]
        assert values == pytest.approx(expected, abs=1e-6)


@needs_data
def test_the_default_vehicle_on_udds():
    assert compute_cycle_totals("midsize_suv", "udds")[0] == pytest.approx(824.527, abs=1e-3)


@pytest.mark.parametrize(
    ("figures", "acceleration", "expected"),
    [
        (ELECTRIC, 0.5, (1000 + 20 * (ROAD_LOAD + 750) / (0.94 * 0.9)) / 3600),
        (ELECTRIC, -1.0, (1000 + 20 * (ROAD_LOAD - 1500) * 0.6 * 0.9) / 3600),
        (ELECTRIC, -6.0, (1000 - 100_000 * 0.9) / 3600),  # limited by the motor's power
        (PETROL, 0.5, (6800 + 20 * (ROAD_LOAD + 750) / (0.98 * 0.3)) / 43_200),
        (PETROL, -1.0, 6800 / 43_200),
    ],
)
def test_consumption_follows_the_power_at_the_wheels(figures, acceleration, expected):
    vehicle = parse_vehicle(figures).create_model()
    point = 20.0, acceleration, 0.0
    assert bind_kernel(compute_consumption_rate, vehicle)(*point) == pytest.approx(expected)
    assert compute_consumption_rate(vehicle, *torch.tensor(point)) == pytest.approx(expected)


def test_power_limits_acceleration():
    vehicle = parse_vehicle(PETROL).create_model()
    expected = (0.9 * 100_000 / 20 - ROAD_LOAD) / 1500 - 9.81 * 0.05
    assert compute_max_acceleration(vehicle, 20.0, 0.05) == pytest.approx(expected)
    assert compute_max_acceleration(vehicle, 0.0, 0.0) == 3.5


@pytest.mark.parametrize("figures", [ELECTRIC, PETROL])
def test_the_corrections_integrate_the_consumption_rate(figures):
    vehicle = parse_vehicle(figures).create_model()
    v = torch.linspace(0, 30, 3001, dtype=torch.float64)
    zero = torch.zeros_like(v)
    cruising = compute_consumption_rate(vehicle, v, zero, zero)
    accelerating = compute_consumption_rate(vehicle, v, zero + 1, zero)
    climbing = compute_consumption_rate(vehicle, v, zero, zero + 0.01)
    kinetic = torch.trapezoid(accelerating - cruising, v).item()
    assert compute_kinetic_consumption(vehicle, 30.0) == pytest.approx(kinetic, rel=1e-4)
    assert compute_climb_consumption(vehicle, 0.3) == pytest.approx(
        (climbing - cruising)[-1].item()
    )
    assert compute_distance_price(vehicle, 29.995) == pytest.approx(
        cruising.diff()[-1].item() / 0.01
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_speed_cycle_recovers_more_than_it_consumed(seed):
    rng = np.random.default_rng(seed)
    lossless = {"efficiency": 1, "regeneration": 1, "idle_power": 0, "rolling_resistance": 0}
    vehicle = parse_vehicle(ELECTRIC | lossless | {"drag_area": 1e-6}).create_model()
    v = torch.tensor(np.pad(abs(rng.normal(size=100).cumsum()) * np.hanning(100), 1))
    rates = compute_consumption_rate(vehicle, (v[1:] + v[:-1]) / 2, v.diff(), 0.0)
    assert rates.min() < 0 < rates.sum()


# Figures and results of FASTSim 3.1.0, in g/km and Wh/km. Neither car is among those of the fit.
FORD_FUSION = {"fuel": "petrol", "mass": 1644, "drag_area": 0.833, "rolling_resistance": 0.007}
FORD_FUSION |= {"power": 130.5, "efficiency": 0.36}
RENAULT_ZOE = {"fuel": "electric", "mass": 1600, "drag_area": 0.829, "rolling_resistance": 0.009}
RENAULT_ZOE |= {"power": 100, "efficiency": 0.95}


@needs_data
@pytest.mark.parametrize(
    ("figures", "cycle", "expected"),
    [
        (FORD_FUSION, "udds", 50.76),
        (FORD_FUSION, "hwfet", 37.14),
        (RENAULT_ZOE, "udds", 116.2),
        (RENAULT_ZOE, "hwfet", 138.6),
    ],
)
def test_consumption_is_within_ten_percent_of_fastsim(figures, cycle, expected):
    consumption, kilometers = compute_cycle_totals(figures, cycle)
    assert consumption / kilometers == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"power": 100_000}, "env.vehicle.power=100000 is not valid"),
        ({"efficiency": 36}, "env.vehicle.efficiency=36 is not valid"),
        ({"mass": 1.5}, "env.vehicle.mass=1.5 is not valid"),
        ({"regeneration": 0.5}, "env.vehicle.regeneration=0.5 .* needs fuel: electric"),
        ({"fuel": "electrc"}, "Did you mean 'electric'"),
        ({"weight": 1}, "Unknown setting 'env.vehicle.weight'"),
    ],
)
def test_an_invalid_figure_is_named(changes, message):
    mapping = ",".join(f"{key}:{value}" for key, value in (PETROL | changes).items())
    with pytest.raises(UserError, match=message):
        create_test_task(f"env=cruise env.vehicle={{{mapping}}}")


def test_a_run_stores_the_figures_that_were_left_to_their_defaults():
    config = create_config(["env=cruise", "env.resolution=0.5", "env.vehicle=petrol_hatchback"], {})
    assert config.data["env"]["vehicle"]["idle_power"] == pytest.approx(5 + 0.018 * 95)
