"""A built-in task as a Gymnasium environment, for other libraries to train on."""

from typing import Any, override

import gymnasium as gym

from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.random import Seed
from rl_deep.envs.builtin import BuiltInTask


class GymView(gym.Env[Any, Any]):
    def __init__(self, task: BuiltInTask) -> None:
        self.task = task
        self.observation_space = task.observations.space
        self.action_space = task.actions.space
        self._transitions = task.allocate_transitions(CompiledEngine(), 1)

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._envs = self.task.create_envs(
            CompiledEngine(), 1, Seed(self.np_random.integers(2**63))
        )
        return self.task.observations.decode(self._envs.obs[0]), {}

    @override
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._transitions
        # Kernels do not check their indices.
        if self.task.actions.count and not self.action_space.contains(action):
            raise ValueError(f"The action {action!r} is not in {self.action_space}.")
        step.action[0] = action
        self._envs.step(step)
        flags = bool(step.terminated[0]), bool(step.truncated[0])
        observation = self.task.observations.decode(step.next_obs[0])
        return observation, float(step.reward[0]), *flags, {}
