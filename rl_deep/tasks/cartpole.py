"""Balance a pole on a cart (Barto, Sutton and Anderson 1983). Matches Gymnasium's CartPole-v1."""

import math
from typing import NamedTuple, override

import numpy as np
from gymnasium.spaces import Box, Discrete

from rl_deep.engine.ops import cos, sin
from rl_deep.engine.random import RandomStream, sample_uniform
from rl_deep.engine.types import Value
from rl_deep.envs.base import Task
from rl_deep.envs.gym import create_registered_task
from rl_deep.envs.simulator import Simulator, SimulatorTask
from rl_deep.settings import Count, Settings

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
NAMES = "position, m", "speed, m/s", "angle, radians", "angular speed, radians/s"
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


class State(NamedTuple):
    position: Value
    speed: Value
    angle: Value
    angular_speed: Value


def _sample_offset(rng: RandomStream) -> Value:
    return 0.1 * sample_uniform(rng) - 0.05


def reset(params: tuple[()], rng: RandomStream) -> State:
    return State(_sample_offset(rng), _sample_offset(rng), _sample_offset(rng), _sample_offset(rng))


def step(
    state: State, action: int, params: tuple[()], rng: RandomStream
) -> tuple[State, Value, bool]:
    sine, cosine = sin(state.angle), cos(state.angle)
    centrifugal_force = POLE_MASS * HALF_LENGTH * state.angular_speed * state.angular_speed * sine
    specific_force = (2 * FORCE * action - FORCE + centrifugal_force) / TOTAL_MASS
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cosine * cosine)
    angular_acceleration = (GRAVITY * sine - cosine * specific_force) / inertia
    reaction = POLE_MASS * HALF_LENGTH / TOTAL_MASS * angular_acceleration * cosine
    next_state = State(
        position=state.position + DT * state.speed,
        speed=state.speed + DT * (specific_force - reaction),
        angle=state.angle + DT * state.angular_speed,
        angular_speed=state.angular_speed + DT * angular_acceleration,
    )
    terminated = (abs(next_state.position) > MAX_POSITION) | (abs(next_state.angle) > MAX_ANGLE)
    return next_state, 1.0, terminated


def observe(state: State, params: tuple[()]) -> State:
    return state


class CartPoleConfig(Settings):
    max_steps: Count


class CartPole(SimulatorTask):
    Config = CartPoleConfig

    def __init__(self, config: CartPoleConfig) -> None:
        high = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        simulator = Simulator(
            reset=reset,
            step=step,
            observe=observe,
            observation_space=Box(-high, high),
            action_space=Discrete(2),
            max_steps=config.max_steps,
            observation_names=NAMES,
        )
        super().__init__(simulator)

    @override
    def get_evaluation_task(self) -> Task:
        return create_registered_task("CartPole-v1", self)
