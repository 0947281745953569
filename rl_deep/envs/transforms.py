"""The transforms that every kind of task shares: a time limit, frame stacking and reward shaping.

A task without them steps its base environments directly.
"""

from abc import abstractmethod
from copy import copy
from typing import Annotated, Self, override

import numpy as np
from pydantic import Field

from rl_deep.engine.base import CompiledEngine, Engine
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.envs.base import (
    RETURN,
    SUMMED_RETURN,
    Envs,
    EnvsWrapper,
    ScalarEnv,
    Task,
    Transitions,
)
from rl_deep.envs.frame_stack import FrameStack, FrameStackEnvs
from rl_deep.envs.observations import Observations
from rl_deep.envs.shaping import Shaping
from rl_deep.errors import NoModel, UserError
from rl_deep.settings import Count, Settings


class TransformConfig(Settings):
    """The settings under `env` that every task has."""

    frame_stack: Annotated[Count, Field(le=64)]


class ShapedEnvs(EnvsWrapper):
    """Adds the shaping term to rewards and to returns. Φ is Python code, so the host runs this."""

    def __init__(
        self, envs: Envs, observations: Observations, shaping: Shaping, gamma: float
    ) -> None:
        super().__init__(envs)
        self._decode, self._shaping, self._gamma = observations.decode, shaping, gamma
        self._begin_episodes()

    @override
    def _begin_episodes(self) -> None:
        # Φ of `obs`, where it is known. A checkpoint may replace `obs` before the first step.
        self._potentials: dict[int, float] = {}

    def _compute_potential(self, row: Array) -> float:
        return self._shaping.compute_potential(self._decode(np.asarray(row)))

    @override
    def step(self, transitions: Transitions) -> None:
        duplicates, totals = set(self.duplicate_rows), self.episodes.totals
        self.envs.step(transitions)
        for index in range(len(totals)):
            if (potential := self._potentials.pop(index, None)) is None:
                potential = self._compute_potential(transitions.obs[index])
            next_potential = self._compute_potential(transitions.next_obs[index])
            terminated = bool(transitions.terminated[index])
            extra = self._shaping.compute_reward(potential, next_potential, terminated, self._gamma)
            transitions.reward[index] += extra
            if not (terminated or transitions.truncated[index]):
                totals[index, RETURN] += extra
                self._potentials[index] = next_potential
            elif index not in duplicates:
                totals[index, SUMMED_RETURN] += extra


class _SingleEnv:
    """A batch of one environment, with the interface of `ScalarEnv`."""

    def __init__(self, task: Task, seed: Seed) -> None:
        self.envs = task.create_envs(CompiledEngine(), 1, seed)
        self.envs.on_interruption = self._interrupt
        # A table learns in float64.
        self._reward = np.zeros(1)
        transitions = task.allocate_transitions(CompiledEngine(), 1)
        self._transitions = transitions._replace(reward=self._reward)
        self._is_interrupted = False

    def _interrupt(self) -> None:
        self._is_interrupted = True

    def needs_reset(self) -> bool:
        return self._is_interrupted

    def reset(self, obs: Array) -> None:
        obs[:], self._is_interrupted = self.envs.obs, False  # the batch has reset itself

    def step(self, obs: Array, action: int) -> tuple[float, bool, bool]:
        step = self._transitions
        step.action[0] = action
        self.envs.step(step)
        obs[:] = step.next_obs
        return self._reward.item(), bool(step.terminated[0]), bool(step.truncated[0])


class TransformableTask(Task):
    """Each `with_…` method returns a copy. Base environments truncate at the copy's `max_steps`."""

    _frame_stack: FrameStack | None = None
    _shaping: tuple[Shaping, float] | None = None  # with its discount factor

    @abstractmethod
    def create_base_envs(self, engine: Engine, count: int, seed: Seed) -> Envs:
        """Return environments that observe `base_observations`, with unshaped rewards."""

    @abstractmethod
    def create_base_scalar_env(self, seed: Seed) -> ScalarEnv: ...

    @property
    def base_observations(self) -> Observations:
        return self._frame_stack.frame if self._frame_stack else self.observations

    @override
    def create_envs(self, engine: Engine, count: int, seed: Seed) -> Envs:
        return self._apply_transforms(self.create_base_envs(engine, count, seed), engine)

    def _apply_transforms(self, envs: Envs, engine: Engine) -> Envs:
        if self._frame_stack:
            envs = FrameStackEnvs(envs, self._frame_stack, engine)
        if self._shaping:
            envs = ShapedEnvs(envs, self.observations, *self._shaping)
        return envs

    @override
    def create_scalar_env(self, seed: Seed) -> ScalarEnv:
        if not (self._frame_stack or self._shaping):
            return self.create_base_scalar_env(seed)
        env = _SingleEnv(self, seed)
        return ScalarEnv(
            _SingleEnv.reset,
            _SingleEnv.step,
            env,
            is_compilable=False,
            arrays={"envs": env.envs},
            close=env.envs.close,
            needs_reset=env.needs_reset,
            pop_metrics=env.envs.episodes.pop_info_metrics,
        )

    @override
    def with_time_limit(self, max_steps: int) -> Self:
        if self.max_steps is not None:
            return self
        task = copy(self)
        task.max_steps = max_steps
        return task

    @override
    def with_frame_stack(self, size: int) -> Self:
        if size == 1:
            return self
        if self.actions.guard is not None:
            raise UserError(
                f"env.frame_stack={size} is not supported on this task, whose safety guard reads "
                "a single observation."
            )
        task, stack = copy(self), FrameStack(self.observations, size)
        task._frame_stack, task.observations = stack, stack.stacked
        return task

    @override
    def with_shaping(self, shaping: Shaping, gamma: float) -> Self:
        if shaping.potential is None:
            raise UserError("Shaping this task needs shaping.potential=my_module:my_function.")
        task = copy(self)
        task._shaping, task.on_device = (shaping, gamma), False
        return task

    def _require_single_frame(self) -> None:
        """Raise NoModel if a policy is not a function of the state."""
        if self._frame_stack:
            size = self.observations.stack
            raise NoModel(f"with env.frame_stack={size}, an action depends on earlier states")
