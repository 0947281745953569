"""Tiny Gymnasium environments, each with a known answer that isolates one mistake."""

import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class OneState(gym.Env):
    """Reward 1, truncated after 5 steps: its value at γ = 0.9 is 10. With `ends`, it terminates."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, ends=False, length=5):
        self.ends, self.length = ends, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.ends and self.t == self.length, self.t == self.length, {}


class Counter(OneState):
    """Observes the number of steps taken in the episode."""

    observation_space = Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        outcome = super().step(action)
        return np.full(1, self.t, np.float32), *outcome[1:]


class ShortOrLong(OneState):
    """Lasts 1 or 100 steps, with equal probability."""

    def reset(self, *, seed=None, options=None):
        outcome = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 100])
        return outcome


class Echo(gym.Env):
    """One step, with reward 1 for repeating the cue, one of −1, 0 and 1."""

    observation_space = action_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(-1, 2))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.show(self.cue), float(np.all(action == self.answer(self.cue))), True, False, {}

    def show(self, cue):
        return cue

    def answer(self, cue):
        return cue


class NestedEcho(Echo):
    observation_space = Dict(
        noise=Box(-1, 1, (1, 2), np.float64),
        inner=Dict(pair=Tuple([MultiBinary(1), Discrete(3, start=-1)])),
    )
    action_space = MultiDiscrete([2, 2], start=[0, 5])

    def show(self, cue):
        return {"inner": {"pair": (np.ones(1, np.int8), cue)}, "noise": np.zeros((1, 2))}

    def answer(self, cue):
        return np.array([cue > 0, 5 + (cue < 0)])


class FarEcho(Echo):
    """The cue is a small change in a large number."""

    observation_space = Box(999, 1001, (1,))

    def show(self, cue):
        return np.array([1000 + cue / 2], np.float32)


gym.register("Echo-v0", Echo)


class Bandit(gym.Env):
    """One step, with reward `pay(action)`."""

    observation_space = Discrete(1)

    def __init__(self, action_space, pay):
        self.action_space, self.pay = action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(self.pay(action)), True, False, {}


class TwoSteps(gym.Env):
    """From state 0, action a leads to state 1 + a. One more action ends the episode."""

    observation_space, action_space = Discrete(3), Discrete(2)
    REWARDS = np.array([[0.5, 0.0], [1.0, -1.0], [-2.0, 3.0]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        before, self.state = self.state, 1 + action
        return self.state, self.REWARDS[before, action], before > 0, False, {}


class Assignment(gym.Env):
    """Step k takes one of the jobs that are left. The best total is 9, and the greedy one 6."""

    observation_space, action_space = MultiBinary(3), Discrete(3)
    REWARDS = np.array([[4.0, 3.0, 0.0], [5.0, 1.0, 0.0], [0.0, 0.0, 1.0]])

    def __init__(self, convention="info"):
        self.convention = convention
        if convention == "method":
            self.action_masks = lambda: self.taken == 0
        if convention == "observation":
            self.observation_space = Dict(taken=MultiBinary(3), action_mask=MultiBinary(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken = np.zeros(3, np.int8)
        return self.observe()

    def step(self, action):
        if self.taken[action]:
            raise SystemExit("illegal action")  # which no probe suppresses
        reward = self.REWARDS[self.taken.sum(), action] - 10  # so that an untried action looks best
        self.taken[action] = 1
        observation, info = self.observe()
        return observation, reward + 30 * self.taken.all(), bool(self.taken.all()), False, info

    def observe(self):
        taken, mask = self.taken.copy(), 1 - self.taken
        if self.convention == "observation":
            return {"taken": taken, "action_mask": mask}, {}
        return taken, {"action_mask": mask} if self.convention == "info" else {}


class GlobalNoise(gym.Env):
    """Samples from the global generators, and keeps state from one episode to the next."""

    observation_space, action_space = Box(-9, 9, (2,)), Discrete(2)

    def __init__(self):
        self.bias = np.random.random()

    def reset(self, *, seed=None, options=None):
        self.bias = 1 - self.bias
        return self.observe(), {}

    def step(self, action):
        info = {"noise": random.random(), "unpicklable": lambda: None}
        return self.observe(), action * self.bias, random.random() < 0.2, False, info

    def observe(self):
        return np.float32([np.random.normal(), random.gauss()])
