"""Drives behind a leader: their scores, the oracle, and the task that PPO trains on."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, create_test_task, invoke_command, needs_data, train

import rl_deep
from rl_deep.engine.base import CompiledEngine, TorchEngine, to_numpy
from rl_deep.engine.random import Seed
from rl_deep.envs.rollout import generate_rollout
from rl_deep.vehicles import motion, oracle
from rl_deep.vehicles.controller import PolicyController, RuleController
from rl_deep.vehicles.drive import drive, drive_baseline, explain_missing_saving, simulate
from rl_deep.vehicles.leaders import Leader, generate_leaders
from rl_deep.vehicles.traces import read_leaders
from rl_deep.vehicles.traffic_config import IDEAL_CAR, load_default_config
from rl_deep.vehicles.trial import run_trial

TRAFFIC = "algo=ppo env=traffic env.leaders=4"
ALL = ["idm", "gentle_idm", "linear", "tuned", "mpc", "oracle"]
CONFIG = load_default_config()


def create_config(overrides):
    return create_test_task(f"{TRAFFIC} {overrides}").config


def create_steady_leader(speed, seconds, grade=0.0):
    count = 2 * seconds + 1
    return Leader.from_speeds("steady", np.full(count, float(speed)), 0.5, np.full(count, grade))


def drive_open_loop(leader, get_request):
    return simulate(CONFIG, leader, lambda seen: (get_request(seen.step_index), 0.0), IDEAL_CAR)


@needs_data
@pytest.mark.parametrize("name", ["udds", "i24_5778"])
def test_the_baseline_matches_a_plain_implementation_of_its_definition(name):
    (leader,) = read_leaders(DATA_DIRECTORY / f"leaders/{name}.csv", None, 0.5)
    time = np.arange(-1200, 5 * len(leader.speed) - 4) / 10
    lead = np.interp(time, np.arange(len(leader.speed)) / 2, leader.speed).tolist()
    v, gap = lead[0], 10 + 2 * lead[0]

    def compute_kinetic_fuel(v):
        return 0.17419 * v + 0.094617 * v**2 / 2 + 0.00071347 * v**3 / 3

    grams = metres = 0.0
    for k in range(len(lead) - 1):
        if k == 1200:
            grams, metres = compute_kinetic_fuel(v) - compute_kinetic_fuel(lead[k]), 0.0
        if k % 5 == 0:
            desired_gap = 2 + max(0, v + v * (v - lead[k]) / (2 * 2.6**0.5))
            request = 1.3 * (1 - (v / 45) ** 4 - (desired_gap / gap) ** 2)
        a = max(request, -6, -10 * v)
        m = v + a / 20
        p, q = 0.17419 + 0.094617 * m + 0.00071347 * m * m, 0.02884 * max(m, 1e-12)
        rate = 0.22498 + 0.021292 * m + 3.7654e-5 * m**3 + p * a + q * max(a, -p / (2 * q)) ** 2
        is_cut = a <= -0.26854 - 0.0015267 * m - 0.00032843 * m * m
        rate = max(rate, 0.1637) if m <= 9.16 else 0 if is_cut else max(rate, 0)
        grams += (0.1637 if m < 0.1 and abs(a) < 0.01 else rate) / 10
        v, gap, metres = v + a / 10, gap + (lead[k] + lead[k + 1]) / 20 - m / 10, metres + m / 10
    grams += compute_kinetic_fuel(lead[-1]) - compute_kinetic_fuel(v)
    actual = drive_baseline(CONFIG, leader).compute_consumption_per_km()
    assert actual == pytest.approx(1000 * grams / metres, rel=1e-5)


@pytest.mark.parametrize("grade", [0.0, 0.03])
def test_the_figures_of_a_steady_drive(grade):
    figures = drive_open_loop(create_steady_leader(20, 200, grade), lambda _: 0.0).compute_figures()
    rate = 0.22498 + 0.021292 * 20 + 3.7654e-5 * 8000
    rate += (2.3211 + 0.74453 * 20 + 0.013073 * 400) * grade
    assert figures["g_per_km"] == pytest.approx(200 * rate / 4)
    assert figures["mpg"] == pytest.approx(4 / 1.609344 / (200 * rate / 2839))
    assert figures["l_per_100km"] * figures["mpg"] == pytest.approx(235.215, abs=1e-3)
    assert [figures[key] for key in ("min_gap_m", "median_time_gap_s")] == pytest.approx([50, 2.5])


def test_braking_is_a_mean_over_one_second():
    result = drive_open_loop(create_steady_leader(20, 20), lambda index: -4.0 * (index == 10))
    figures = result.compute_figures()
    assert figures["hardest_braking_mps2"] == pytest.approx(2)
    assert figures["rms_jerk_mps3"] == pytest.approx((2 * 8**2 / 39) ** 0.5)


@pytest.mark.parametrize(
    "get_request",
    [lambda index: -1.0 * (index >= 390), lambda index: (-4 <= index < 0) - 1.0 * (0 <= index < 4)],
    ids=["ending slowly", "starting fast"],
)
def test_speed_at_either_end_earns_nothing(get_request):
    leader = create_steady_leader(20, 200)
    gamed, steady = drive_open_loop(leader, get_request), drive_open_loop(leader, lambda _: 0.0)
    assert gamed.consumption[-1] < steady.consumption[-1]
    assert gamed.compute_consumption_per_km() > steady.compute_consumption_per_km()


def test_a_leader_that_stops_dead_is_named_and_the_collision_reported():
    leader = Leader.from_speeds("wall", np.array([30.0] * 400 + [0.0] * 40), 0.5)
    trial = run_trial(CONFIG, leader, ["policy"], RuleController(CONFIG, lambda *_: 3))
    assert "brakes at 60.0 m/s²" in trial.warning
    assert 200 <= trial.figures["policy"]["collision_time_s"] <= 202
    assert trial.figures["policy"]["no_saving_because"] == "there was a collision"


@pytest.mark.parametrize(
    ("leader", "vehicle", "reason"),
    [
        (create_steady_leader(20, 119), "midsize_suv", "under 120 s"),
        (create_steady_leader(0, 200), "midsize_suv", "under 500 m"),
        (create_steady_leader(20, 200, -0.1), "midsize_suv", "next to nothing"),
        (create_steady_leader(35, 200), "class8_tractor", "could not keep up"),
    ],
)
def test_no_saving_is_given_where_it_would_mean_nothing(leader, vehicle, reason):
    baseline = drive_baseline(create_config(f"env.vehicle={vehicle}"), leader)
    assert reason in explain_missing_saving(baseline, baseline)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [("env.hills=0.03", "g_per_km"), ("env.vehicle=electric_hatchback", "wh_per_km")],
)
def test_the_oracle_consumes_least_within_the_corridor(overrides, key):
    config = create_config(
        f"{overrides} env.followers=2 env.time_gap=2.5 env.settling_seconds=10 env.preview=60 "
        "env.forecast=exact"
    )
    leader = Leader.from_speeds("waves", 8 + 4 * np.sin(np.arange(260) / 15), 0.5)
    road = generate_leaders(1, 130, 0.5, config.hills, seed=0)[0].road
    trial = run_trial(config, Leader("waves", leader.speed, leader.position, road), ALL)
    *others, best = (trial.figures[name][key] for name in ALL)
    assert best < min(others)
    figures = trial.figures["oracle"]
    assert 3.5 < figures["min_gap_m"] < figures["max_gap_m"] < 42
    assert trial.figures["idm"]["platoon_saving_pct"] == 0 < figures["platoon_saving_pct"]


def test_solving_a_long_trace_in_chunks_changes_nothing(monkeypatch):
    config = CONFIG.model_copy(update={"settling_seconds": 0})
    leader = Leader.from_speeds("slow", 5 + 4 * np.sin(np.arange(100) / 10), 0.5)
    expected = oracle.drive_oracle(config, leader, 0.06).compute_consumption()
    monkeypatch.setattr(oracle, "CHUNK_STEPS", 30)
    actual = oracle.drive_oracle(config, leader, 0.06).compute_consumption()
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("preview", [0, 30])
def test_a_policy_sees_no_further_than_its_preview(preview):
    config = CONFIG.model_copy(
        update={"preview": preview, "forecast": "exact", "settling_seconds": 0}
    )

    def record_observations(speed_after_100_s):
        rows, speed = [], np.array([20.0] * 201 + [speed_after_100_s] * 100)
        controller = PolicyController(config, lambda obs: rows.append(obs[0].copy()) or 0 * obs)
        drive(config, Leader.from_speeds("step", speed, 0.5), controller, IDEAL_CAR)
        return np.array(rows)

    differs = (record_observations(20.0) != record_observations(21.0)).any(1)
    assert differs.argmax() == 201 - 2 * preview


def test_a_wrong_forecast_has_the_stated_errors():
    time, rng = np.arange(0, 200_000.0), np.random.default_rng(0)
    bias = CONFIG.wrong_forecast.distort(np.full(len(time), 20.0), 1.0, rng, 1.0) - 20
    shift = CONFIG.wrong_forecast.distort(1000 * time, 1.0, rng, 1.0) / 1000 - time
    for error, std, lag in ((bias, 1, 20), (shift, 5, 120)):
        assert error.std() == pytest.approx(std, rel=0.05)
        assert np.corrcoef(error[lag:], error[:-lag])[0, 1] == pytest.approx(1 / np.e, abs=0.05)


def test_training_samples_every_car_time_gap_and_kind_of_forecast():
    envs = create_test_task(f"{TRAFFIC} env.preview=60").create_envs(CompiledEngine(), 500, Seed(0))
    episodes = motion.read_state(envs.state, slice(None)).episode
    for values, bounds in (
        (episodes.time_gap, (2.5, 6)),
        (episodes.gap_noise, (0, 0.5)),
        (episodes.actuator.delay_steps, (0, 2)),
        (episodes.actuator.response, (1 - np.exp(-0.1 / 0.5), 1)),
        (episodes.forecast_kind, (motion.EXACT, motion.LOST)),
    ):
        assert (values.min(), values.max()) == pytest.approx(bounds)


def test_both_engines_drive_alike():
    task, runs = create_test_task(f"{TRAFFIC} env.hills=0.03 env.preview=10 env.max_steps=7"), []
    for engine in (CompiledEngine(), TorchEngine("cpu")):
        envs, step = task.create_envs(engine, 16, Seed(0)), task.allocate_transitions(engine, 16)
        for action in np.random.default_rng(0).uniform(-1, 1, (16, *step.action.shape)):
            step.action[:] = engine.to_array(action)
            envs.step(step)
            runs.append(np.column_stack([to_numpy(part) for part in step]))
    np.testing.assert_allclose(runs[:16], runs[16:], rtol=1e-3, atol=2e-3)


def test_a_reference_holds_the_policy_near_that_rule():
    overrides = f"{TRAFFIC} env.leader_seconds=100 env.max_steps=100"
    run = train(
        f"{overrides} steps=4e5 algo.reference=linear algo.reference_beta=10 algo.num_envs=32 "
        "algo.rollout_steps=64 algo.kl_target=0.01"
    )
    obs = create_test_task(overrides).create_envs(CompiledEngine(), 500, Seed(0)).obs
    expected = CONFIG.create_rule("linear")(obs[:, 0], obs[:, 0] + obs[:, 1], obs[:, 2])
    base_request, correction = obs[:, -1], rl_deep.load(run["out"]).act(obs)[:, 0]
    assert (
        abs(base_request + correction - expected).mean() < abs(base_request - expected).mean() / 3
    )
    with pytest.raises(rl_deep.UserError, match="idm, gentle_idm, linear"):
        train(f"{TRAFFIC} algo.reference=oracle")


def test_train_on_a_directory_of_traces_and_evaluate_beside_the_others():
    Path("my trips").mkdir()
    for name, speed in (("Müller (1).csv", 6), ("b.CSV", 8)):
        rows = "".join(f"{t},{speed + np.sin(t / 9)}\n" for t in range(130))
        Path("my trips", name).write_text(f"time_s,speed_mps\n{rows}")
    train(f"{TRAFFIC} steps=1 env.settling_seconds=20 out=run", **{"env.leader": "my trips"})
    invoke_command("evaluate", "run=run", "env.leader=my trips/Müller (1).csv", "out=one")
    result = json.loads(Path("one/result.json").read_text())
    assert list(result["controllers"]) == ["policy", *ALL]
    assert result["saving_pct"] == pytest.approx(
        100 * (1 - result["g_per_km"] / result["controllers"]["idm"]["g_per_km"])
    )
    sweep = {row["time_gap_s"]: row["controllers"] for row in result["time_gaps"]}
    assert sweep[4] == result["controllers"]
    assert sweep[2.5]["tuned"]["last_gap_m"] < sweep[6]["tuned"]["last_gap_m"]
    assert Path("one/time_gaps.png").exists()
    trace = np.genfromtxt("one/trace.csv", delimiter=",", names=True)
    assert trace.dtype.names[:4] == ("time_s", "speed_mps", "leader_speed_mps", "gap_m")
    assert (len(trace), trace["time_s"][1], trace["leader_speed_mps"][0]) == (259, 0.5, 6)
    with pytest.raises(rl_deep.UserError, match="observes"):
        invoke_command("evaluate", "run=run", "env.preview=60")


def test_the_reward_is_counted_from_that_of_tuned():
    task = create_test_task(TRAFFIC)

    def compute_rewards(correction):
        rollout = generate_rollout(task, lambda _: np.full((8, 1), correction, "f4"), 8, Seed(0))
        return np.array([step.reward.copy() for step, _ in islice(rollout, 300)])

    assert not compute_rewards(0).any()
    assert compute_rewards(1).mean() < 0
