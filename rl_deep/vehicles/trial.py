"""Several controllers behind one leader."""

from collections.abc import Sequence
from dataclasses import dataclass

from rl_deep.vehicles.controller import Controller
from rl_deep.vehicles.drive import (
    Drive,
    Figures,
    compute_saving_pct,
    drive,
    drive_baseline,
    explain_missing_saving,
)
from rl_deep.vehicles.leaders import Leader
from rl_deep.vehicles.oracle import drive_oracle
from rl_deep.vehicles.traffic_config import TrafficConfig

EXPECTED_ORACLE_SHARE = 0.9  # of idm's consumption, from which the oracle prices distance


@dataclass(frozen=True)
class Trial:
    leader: Leader
    drives: dict[str, Drive]  # the controller under test first
    figures: dict[str, Figures]
    warning: str | None


def _compute_platoon_consumption(first: Drive) -> float | None:
    """Return the consumption per km of `first` and its env.followers cars, which drive as idm."""
    cars = [first]
    while len(cars) <= first.config.followers and not cars[-1].has_collided:
        cars.append(drive_baseline(cars[-1].config, cars[-1].to_leader()))
    metres = sum(car.metres for car in cars)
    if metres < 1 or cars[-1].has_collided:
        return None
    return 1000 * sum(car.compute_consumption() for car in cars) / metres


def run_trial(
    config: TrafficConfig, leader: Leader, names: Sequence[str], policy: Controller | None = None
) -> Trial:
    """`names` are CONTROLLER_NAMES, "oracle" or "policy". "idm" is always driven."""
    baseline = drive_baseline(config, leader)

    def drive_by_name(name: str) -> Drive:
        if name == "idm":
            return baseline
        if name == "oracle":
            per_metre = max(baseline.compute_consumption_per_km() or 0, 1) / 1000
            return drive_oracle(config, leader, EXPECTED_ORACLE_SHARE * per_metre)
        controller = policy if policy and name == "policy" else config.create_controller(name)
        return drive(config, leader, controller)

    drives = {name: drive_by_name(name) for name in dict.fromkeys([*names, "idm"])}
    savings = {name: compute_saving_pct(one, baseline) for name, one in drives.items()}
    figures: dict[str, Figures] = {
        name: {
            "saving_pct": savings[name],
            "no_saving_because": explain_missing_saving(one, baseline),
            **one.compute_figures(),
        }
        for name, one in drives.items()
    }
    if "oracle" in drives:
        for name, saving in savings.items():
            best = savings["oracle"]
            share = 100 * saving / best if saving is not None and best else None
            figures[name]["oracle_share_pct"] = share
    if config.followers:
        platoons = {name: _compute_platoon_consumption(one) for name, one in drives.items()}
        for name, own in platoons.items():
            reference, has_saving = platoons["idm"], savings[name] is not None
            figures[name][f"platoon_{config.vehicle.unit.lower()}_per_km"] = own
            figures[name]["platoon_saving_pct"] = (
                100 * (1 - own / reference) if has_saving and own and reference else None
            )

    warning = None
    if (braking := leader.compute_hardest_braking(config.dt)) > config.leader_braking + 1e-6:
        warning = (
            f"This leader brakes at {braking:.1f} m/s², harder than the {config.leader_braking:g} "
            "m/s² that the guard allows for, so the gap is not guaranteed."
        )
    return Trial(leader, drives, figures, warning)
