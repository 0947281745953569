"""Frame stacking, shaping and time limits, on every kind of task."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation
from helpers import (
    assert_states_equal,
    create_test_task,
    invoke_command,
    load_last_policy,
    read_curve,
    train,
)
from probes import Counter, NestedEcho, OneState
from rollouts import collect_batches, collect_steps

import rl_deep
from rl_deep.engine.random import Seed
from rl_deep.runs.config import create_config

TASKS = ["env=cartpole", "env=gridworld env.observation=coordinates", "env=CartPole-v1"]


def compute_potential(observation):
    return float(np.sum(observation) + 1)


@pytest.mark.parametrize("task", TASKS[:2])
def test_a_stack_holds_the_latest_frames_of_its_own_episode(task, engine):
    plain, stacked = (
        collect_batches(create_test_task(f"{task} env.max_steps=4 {extra}"), 12, 3, engine)
        for extra in ("", "env.frame_stack=3")
    )
    for i in range(3):
        for t in range(12):
            if t == 0 or plain.terminated[t - 1, i] or plain.truncated[t - 1, i]:
                frames = [plain.obs[t, i]] * 3
            np.testing.assert_array_equal(stacked.obs[t, i], np.ravel(frames))
            frames = [*frames[1:], plain.next_obs[t, i]]
            np.testing.assert_array_equal(stacked.next_obs[t, i], np.ravel(frames))
    np.testing.assert_array_equal(stacked.truncated, plain.truncated)


class LongNestedEcho(NestedEcho):
    def step(self, action):
        return self.show(int(self.np_random.integers(-1, 2))), 0.0, False, False, {}


@pytest.mark.parametrize("env", [LongNestedEcho, Counter])
def test_a_stack_is_encoded_as_gymnasiums_wrapper_would_give_it(env):
    actual = create_test_task("env.frame_stack=3", env=env)
    expected = create_test_task(env=lambda: FrameStackObservation(env(), 3))
    assert actual.observations.space == expected.observations.space
    for field in ("obs", "next_obs"):
        rows = (getattr(collect_batches(task, 9, 2), field) for task in (actual, expected))
        np.testing.assert_array_equal(*rows)


@pytest.mark.parametrize("task", [*TASKS, f"{TASKS[1]} env.frame_stack=2"])
def test_shaping_adds_the_potential_difference_to_the_learners_reward_alone(task):
    overrides = f"{task} env.max_steps=15 gamma=0.9 shaping.kind=potential shaping.weight=2"
    config = create_config(overrides.split(), {"shaping.potential": compute_potential})
    plain, shaped = (collect_batches(x, 40, 3) for x in (config.task, config.training_task))
    assert plain.terminated.any()
    assert (plain.truncated & ~plain.terminated).any()
    phi, next_phi = plain.obs.sum(2) + 1, (plain.next_obs.sum(2) + 1) * ~plain.terminated
    np.testing.assert_allclose(shaped.reward, plain.reward + 2 * (0.9 * next_phi - phi), atol=1e-4)


@pytest.mark.parametrize("learner", ["algo=q_learning", "algo=ppo algo.rollout_steps=8"])
def test_the_training_return_is_shaped_and_the_score_is_not(learner):
    shaping = {"kind": "bonus", "weight": 2, "potential": compute_potential}
    result = train(f"{learner} steps=300", env=Counter, shaping=shaping)
    assert set(read_curve(result, "train/return").values()) == {5 + 2 * 5}
    assert result["return_mean"] == 5


@pytest.mark.parametrize("potential", [lambda _: 1 / 0, lambda _: np.nan])
def test_a_failing_potential_is_named(potential):
    with pytest.raises(rl_deep.RunFailed, match=r"shaping\.potential"):
        train("algo=q_learning", env=Counter, shaping={"kind": "bonus", "potential": potential})


@pytest.mark.parametrize(
    "learner",
    [
        "algo=q_learning algo.bins=2 algo.epsilon_decay=0.9",
        "algo=dqn algo.n_step=3 algo.learning_starts=20 algo.lr_final_share=1 algo.epsilon_end=1",
    ],
)
def test_a_transformed_compiled_task_resumes_mid_episode(learner):
    overrides = f"{learner} env=cartpole env.frame_stack=2 shaping.kind=potential"
    potential = {"shaping.potential": compute_potential}
    expected = train(f"{overrides} steps=512", **potential)["out"]
    actual = train(f"{overrides} steps=256", **potential)["out"]
    rl_deep.train(resume=actual, steps=512, **potential)
    assert_states_equal(load_last_policy(actual), load_last_policy(expected))
    env = FrameStackObservation(gym.make("CartPole-v1"), 2)
    assert rl_deep.load(actual)(env.reset(seed=0)[0]) in (0, 1)


@pytest.mark.parametrize("task", ["env=gridworld", "env=FrozenLake-v1"])
def test_a_stacked_finite_task_has_no_exact_score(task):
    result = train(f"algo=q_learning {task} env.frame_stack=2 steps=100 quiet=false")
    assert "env.frame_stack=2" in result["not_exact_because"]
    assert "regret" not in result


def test_a_published_table_is_solved_with_its_shaping():
    shaping = "shaping.kind=potential", "shaping.potential=test_transforms:compute_potential"
    invoke_command("solve", "env=FrozenLake-v1", *shaping, "out=solved")
    result = json.loads(Path("solved/result.json").read_text())
    assert result["true_policy_value"] == pytest.approx(0.542026, abs=1e-5)
    assert result["optimal_value"] == pytest.approx(0.542026 - 1, abs=1e-5)  # less Φ(start)


def test_a_time_limit_is_imposed_on_a_copy_of_the_task():
    task = create_test_task(env=lambda: OneState(length=99))
    steps = collect_steps(task.with_time_limit(3), 6)
    assert [step.truncated for step in steps] == [False, False, True] * 2
    assert not any(step.truncated for step in collect_steps(task, 6))


def test_a_tasks_own_scores_read_the_newest_frame():
    plain, stacked = (
        create_test_task(f"algo=ppo env=lane env.max_steps=20 env.frame_stack={size}")
        for size in (1, 2)
    )
    assert stacked.observations.names[0].endswith("t − 1")
    scores = [
        task.score_driver(task.compute_baseline_actions, 2, Seed(0)) for task in (plain, stacked)
    ]
    assert scores[0] == scores[1]


def test_a_task_with_a_guard_refuses_a_stack():
    with pytest.raises(rl_deep.UserError, match=r"env\.frame_stack=2"):
        create_test_task("algo=ppo env=traffic env.frame_stack=2")
