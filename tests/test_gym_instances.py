"""How a run constructs, wraps, seeds, shares and closes a user's Gymnasium environments."""

import random
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box
from helpers import (
    assert_states_equal,
    create_test_agent,
    create_test_task,
    load_last_policy,
    read_curve,
    train,
)
from probes import Counter, Echo, OneState
from rollouts import collect_batches, collect_steps

import rl_deep
from rl_deep.engine.base import CompiledEngine, to_numpy
from rl_deep.engine.random import Seed

TABLE = "algo=q_learning steps=300 eval.every=50 eval.episodes=20"


def create_limited_type(limit):
    class Limited(Echo):
        instances: ClassVar = []

        def __init__(self):
            if sum(env.is_open for env in self.instances) == limit:
                raise RuntimeError("no license")
            self.is_open, self.step_count = True, 0
            self.instances.append(self)

        def step(self, action):
            assert self.is_open
            self.step_count += 1
            return super().step(action)

        def close(self):
            self.is_open = False

    return Limited


class SharedCue(Echo):
    state: ClassVar = {}
    cue = property(lambda self: self.state["cue"], lambda self, cue: self.state.update(cue=cue))


@pytest.mark.parametrize(("limit", "overrides", "count"), [(99, "", 14), (1, "", 3), (3, "3", 5)])
def test_a_run_reuses_and_closes_its_instances(limit, overrides, count):
    env = create_limited_type(limit)
    assert train(f"{TABLE} env.max_instances={overrides or 'null'}", env=env)["return_mean"] == 1
    assert len(env.instances) == count
    assert all(instance.step_count for instance in env.instances)
    assert not any(instance.is_open for instance in env.instances)


def test_instances_that_share_state_are_detected():
    assert train(TABLE, env=SharedCue)["return_mean"] == 1


def test_unseeded_noise_is_not_taken_for_shared_state():
    rng = np.random.default_rng(0)

    def create_env():
        return wrappers.TransformReward(Echo(), lambda reward: reward + (rng.random() < 0.02))

    assert {create_test_task(env=create_env).evaluation_env_count for _ in range(4)} == {10}


@pytest.mark.parametrize("env", [SharedCue, create_limited_type(1)])
def test_a_batch_of_a_single_instance_environment_is_refused(env):
    with pytest.raises(rl_deep.UserError, match=r"Set algo\.num_envs=1"):
        train("algo=ppo", env=env)


def test_instances_are_closed_when_the_learner_is_refused():
    env = create_limited_type(1)
    with pytest.raises(rl_deep.UserError, match="entries"):
        train("algo=q_learning algo.low=[0,0]", env=lambda: show_as_box(env()))
    assert not any(instance.is_open for instance in env.instances)


def show_as_box(env):
    return wrappers.TransformObservation(env, lambda cue: np.float32([cue]), Box(-1, 1, (1,)))


def test_no_replayed_window_spans_an_evaluation_on_the_training_instance(engine):
    overrides = "algo=dqn algo.n_step=3 env.max_instances=1 algo.batch_size=50"
    agent = create_test_agent(overrides, on=engine, env=lambda: Counter(length=9))
    for _ in range(3):
        agent.collect()
        agent.collect()
        collect_steps(agent.task, 5)
    batch = agent.replay.sample()
    assert set(to_numpy(batch.obs)[:, 0]) == {0, 1}
    assert set(to_numpy(batch.next_obs)[:, 0]) == {2}
    agent.close()


def test_a_table_restarts_its_episode_after_an_evaluation_on_its_instance():
    overrides = "algo=q_learning algo.lr_schedule=robbins_monro env.max_instances=1"
    agent = create_test_agent(overrides, env=lambda: Counter(length=9))
    for until in (2, 4, 6):
        agent.learn(until)
        collect_steps(agent.task, 5)
    assert agent.visit_counts.sum(1).tolist() == [3, 3] + [0] * 8
    agent.close()


@pytest.mark.parametrize("seeds_globally", [False, True])
def test_global_generators_are_seeded_and_isolated_from_evaluation(seeds_globally):
    instances = []

    class GlobalNoise(OneState):
        def __init__(self):
            super().__init__(length=1)
            self.samples = []
            instances.append(self)

        def reset(self, *, seed=None, options=None):
            if seeds_globally and seed is not None:
                np.random.seed(seed)
            self.samples.append((np.random.random(), random.random(), torch.rand(1).item()))
            return super().reset()

    def record_training_samples(overrides):
        instances.clear()
        train(f"{TABLE} eval.episodes=10 {overrides}", env=GlobalNoise)
        return max((env.samples for env in instances), key=len)

    state = random.getstate()
    samples = record_training_samples("")
    assert random.getstate() == state
    assert len({sample[0] for sample in samples}) == len(samples) == 300
    assert record_training_samples("eval.every=0") == samples
    assert not set(record_training_samples("seed=1")) & set(samples)


def test_an_instance_continues_its_own_global_streams_between_other_instances_steps():
    class Seeding(OneState):
        def reset(self, *, seed=None, options=None):
            random.seed(7)
            np.random.seed(7)
            return super().reset()

        def step(self, action):
            return 0, random.gauss() + np.random.random(), *super().step(action)[2:]

    python, numpy = random.Random(7), np.random.RandomState(7)
    expected = [[python.gauss() + numpy.random()] * 3 for _ in range(5)]
    rewards = collect_batches(create_test_task(env=Seeding), 5, 3).reward
    np.testing.assert_allclose(rewards, expected, rtol=1e-6)


def test_seeding_each_episode_makes_starts_independent_of_actions():
    class Consuming(Echo):
        def step(self, action):
            self.np_random.random(action + 1)
            return super().step(action)

    task, starts = create_test_task(env=Consuming), []
    for action in (0, 2):
        envs = task.create_envs(CompiledEngine(), 2, Seed(0))
        step = task.allocate_transitions(CompiledEngine(), 2)
        envs.seed_each_episode()
        step.action[:] = action
        starts.append([envs.step(step) or envs.obs.tolist() for _ in range(20)])
        envs.close()
    assert starts[0] == starts[1]
    assert len(np.unique(starts)) == 3


def test_reset_gets_no_options_and_info_may_be_ragged():
    class Ragged(Counter):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return super().reset(seed=seed)[0], {"legal": np.arange((seed or 0) % 7)}

    result = train("algo=ppo steps=200 algo.rollout_steps=8", env=Ragged)
    assert result["return_mean"] == 5


def test_stacked_frames_do_not_alias_a_reused_buffer():
    buffer = np.zeros(1, np.float32)

    def write_buffer(observation):
        buffer[:] = observation
        return buffer

    def create_env():
        return wrappers.TransformObservation(Counter(), write_buffer, None)

    steps = collect_steps(create_test_task("env.frame_stack=3", env=create_env), 3)
    assert [step.next_obs for step in steps] == [[0, 0, 1], [0, 1, 2], [1, 2, 3]]


@pytest.mark.parametrize(("overrides", "expected"), [("", 4), ("env.max_steps=7", 7)])
def test_a_factorys_time_limit_is_seen_and_replaced(overrides, expected):
    def create_env():
        return wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(OneState(length=99), 4))

    task = create_test_task(overrides, env=create_env)
    assert task.max_steps == expected
    assert [step.truncated for step in collect_steps(task, 8)].index(True) + 1 == expected


def test_returns_are_those_beneath_reward_normalization():
    def create_env():
        doubled = wrappers.TransformReward(OneState(), lambda reward: 2 * reward)
        return wrappers.ClipReward(wrappers.NormalizeReward(doubled), -1, 1)

    result = train(TABLE, env=create_env)
    assert {result["return_mean"], *read_curve(result, "train/return").values()} == {10}


def test_the_checksum_covers_the_contents_of_inputs_and_not_outputs():
    class Logging(OneState):
        def __init__(self, prices, log):
            super().__init__()
            self.log = Path(log)

        def step(self, action):
            if (outcome := super().step(action))[3]:
                self.log.write_text(self.log.read_text() + "episode\n")
            return outcome

    def create_task(prices):
        return create_test_task(env=Logging, **{"env.kwargs": {"prices": prices, "log": "log.txt"}})

    Path("data").mkdir()
    for name, text in {"a": "1", "copy": "1", "b": "2", "log.txt": "", "data/a": "1"}.items():
        Path(name).write_text(text)
    a, copy, b, directory = map(create_task, ["a", "copy", "b", ["data"]])
    assert a.inputs == copy.inputs != b.inputs
    assert a.input_settings == directory.input_settings == ["kwargs.prices"]
    assert create_task("not a file").inputs is None
    Path("data/a").write_text("3")
    assert create_task(["data"]).inputs != directory.inputs


def test_the_same_seed_gives_the_same_table_with_another_evaluation_interval():
    first, second = (train(f"{TABLE} eval.every={n}", env=Echo)["out"] for n in (0, 40))
    assert_states_equal(load_last_policy(first), load_last_policy(second))


def test_frames_need_no_render_mode_keyword_or_frame_rate():
    class Rendered(Counter):
        metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": None}

        def render(self):
            return np.full((2, 2, 3), self.t, np.uint8) if self.render_mode else None

    task = create_test_task(env=Rendered)
    frames = list(task.render_frames(lambda obs: np.zeros(1, np.int64), 0))
    assert ([frame.max() for frame in frames], task.frame_duration_ms) == ([0, 1, 2, 3, 4, 5], 50)


def test_the_users_exception_is_not_replaced_but_a_wrong_keyword_is_explained(monkeypatch):
    def create_env():
        return Path("missing.csv").read_text()

    monkeypatch.setitem(
        gym.registry, "Broken-v0", gym.envs.registration.EnvSpec("Broken-v0", create_env)
    )
    for env in (create_env, "Broken-v0"):
        with pytest.raises(FileNotFoundError, match=r"missing\.csv"):
            train(env=env)
        with pytest.raises(rl_deep.UserError, match="unexpected keyword argument 'typo'"):
            train("+env.kwargs.typo=1", env=env)
