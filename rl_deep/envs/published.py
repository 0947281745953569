"""The model of a Gymnasium environment that publishes its transition table as `P`."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from rl_deep.envs.conformance import check_conformance
from rl_deep.envs.gym_wrappers import Env, SelectedObservation, find_wrappers
from rl_deep.envs.shaping import Shaping
from rl_deep.errors import NoModel, NotFinite
from rl_deep.planning import MDP, solve

_TRANSPARENT_WRAPPERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    SelectedObservation,  # of a Discrete observation, it only adds the mask
)


def _find_obstacle(env: Env, has_mask: bool) -> NoModel | None:
    """Return why the attributes of `env` do not define its MDP, if they do not."""
    core, spaces = env.unwrapped, (env.observation_space, env.action_space)
    if getattr(core, "P", None) is None:
        return NotFinite("it publishes no transition table `P`")
    if not all(isinstance(space, Discrete) and space.start == 0 for space in spaces):
        return NotFinite("it publishes no transition table `P` over Discrete spaces")
    for wrapper in find_wrappers(env, gym.Wrapper):
        if type(wrapper) not in _TRANSPARENT_WRAPPERS:
            return NoModel(f"its table `P` does not model the wrapper {type(wrapper).__name__}")
    if getattr(core, "fickle_passenger", False):
        return NoModel("its table `P` does not model the fickle passenger")
    if getattr(core, "initial_state_distrib", None) is None:
        return NoModel(
            "it publishes `P`, but not the initial state distribution, `initial_state_distrib`"
        )
    if has_mask and not _takes_state(getattr(core, "action_mask", None)):
        return NoModel("it masks actions, but has no method `action_mask(state)` for every state")
    return None


def _takes_state(method: Any) -> bool:
    return callable(method) and len(inspect.signature(method).parameters) > 0


class PublishedModel:
    """What one instance publishes. `state_masks` has the legal actions of each state, if known."""

    def __init__(self, env: Env, has_mask: bool) -> None:
        core: Any = env.unwrapped
        self.table: Any = getattr(core, "P", None)
        self._start: Any = getattr(core, "initial_state_distrib", None)
        self._obstacle = _find_obstacle(env, has_mask)
        self.state_masks: NDArray[np.bool_] | None = None
        if has_mask and self._obstacle is None:
            assert isinstance(env.observation_space, Discrete)
            states = range(env.observation_space.n)
            masks = np.array([core.action_mask(state) for state in states], np.bool_)
            self.state_masks = masks | ~masks.any(1, keepdims=True)  # as after a termination

    def require_table(self) -> None:
        if self._obstacle is not None:
            raise self._obstacle

    def create_mdp(self, env: Env, gamma: float) -> MDP:
        """Raises NoModel unless sampled steps of `env` agree with the table."""
        self.require_table()
        mdp = MDP.from_table(self.table, self._start, gamma)
        check_conformance(env, self.table, mdp, self.state_masks)
        if self.state_masks is not None:
            solution = solve(mdp)
            legal_values = np.where(self.state_masks, solution.q, -np.inf).max(1)
            losses = (solution.q.max(1) - legal_values)[mdp.find_reachable_states()]
            if losses.max() > 2 * solution.error_bound + 1e-9:
                raise NoModel("the optimum of its table `P` takes actions that its mask rules out")
        return mdp

    def create_shaped_mdp(self, shaping: Shaping, gamma: float) -> MDP:
        phi = [shaping.compute_potential(state) for state in range(len(self.table))]

        def shape_outcomes(state: int, action: int) -> list[tuple[float, int, float, bool]]:
            return [
                (
                    p,
                    s,
                    r + shaping.compute_reward(phi[state], phi[s], terminated, gamma),
                    terminated,
                )
                for p, s, r, terminated in self.table[state][action]
            ]

        actions = range(len(self.table[0]))
        table = {s: [shape_outcomes(s, a) for a in actions] for s in range(len(phi))}
        return MDP.from_table(table, self._start, gamma)


def get_published_map(env: Env) -> tuple[NDArray[np.str_], str] | None:
    """Return the map of FrozenLake or CliffWalking, in gridworld's letters, and the arrows."""
    core: Any = env.unwrapped
    if type(core).__name__ == "FrozenLakeEnv":
        return core.desc.astype(str), "←↓→↑"
    if type(core).__name__ == "CliffWalkingEnv":
        cells = np.full(core.shape, "F")
        cells[-1] = list("S" + "H" * (core.shape[1] - 2) + "G")
        return cells, "↑→↓←"
    return None
