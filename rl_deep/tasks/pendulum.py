"""Swing a pendulum up and hold it there. Matches Gymnasium's Pendulum-v1."""

import math
from typing import NamedTuple, override

import numpy as np
from gymnasium.spaces import Box

from rl_deep.engine.ops import clip, cos, sin
from rl_deep.engine.random import RandomStream, sample_uniform
from rl_deep.engine.types import Value
from rl_deep.envs.base import Task
from rl_deep.envs.gym import create_registered_task
from rl_deep.envs.simulator import Simulator, SimulatorTask
from rl_deep.settings import Count, Settings

GRAVITY, DT = 10.0, 0.05  # for a rod of 1 kg and 1 m
NAMES = "cosine of the angle from the top", "sine of that angle", "angular speed, radians/s"
MAX_TORQUE, MAX_ANGULAR_SPEED = 2.0, 8.0


class State(NamedTuple):
    angle: Value
    angular_speed: Value


def reset(params: tuple[()], rng: RandomStream) -> State:
    return State(math.pi * (2 * sample_uniform(rng) - 1), 2 * sample_uniform(rng) - 1)


def step(
    state: State, action: tuple[Value], params: tuple[()], rng: RandomStream
) -> tuple[State, Value, bool]:
    (requested_torque,) = action
    torque, speed = clip(requested_torque, -MAX_TORQUE, MAX_TORQUE), state.angular_speed
    angle_from_top = (state.angle + math.pi) % math.tau - math.pi
    cost = angle_from_top * angle_from_top + 0.1 * speed * speed + 0.001 * torque * torque
    acceleration = 1.5 * GRAVITY * sin(state.angle) + 3 * torque
    next_speed = clip(speed + DT * acceleration, -MAX_ANGULAR_SPEED, MAX_ANGULAR_SPEED)
    return State(state.angle + DT * next_speed, next_speed), -cost, False


def observe(state: State, params: tuple[()]) -> tuple[Value, Value, Value]:
    return cos(state.angle), sin(state.angle), state.angular_speed


class PendulumConfig(Settings):
    max_steps: Count


class Pendulum(SimulatorTask):
    Config = PendulumConfig

    def __init__(self, config: PendulumConfig) -> None:
        high = np.array([1, 1, MAX_ANGULAR_SPEED], np.float32)
        simulator = Simulator(
            reset=reset,
            step=step,
            observe=observe,
            observation_space=Box(-high, high),
            action_space=Box(-MAX_TORQUE, MAX_TORQUE, (1,)),
            max_steps=config.max_steps,
            observation_names=NAMES,
            action_names=["torque, N·m"],
        )
        super().__init__(simulator)

    @override
    def get_evaluation_task(self) -> Task:
        return create_registered_task("Pendulum-v1", self)
