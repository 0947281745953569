"""A simulator of your own, which runs compiled: keep a room at 21 °C."""

from typing import NamedTuple

from gymnasium.spaces import Box, Discrete

from rl_deep.engine.random import sample_uniform
from rl_deep.envs.simulator import Simulator


class State(NamedTuple):
    inside: float  # °C
    outside: float


class Params(NamedTuple):
    leak: float = 0.05  # the fraction of the temperature difference that is lost in a step
    heating: float = 1.5  # °C in a step


def reset(params, rng):
    return State(inside=15 + 10 * sample_uniform(rng), outside=15 * sample_uniform(rng))


def step(state, action, params, rng):
    inside = state.inside + params.heating * action - params.leak * (state.inside - state.outside)
    return State(inside, state.outside), -abs(inside - 21), False  # state, reward, terminated


def observe(state, params):
    return state.inside, state.outside


thermostat = Simulator(
    reset=reset,
    step=step,
    observe=observe,
    observation_space=Box(-20, 60, (2,)),
    action_space=Discrete(2),  # the heater, off or on
    max_steps=50,
    params=Params(),
)
