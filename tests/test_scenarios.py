"""A sound controller passes every scenario, and each check fails for a matching defect."""

import json
import math
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, invoke_command

from rl_deep import UserError
from rl_deep.errors import RunFailed
from rl_deep.vehicles.scenarios.catalog import SCENARIOS, SETTLING_SECONDS
from rl_deep.vehicles.scenarios.checks import compute_speed_stds
from rl_deep.vehicles.scenarios.report import Outcome, draw_outcome
from rl_deep.vehicles.scenarios.simulation import simulate_scenario
from rl_deep.vehicles.traffic_config import IDEAL_CAR, load_default_config

EXAMPLE = ROOT / "examples/time_gap_controller.py"
SoundController = runpy.run_path(str(EXAMPLE))["Controller"]


class ModifiedController(SoundController):
    """From the event on, `modify(request, time, inputs)` replaces the sound request."""

    def __init__(self, modify):
        self.modify, self.calls = modify, []

    def reset(self):
        self.time = -SETTLING_SECONDS

    def step(self, **inputs):
        time, request = self.time, super().step(**inputs)
        self.time += inputs["dt"]
        self.calls.append((time, inputs))
        return self.modify(request, time, inputs) if time > -1e-6 else request


def run_scenario(name, controller, **settings):
    config, scenario = load_default_config().model_copy(update=settings), SCENARIOS[name]
    return Outcome(scenario, simulate_scenario(config, scenario, controller, seed=0))


def list_failed_checks(outcome):
    return [check.name for check in outcome.checks if not check.passed]


def record_inputs(name, **settings):
    controller = ModifiedController(lambda request, time, inputs: request)
    run_scenario(name, controller, **settings)
    return {round(time, 1): inputs for time, inputs in controller.calls}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sound_controller_passes(name):
    assert list_failed_checks(run_scenario(name, SoundController())) == []


def hold_gap(target_gap):
    return lambda request, time, inputs: (
        0.1 * (inputs["gap"] - target_gap) + inputs["leader_speed"] - inputs["speed"]
    )


def hold_speed(speed):
    return lambda request, time, inputs: 0.3 * (speed - inputs["speed"])


def request_until(end_time, value):
    return lambda request, time, inputs: value if time < end_time else request


def request_from(start_time, value):
    return lambda request, time, inputs: value if time >= start_time else request


DEFECTS = [
    ("brake_30_5", lambda request, *_: max(request, -2), "smallest gap"),
    ("stopped_car_20", request_until(4, 0), "smallest gap"),
    ("brake_20_2", request_until(2, -4), "hardest braking over 1 s"),
    ("stopped_car_30", request_until(1.5, 2), "speed gained"),
    ("cut_in", hold_gap(19), "final gap"),
    ("leader_leaves", hold_speed(28.7), "speed above the set speed"),
    ("leader_leaves", hold_speed(26.8), "final difference from the set speed"),
    ("leader_outruns", hold_speed(20), "final difference from the set speed"),
    ("radar_failure", request_until(2, math.nan), "requests that are not finite"),
    ("speedometer_failure", request_until(2, 0.1), "largest request during the failure"),
    ("radar_failure", request_from(160, -0.2), "final difference from the leader's speed"),
    ("forecast_loss", hold_gap(130), "final gap beyond the largest gap"),
    ("platoon_60", hold_gap(74), "largest gain in speed variation"),
]


@pytest.mark.parametrize(("name", "defect", "expected"), DEFECTS, ids=[d[2] for d in DEFECTS])
def test_a_defect_fails_its_check(name, defect, expected):
    outcome = run_scenario(name, ModifiedController(defect))
    assert not outcome.passed
    assert expected in list_failed_checks(outcome)


@pytest.mark.parametrize("period", [20, 120])
def test_the_platoon_matches_the_controllers_transfer_function(period):
    outcome = run_scenario(f"platoon_{period}", SoundController(), car=IDEAL_CAR, dt=0.1)
    s = 2j * np.pi / period
    expected = abs((0.5 * s + 0.06) / (s * s + (0.5 + 0.06 * 0.8 * 4) * s + 0.06))
    stds = np.array(compute_speed_stds(outcome.logs))
    assert stds[0] == pytest.approx(3 / 2**0.5)
    assert stds[1:] / stds[:-1] == pytest.approx([expected] * 10, rel=0.015)


def test_contact_occurs_at_the_kinematic_time():
    controller = ModifiedController(lambda *_: 0)
    outcome = run_scenario("stopped_car_20", controller, car=IDEAL_CAR)
    assert outcome.logs[0].time[-1] == pytest.approx(100 / 20, abs=0.11)


def test_the_cars_lag_and_delay_lengthen_the_stop():
    def compute_final_gap(**changes):
        controller, car = ModifiedController(lambda *_: -5), IDEAL_CAR.model_copy(update=changes)
        return run_scenario("stopped_car_20", controller, car=car).logs[0].gap[-1]

    assert compute_final_gap() == pytest.approx(100 - 20**2 / 10, abs=0.05)
    assert compute_final_gap(delay=0.2) == pytest.approx(60 - 0.2 * 20, abs=0.05)
    assert compute_final_gap(lag=0.5) == pytest.approx(60 - 0.5 * 20, abs=2)


def test_a_sensor_fails_for_two_seconds():
    inputs = record_inputs("radar_failure")
    assert [time for time in inputs if math.isnan(inputs[time]["gap"])] == [0, 0.5, 1, 1.5]


def test_a_forecast_never_predicts_the_event():
    inputs = record_inputs("brake_20_2", preview=60.0, forecast="exact")
    assert inputs[-0.5]["forecast"] == pytest.approx(np.full(61, 20))
    assert inputs[1]["forecast"] == pytest.approx(np.maximum(18 - 2 * np.arange(61), 0))
    assert record_inputs("brake_20_2")[1]["forecast"] is None
    inputs = record_inputs("forecast_loss")
    assert all((inputs[time]["forecast"] is None) == (time >= 0) for time in inputs)


class RammingController(SoundController):
    def step(self, **inputs):
        return 1.0


@pytest.mark.parametrize("name", ["cut_in", "platoon_20"])
def test_contact_during_settling_fails_and_is_plotted(name):
    outcome = run_scenario(name, RammingController())
    assert "smallest gap" in list_failed_checks(outcome)
    assert draw_outcome(outcome).get_suptitle().startswith("Fail")


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_text())


def test_the_command_runs_a_users_controller_in_the_chosen_car(monkeypatch):
    shutil.copy(EXAMPLE, ".")
    monkeypatch.delitem(sys.modules, EXAMPLE.stem, raising=False)
    overrides = "env.time_gap=6", "env.car.lag=0.5", "only=[cut_in,platoon_20]", "out=own"
    invoke_command("scenarios", f"controller={EXAMPLE.stem}:Controller", *overrides)
    result = read_result("own")
    assert (result["passed"], result["time_gap_s"], result["car"]["lag"]) == (True, 6, 0.5)
    final_gap = result["scenarios"]["cut_in"]["checks"][-1]["value"]
    assert final_gap == pytest.approx(10 + 0.8 * 6 * 22, rel=0.05)
    assert {path.stem for path in Path("own").glob("*.png")} == {"cut_in", "platoon_20"}


def test_the_command_fails_after_writing_its_results():
    with pytest.raises(RunFailed, match="failed: cut_in"):
        invoke_command(
            "scenarios", "controller=test_scenarios:RammingController", "only=[cut_in]", "out=bad"
        )
    assert read_result("bad")["passed"] is False


@pytest.mark.parametrize(
    "subject", ["controller=idm", f"run={ROOT}/tests/fixtures/format_1/traffic"]
)
def test_the_guard_stops_a_baseline_and_a_stored_policy(subject):
    invoke_command("scenarios", subject, "only=brake_30_5", "out=stop")
    assert read_result("stop")["scenarios"]["brake_30_5"]["passed"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "Give either run=RUN or controller=NAME"),
        ("controller=tunned", "Did you mean 'tuned'"),
        ("controller=math:pi", "must have the methods"),
        ("controller=test_scenarios:ModifiedController", "is called with no arguments"),
        ("controller=idm only=[brake_1]", "'brake_1' names no scenario"),
        ("controller=idm env.car.lag=0.6", "env.car.lag=0.6 is not valid"),
        ("controller=idm env.set_speed=30", "env.set_speed has no effect"),
        (f"run={ROOT}/tests/fixtures/format_1/dqn", "not on traffic"),
    ],
)
def test_invalid_settings_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        invoke_command("scenarios", *overrides.split())
    assert not list(Path().iterdir())
