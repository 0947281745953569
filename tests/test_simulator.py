"""A user's simulator: plain functions over a named state, on every engine."""

import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from helpers import create_test_task

from rl_deep import UserError
from rl_deep.engine.base import to_numpy
from rl_deep.engine.ops import exp, maximum, to_int
from rl_deep.engine.random import Seed
from rl_deep.envs.simulator import Simulator, SimulatorTask


class State(NamedTuple):
    previous: float
    current: float
    count: int


class Params(NamedTuple):
    limit: float = 20
    rewards: np.ndarray = np.arange(10.0)


def add(a, b):
    """An undecorated helper, which is compiled with its caller."""
    return a + b


def step(state, action, params, rng):
    gain, offset = action
    total = gain * add(state.previous, state.current) + maximum(0.0, offset) * exp(0.0)
    reward = params.rewards[to_int(state.count)]
    return State(state.current, total, state.count + 1), reward, total > params.limit


FIBONACCI = Simulator(
    reset=lambda params, rng: State(1, 2, 0),
    step=step,
    observe=lambda state, params: (state.previous, state.current),
    observation_space=Box(0, np.inf, (2,)),
    action_space=Box(-1, 1, (2,)),
    max_steps=9,
    params=Params(),
)


def test_each_step_sees_the_whole_previous_state(engine):
    task = SimulatorTask(FIBONACCI)
    envs, transitions = task.create_envs(engine, 2, Seed(0)), task.allocate_transitions(engine, 2)
    transitions.action[:] = engine.to_array(np.float32([[1, -1], [0, 1]]))
    rows = []
    for _ in range(6):
        envs.step(transitions)
        columns = transitions.next_obs[:, 1], transitions.reward, transitions.terminated
        rows.append([to_numpy(column).tolist() for column in columns])
    current, reward, terminated = np.array(rows).transpose(1, 2, 0).tolist()
    assert current == [[3, 5, 8, 13, 21, 3], [1] * 6]
    assert reward == [[0, 1, 2, 3, 4, 0], [0, 1, 2, 3, 4, 5]]
    assert terminated == [[0, 0, 0, 0, 1, 0], [0] * 6]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda params, rng: (1, 2, 0)}, "`reset` must return a NamedTuple"),
        ({"step": lambda state, *_: (state, 0.0)}, r"must return \(State, reward, terminated\)"),
        ({"step": lambda state, *_: (state, np.ones(2), False)}, "`step` must return"),
        ({"observe": lambda state, params: state}, "a tuple of 2 numbers"),
        ({"reset": lambda *_: State(np.random.random(), 2, 0)}, "two results for one seed"),
        ({"observe": lambda *_: (5,), "observation_space": Discrete(3)}, "5 is not in Discrete"),
        ({"max_steps": 0}, "max_steps=0"),
        ({"action_space": MultiBinary(2)}, "need a Gymnasium environment"),
    ],
)
def test_an_invalid_simulator_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        SimulatorTask(replace(FIBONACCI, **changes))


@pytest.fixture
def overrides(monkeypatch):
    monkeypatch.setitem(sys.modules, "sequences", SimpleNamespace(fibonacci=FIBONACCI, other=3))
    return "algo=ppo env=simulator env.id=sequences:fibonacci"


def test_params_and_the_time_limit_are_settings(overrides):
    task = create_test_task(
        f"{overrides} +env.params.limit=4.5 +env.params.rewards=[7] env.max_steps=1"
    )
    assert (task.params.limit, task.params.rewards.tolist(), task.max_steps) == (4.5, [7.0], 1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+env.params.limt=1", "Did you mean 'limit'"),
        ("+env.params.limit=high", "env.params.limit=high"),
        ("env.id=sequences:other", "must name a Simulator"),
    ],
)
def test_an_invalid_setting_is_refused(overrides, override, message):
    with pytest.raises(UserError, match=message):
        create_test_task(f"{overrides} {override}")


def replace_field(state, action, params, rng):
    return state._replace(count=1.0), 0.0, False


def test_code_that_cannot_be_compiled_is_refused_with_its_line():
    line = replace_field.__code__.co_firstlineno + 1
    with pytest.raises(UserError, match=rf"test_simulator.py, line {line}: .*'_replace'"):
        create_test_task("algo=ppo", env=replace(FIBONACCI, step=replace_field))
