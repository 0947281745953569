"""Drive one car in SUMO with a cruise controller, and compare its fuel with SUMO's own followers.

    pip install "rl-deep[sumo]"
    python examples/sumo_cruise.py RUN TRACE    # or idm, tuned or mpc in place of RUN

SUMO moves the cars, detects collisions and computes the fuel. The controller only sets a speed.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import libsumo
import numpy as np

import rl_deep
from rl_deep.vehicles.traces import read_leaders

DT = 0.1  # s
SETTLING_STEPS = 1200  # before and after the trace, so that no car gains by its first or last speed
RADAR_RANGE, CAR_LENGTH, MIN_GAP = 200.0, 5.0, 2.5  # m
SUMO_FOLLOWERS = {
    "Krauss, the default": 'carFollowModel="Krauss"',
    "Krauss, sigma=0": 'carFollowModel="Krauss" sigma="0"',  # without its random decelerations
    "IDM": 'carFollowModel="IDM"',
    "ACC": 'carFollowModel="ACC"',
}
NETWORK = """<net version="1.20">
  <edge id="road" from="start" to="end">
    <lane id="road_0" index="0" speed="100" length="{length}" shape="0,0 {length},0"/>
  </edge>
  <junction id="start" type="dead_end" x="0" y="0" incLanes="" intLanes=""/>
  <junction id="end" type="dead_end" x="{length}" y="0" incLanes="road_0" intLanes=""/>
</net>"""
ROUTES = """<routes>
  <vType id="leader" length="{length}" maxSpeed="100" speedDev="0"/>
  <vType id="ego" length="{length}" minGap="{min_gap}" maxSpeed="{set_speed}" speedDev="0"
         emissionClass="{emission_class}" {model}/>
  <route id="route" edges="road"/>
  <vehicle id="leader" type="leader" route="route" depart="0" departSpeed="{speed}"
           departPos="{leader_position}" insertionChecks="none"/>
  <vehicle id="ego" type="ego" route="route" depart="0" departSpeed="{speed}" departPos="0"
           insertionChecks="none"/>
</routes>"""


class Score(NamedTuple):
    grams_per_km: float
    median_time_gap: float
    has_collision: bool


def start_sumo(directory, speeds, set_speed, model, emission_class):
    network, routes = Path(directory, "road.net.xml"), Path(directory, "cars.rou.xml")
    network.write_text(NETWORK.format(length=speeds.sum() * DT + 1000))
    routes.write_text(
        ROUTES.format(
            length=CAR_LENGTH,
            min_gap=MIN_GAP,
            set_speed=set_speed,
            emission_class=emission_class,
            model=model,
            speed=speeds[0],
            leader_position=CAR_LENGTH + 10 + 2 * speeds[0],
        )
    )
    options = f"--step-length {DT} --step-method.ballistic --time-to-teleport -1 --no-warnings"
    options += " --collision.action warn --collision.mingap-factor 0"
    libsumo.start(["sumo", "-n", str(network), "-r", str(routes), *options.split()])
    libsumo.simulationStep()  # inserts both cars


def apply_controller(controller, gap, set_speed, time_gap):
    vehicle, is_in_range = libsumo.vehicle, gap <= RADAR_RANGE
    speed = vehicle.getSpeed("ego")
    request = controller.step(
        dt=DT,
        speed=speed,
        acceleration=vehicle.getAcceleration("ego"),
        gap=gap if is_in_range else None,
        leader_speed=vehicle.getSpeed("leader") if is_in_range else None,
        set_speed=set_speed,
        time_gap=time_gap,
    )
    vehicle.setSpeed("ego", max(speed + request * DT, 0.0))  # a negative speed would release it


def drive(trace, emission_class, *, model="", controller=None, time_gap=4.0):
    """Follow `trace`, a speed every DT, with SUMO's `model` or with `controller`."""
    speeds, vehicle = np.pad(trace, SETTLING_STEPS, "edge"), libsumo.vehicle
    set_speed = float(speeds.max()) + 5
    rows, has_collision = [], False
    with tempfile.TemporaryDirectory() as directory:
        start_sumo(directory, speeds, set_speed, model, emission_class)
    try:
        vehicle.setSpeedMode("leader", 0)  # SUMO then applies a set speed without its own limits
        if controller:
            controller.reset()
            vehicle.setSpeedMode("ego", 0)
        for leader_speed in speeds[1:]:
            gap = vehicle.getLanePosition("leader") - vehicle.getLanePosition("ego") - CAR_LENGTH
            if controller:
                apply_controller(controller, gap, set_speed, time_gap)
            vehicle.setSpeed("leader", leader_speed)
            libsumo.simulationStep()
            has_collision |= libsumo.simulation.getCollidingVehiclesNumber() > 0
            rows.append((vehicle.getFuelConsumption("ego"), vehicle.getSpeed("ego"), gap))
    finally:
        libsumo.close()
    fuel_rate, speed, gap = np.array(rows[SETTLING_STEPS:]).T  # mg/s over m/s is g/km
    is_moving = speed > 5
    median_time_gap = np.median(gap[is_moving] / speed[is_moving]) if is_moving.any() else np.nan
    return Score(fuel_rate.sum() / speed.sum(), median_time_gap, has_collision)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("controller", help="a run directory, or idm, tuned or mpc")
    parser.add_argument("trace", help="the leader's speed trace, or a directory of them")
    parser.add_argument("--time-gap", type=float, default=4.0, help="of the controller, in s")
    parser.add_argument("--speed-unit", help="for a trace that states none")
    parser.add_argument(
        "--emission-class", default="HBEFA4/PC_petrol_Euro-4", help="SUMO's default"
    )
    options = parser.parse_args(arguments)
    try:
        controller = rl_deep.load_controller(options.controller)
        traces = [leader.speed for leader in read_leaders(options.trace, options.speed_unit, DT)]
        ours = [
            drive(trace, options.emission_class, controller=controller, time_gap=options.time_gap)
            for trace in traces
        ]
    except (rl_deep.UserError, libsumo.TraCIException) as error:
        parser.error(str(error))
    scores = {"the controller": ours} | {
        name: [drive(trace, options.emission_class, model=model) for trace in traces]
        for name, model in SUMO_FOLLOWERS.items()
    }

    print(
        f"{'follower':20}{'g/km':>7}{'time gap, s':>13}{'collisions':>12}{'controller saves':>18}"
    )
    for name, drives in scores.items():
        grams_per_km, time_gap, has_collision = np.array(drives).T
        saving = np.mean(1 - [score.grams_per_km for score in ours] / grams_per_km)
        print(
            f"{name:20}{grams_per_km.mean():7.2f}{time_gap.mean():13.1f}{has_collision.sum():12.0f}"
            + f"{saving:18.1%}" * (drives is not ours)
        )
    return scores


if __name__ == "__main__":
    main()
