"""Compare data-sheet vehicles with FASTSim's simulation of the same cars: pip install fastsim"""

import fastsim
import torch

from rl_deep.vehicles.fuel import compute_consumption_rate, parse_vehicle

CARS = "2012_Ford_Fusion.yaml", "2022_Renault_Zoe_ZE50_R135.yaml"


def read_figures(car):
    ((kind, powertrain),) = car["pt_type"].items()
    is_electric, chassis = kind == "BEV", car["chassis"]
    engine = powertrain["em" if is_electric else "fc"]
    efficiencies = engine["eff_interp_achieved" if is_electric else "eff_interp_from_pwr_out"]
    return {
        "fuel": "electric" if is_electric else "petrol",
        "mass": car["mass_kilograms"],
        "drag_area": chassis["drag_coef"] * chassis["frontal_area_square_meters"],
        "rolling_resistance": chassis["wheel_rr_coef"],
        "power": engine["pwr_out_max_watts"] / 1000,
        "efficiency": max(efficiencies["data"]["values"]["data"]),
    }


def simulate_fastsim(car, cycle):
    """Return the grams of fuel, or the watt-hours from the battery."""
    simulation = fastsim.SimDrive(car, cycle)
    simulation.run()
    powertrain = simulation.to_dict()["veh"]["pt_type"]
    if "BEV" in powertrain:
        return powertrain["BEV"]["res"]["state"]["energy_out_chemical_joules"] / 3600
    return powertrain["Conv"]["fc"]["state"]["energy_fuel_joules"] / 43_200


for file_name in CARS:
    car = fastsim.Vehicle.from_resource(file_name)
    vehicle = parse_vehicle(read_figures(car.to_dict()))
    for cycle_name in ("udds", "hwfet"):
        cycle = fastsim.Cycle.from_resource(f"{cycle_name}.csv")
        v = torch.tensor(cycle.to_dict()["speed_meters_per_second"], dtype=torch.float64)
        distances = (v[1:] + v[:-1]) / 2  # the cycles have a row every second
        rates = compute_consumption_rate(vehicle.create_model(), distances, v.diff(), 0.0)
        ours, theirs, km = rates.sum(), simulate_fastsim(car, cycle), distances.sum() / 1000
        print(
            f"{file_name} on {cycle_name}: {ours / km:.1f} {vehicle.unit}/km, "
            f"FASTSim {theirs / km:.1f} ({ours / theirs - 1:+.1%})"
        )
