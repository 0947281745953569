"""`load_controller`, its agreement with training and with ONNX, and the baselines."""

import copy
import math
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, create_test_task, invoke_command, train

import rl_deep
from rl_deep import UserError
from rl_deep.engine.random import Seed
from rl_deep.envs.rollout import generate_rollout
from rl_deep.runs import storage
from rl_deep.runs.migrations import format_2_traffic
from rl_deep.vehicles import motion
from rl_deep.vehicles.controller import (
    ControllerState,
    PolicyController,
    decide,
    read_state,
    write_state,
)
from rl_deep.vehicles.drive import compute_saving_pct, drive, drive_baseline
from rl_deep.vehicles.drivers import Tuned
from rl_deep.vehicles.leaders import Leader, compute_ema, generate_leaders
from rl_deep.vehicles.traffic_config import (
    CONTROLLER_NAMES,
    IDEAL_CAR,
    TrafficConfig,
    load_default_config,
)

CONFIG = load_default_config()
STEP = {
    **{"dt": 0.1, "speed": 25.0, "acceleration": 0.0, "gap": 60.0, "leader_speed": 24.0},
    **{"set_speed": 33.0, "time_gap": 4.0},
}
STORED_RUN = ROOT / "tests/fixtures/format_1/traffic"


def create_wave(seconds=130, period=60, amplitude=5):
    time = np.arange(0, seconds + 0.1, 0.5)
    return Leader.from_speeds("wave", 15 + amplitude * np.sin(math.tau * time / period), 0.5)


@pytest.mark.parametrize("name", CONTROLLER_NAMES)
def test_a_controller_forgets_on_reset_and_a_copy_has_its_own_memory(name):
    controller = rl_deep.load_controller(name)
    first = controller.step(**STEP)
    twin = copy.deepcopy(controller)
    later = [controller.step(**STEP | {"leader_speed": 23.0}) for _ in range(9)]
    assert [twin.step(**STEP | {"leader_speed": 23.0}) for _ in range(9)] == later
    controller.reset()
    assert controller.step(**STEP) == first != later[-1]


@pytest.mark.parametrize(
    "argument",
    [{"dt": 0.6}, {"dt": math.nan}, {"time_gap": 2}, {"set_speed": math.nan}, {"forecast": [1, 2]}],
)
def test_an_invalid_argument_is_refused(argument):
    with pytest.raises(UserError, match=f"^{next(iter(argument))}"):
        rl_deep.load_controller("tuned").step(**STEP | argument)


def test_only_traffic_runs_and_known_names_are_loaded():
    with pytest.raises(UserError, match="Did you mean 'tuned'"):
        rl_deep.load_controller("tunned")
    with pytest.raises(UserError, match="not trained on env=traffic"):
        rl_deep.load_controller(ROOT / "tests/fixtures/format_1/dqn")


@pytest.mark.parametrize("guard", [{"task": "os:system"}, {"settings": {"min_gap": 0.1}}])
def test_a_stored_guard_names_no_code_and_is_validated(guard):
    contents = storage.read_file(STORED_RUN / "policy.pt")
    contents["policy"]["actions"]["guard"] |= guard
    storage.write_tensors(Path("policy.pt"), **contents)
    with pytest.raises(UserError, match="damaged"):
        rl_deep.load_controller(".")


@pytest.mark.parametrize("preview", [0, 60])
def test_a_controller_observes_and_requests_as_in_training(preview):
    task = create_test_task(f"algo=ppo env.preview={preview}")
    task.leaders = [create_wave(400)]  # it never stops, so `worst_case` holds the raw readings
    weights = np.random.default_rng(0).normal(0, 0.01, (task.observations.size, 1))

    def act(obs):
        return np.tanh(obs @ weights).astype(np.float32)

    controller, request = PolicyController(task.config, act), None
    for _, envs in islice(generate_rollout(task, act, 1, Seed(2)), 200):
        row, episode, state, _ = motion.read_state(envs.state, 0)
        memory, leader = state.memory, motion.read_leader(task.params.table, int(row))
        speeds, start, stride = motion.get_forecast(task.params, episode, leader)
        if request is None:  # begin from the memory that training has
            write_state(controller.state, 0, ControllerState(memory, state.plan, 0.0))
            _, request = decide(controller.params, controller.state, act(envs.obs).item())
            continue
        assert state.car.last_request == pytest.approx(request, abs=1e-5)
        request = controller.step(
            *(0.5, state.car.speed, state.car.acceleration, *memory.worst_case),
            *(math.inf, memory.time_gap, memory.grade, speeds[start::stride][:61]),
        )
        np.testing.assert_allclose(controller.obs, envs.obs, atol=1e-4)
    assert (state.plan.weight > 0) == bool(preview)


@pytest.mark.parametrize("source", ["new", "stored"])
def test_the_onnx_controller_matches_python_over_a_whole_drive(source):
    onnxruntime = pytest.importorskip("onnxruntime")
    overrides = (
        "algo=ppo steps=5e4 eval.episodes=5 env.preview=60 env.leaders=4 env.leader_seconds=20"
    )
    run = train(overrides)["out"] if source == "new" else STORED_RUN
    invoke_command("export", f"run={run}", "out=exported")
    session = onnxruntime.InferenceSession("exported/policy.onnx")
    sizes = {spec.name: spec.shape for spec in session.get_inputs()}
    controller, car = rl_deep.load_controller(run), CONFIG.create_car(15.0)
    leader, state, requests = create_wave(400, 50, 14), np.zeros(sizes["state"]), []
    for t in range(600):
        gap = leader.position[t] + 50 - car.state.position
        readings = car.measure(math.inf if 400 < t < 410 else gap, leader.speed[t])
        arguments = {
            **{"dt": 0.5, "speed": car.state.speed, "acceleration": car.state.acceleration},
            **{"gap": math.nan if 200 < t < 205 else readings[0], "leader_speed": readings[1]},
            **{"set_speed": 27.0, "time_gap": 2.5 if t < 300 else 5.0, "grade": 0.01},
            "forecast": None if t > 500 else leader.speed[t + 4 :: 2][:61] + 0.5,
        }
        requests.append(controller.step(**arguments))
        inputs = {
            name: np.full(
                sizes[name], (math.inf if name == "gap" else math.nan) if x is None else x
            )
            for name, x in arguments.items()
            if name in sizes
        }
        request, state = session.run(None, inputs | {"state": state})
        assert request[0] == pytest.approx(requests[-1], abs=1e-4)
        for _ in range(5):
            car.step(requests[-1])
    assert min(requests) < -1 < 0.5 < max(requests)


def test_a_loaded_policy_returns_guarded_requests_for_a_batch():
    policy = rl_deep.load(STORED_RUN)
    observations = np.zeros((2, 11), np.float32)
    observations[:, :3] = [[20, -10, 15], [10, 5, 190]]  # about to collide, and far behind
    actions = torch.from_numpy(policy.act(observations))
    guarded = policy.actions.guard.deployment.apply_guard(torch.tensor(observations), actions)
    assert guarded[:, 0].tolist() == [policy(row)[0] for row in observations]
    assert guarded[0, 0] == -6
    assert guarded[1, 0] >= 1


def test_a_run_of_format_2_gets_the_observations_that_it_was_trained_on():
    env = CONFIG.model_dump() | {"preview": 30.0, "min_gap": 2.0, "max_gap": 120.0}
    format_2_traffic.upgrade_env(env)
    config, leader, rows = TrafficConfig(**env), create_wave(), []
    controller = PolicyController(
        config, lambda obs: rows.append(obs[0].copy()) or np.zeros((1, 1))
    )
    result = drive(config, leader, controller, IDEAL_CAR)

    t, horizons = 150, np.array([1.5, 3, 5, 7.5, 10, 15, 20, 25, 30])
    v, gap, acceleration = result.speed[5 * t], result.gap[5 * t], np.diff(leader.speed) / 0.5
    travel = leader.position[t + (2 * horizons).astype(int)] - leader.position[t] - v * horizons
    expected = [
        *(v, leader.speed[t] - v, gap, 0, result.acceleration[5 * t], acceleration[t - 1]),
        compute_ema(abs(np.append(0, acceleration)), 80)[t],
        *(compute_ema(leader.speed, 2 * seconds)[t] - v for seconds in (3, 10, 40, 160)),
        *travel / horizons,
        np.clip(min(2 * (gap + travel - 4) / horizons**2), -1, 1),
        np.clip(max(2 * (gap + travel - 120) / horizons**2), -1, 1),
    ]
    np.testing.assert_allclose(rows[240 + t], expected, atol=0.1)


def test_a_forecast_shifted_in_time_is_recognized():
    controller, leader = rl_deep.load_controller("tuned"), create_wave(300)
    for t in range(300):
        forecast = leader.speed[t + 8 :: 2][:61]
        controller.step(0.5, leader.speed[t], 0, 50, leader.speed[t], 40, 4, forecast=forecast)
    assert read_state(controller.state, 0).memory.forecast_error.shift == pytest.approx(4, abs=1)


def test_the_baselines_rank_by_what_they_know():
    leader = generate_leaders(1, 200, 0.5, 0, seed=1)[0]

    def compute_saving(name, **settings):
        config = CONFIG.model_copy(update=settings)
        result = drive(config, leader, config.create_controller(name))
        assert result.compute_figures()["hardest_braking_mps2"] < 3
        return compute_saving_pct(result, drive_baseline(config, leader))

    exact = compute_saving("mpc", preview=60, forecast="exact")
    assert exact > compute_saving("tuned") > compute_saving("tuned", time_gap=2.5) > 0
    assert exact > compute_saving("mpc", preview=60, forecast="lost")


def test_the_tuning_script_improves_a_poor_rule(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import tune_rule

    monkeypatch.setattr(tune_rule, "EVALUATION_COUNT", 26)
    monkeypatch.setattr(tune_rule, "OSCILLATIONS", [(60, 3.0)])
    task = create_test_task("algo=ppo env.leaders=4 env.max_steps=40 env.tuned.speed_gain=[1,1,1]")
    monkeypatch.setattr(tune_rule, "AMPLIFICATION_PRICE", 0)
    gains = zip(tune_rule.SEARCH, tune_rule.tune_gains(task, 1), strict=True)
    rules = task.config.tuned, Tuned(**{name: [gain] * 3 for name, gain in gains})
    before, after = (tune_rule.compute_mean_return(task, rule, 4.0) for rule in rules)
    assert after > before


def test_the_car_closes_up_to_a_leader_that_has_stopped():
    controller, car = rl_deep.load_controller("tuned"), CONFIG.create_car(0.0)
    for _ in range(240):
        gap, leader_speed = car.measure(35 - car.state.position, 0.0)
        own = car.state.speed, car.state.acceleration
        request = controller.step(0.5, *own, gap, leader_speed, set_speed=30, time_gap=4)
        for _ in range(5):
            car.step(request)
    assert 2 < 35 - car.state.position < 12


@pytest.mark.parametrize("name", ["idm", "tuned"])
@pytest.mark.parametrize("failure", [{"gap": None, "leader_speed": math.nan}, {"speed": None}])
def test_a_partly_missing_reading_is_a_failure(name, failure):
    controller = rl_deep.load_controller(name)
    controller.step(**STEP | {"gap": 25.0})
    assert controller.step(**STEP | {"gap": 25.0} | failure) < 0
