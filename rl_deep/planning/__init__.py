"""Finite Markov decision processes, solved exactly: `solve(MDP.from_arrays(P, R, gamma))`."""

from rl_deep.planning.evaluation import policy_values
from rl_deep.planning.mdp import MDP
from rl_deep.planning.solvers import METHODS, Solution, solve

__all__ = ["MDP", "METHODS", "Solution", "policy_values", "solve"]
