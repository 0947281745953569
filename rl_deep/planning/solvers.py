"""Four solvers (Puterman 1994, chapter 6), all with the same error bound.

If one Bellman backup changes no value by more than d, its result is within γ·d/(1 − γ) of V*.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rl_deep.engine.compile_timer import CompileTimer
from rl_deep.errors import UserError, suggest_choice
from rl_deep.planning.arrays import Floats
from rl_deep.planning.evaluation import MAX_SWEEPS, estimate_rounding_error, evaluate_exactly
from rl_deep.planning.mdp import MDP
from rl_deep.planning.sweeps import Sweeper

PARTIAL_SWEEPS = 20  # of modified policy iteration, between improvements
MAX_CONSTRAINTS = 1_000_000  # of the linear program; HiGHS would take hours on more
STALL_INTERVAL = 1000  # iterations between estimates of the convergence rate
DEFAULT_METHOD = "modified_policy_iteration"


@dataclass(frozen=True)
class Solution:
    mdp: MDP
    values: Floats  # V*, to within `error_bound` in every state
    policy: NDArray[np.int64]
    error_bound: float
    converged: bool  # whether `error_bound` is within `tolerance`
    iterations: int
    seconds: float
    is_rounding_limited: bool  # whether float64 precision, not the iteration count, sets the bound

    @cached_property
    def q(self) -> Floats:
        """Q*, by state and action. It is -inf for a forbidden action."""
        next_values = (self.mdp.transitions @ self.values).reshape(self.mdp.reward.shape)
        return np.asarray(self.mdp.reward + self.mdp.gamma * next_values)

    @property
    def start_value(self) -> float:
        return float(self.mdp.start @ self.values)


class _SolverState:
    """The current values and policy. A method is a generator that yields after each backup."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.sweeper = mdp, Sweeper(mdp)
        self.values, self.policy = np.zeros(mdp.state_count), np.zeros(mdp.state_count, np.int64)
        self.max_change = self.error_bound = math.inf
        self.rounding_error = 0.0  # of one backup

    def apply_backup(self, margin: float = 0.0, *, gauss_seidel: bool = True) -> int:
        """Return the count of states whose action changed."""
        self.max_change, changed_action_count = self.sweeper.improve_policy(
            self.policy, self.values, margin, gauss_seidel=gauss_seidel
        )
        self.rounding_error, gamma = estimate_rounding_error(self.values), self.mdp.gamma
        self.error_bound = (gamma * self.max_change + self.rounding_error) / (1 - gamma)
        return changed_action_count


def _run_value_iteration(state: _SolverState) -> Iterator[None]:
    while True:
        state.apply_backup()
        yield


def _run_policy_iteration(state: _SolverState) -> Iterator[None]:
    visited_policies = set()
    state.apply_backup()
    yield
    # Exact policy iteration repeats only the optimal policy. Rounding can also cycle among ties.
    while (digest := hash(state.policy.tobytes())) not in visited_policies:
        visited_policies.add(digest)
        evaluate_exactly(state.sweeper, state.policy, state.values)
        # A Gauss-Seidel backup would favor actions that lead to states already updated.
        state.apply_backup(16 * estimate_rounding_error(state.values), gauss_seidel=False)
        yield


def _run_modified_policy_iteration(state: _SolverState) -> Iterator[None]:
    sweeper, mdp = state.sweeper, state.mdp
    # From a lower bound on V*, the values increase monotonically, which guarantees convergence.
    state.values[:] = min(mdp.reward.max(1).min(), 0) / (1 - mdp.gamma)
    backup_cost = 0  # in evaluation sweeps
    while sweeper.evaluation_sweep_count + backup_cost < MAX_SWEEPS:
        backup_cost += mdp.action_count
        # Once few actions change, evaluation sweeps are the cheaper way to converge.
        is_stable = state.apply_backup() <= mdp.state_count // 100
        yield
        max_sweeps = PARTIAL_SWEEPS * (10 if is_stable else 1)
        tolerance = state.max_change / max_sweeps**2
        sweeper.evaluate_policy(state.policy, state.values, tolerance, max_sweeps)
    yield from _run_policy_iteration(state)  # its cost does not grow with 1 / (1 − γ)


def _run_linear_program(state: _SolverState) -> Iterator[None]:
    """Minimize ΣV subject to V(s) ≥ r(s, a) + γ·P(s, a)·V."""
    from scipy.optimize import linprog  # slow to import, and needed only here

    mdp = state.mdp
    if mdp.reward.size > MAX_CONSTRAINTS:
        raise UserError(
            f"A linear program with {mdp.reward.size:,} constraints is over the limit of "
            f"{MAX_CONSTRAINTS:,}. Use another method, or a coarser model."
        )
    state_of_row = sparse.kron(sparse.eye_array(mdp.state_count), np.ones((mdp.action_count, 1)))
    allowed = np.flatnonzero(mdp.reward > -np.inf)
    constraints = sparse.csr_array(mdp.gamma * mdp.transitions - state_of_row)[allowed]
    upper_bounds = -mdp.reward.ravel()[allowed]
    result = linprog(np.ones(mdp.state_count), constraints, upper_bounds, bounds=(None, None))
    if not result.success:
        raise UserError(
            f"HiGHS failed at gamma={mdp.gamma}: {result.message} Use method={DEFAULT_METHOD}."
        )
    state.values[:] = result.x
    yield from _run_policy_iteration(state)  # one backup, unless HiGHS's tolerance was the looser


METHODS: dict[str, Callable[[_SolverState], Iterator[None]]] = {
    "modified_policy_iteration": _run_modified_policy_iteration,
    "policy_iteration": _run_policy_iteration,
    "value_iteration": _run_value_iteration,
    "linear_programme": _run_linear_program,
}


def solve(
    mdp: MDP,
    method: str = DEFAULT_METHOD,
    tolerance: float = 1e-6,
    max_iterations: int = 100_000,
) -> Solution:
    """Return the optimum, which is within `tolerance` in every state if `converged` is true."""
    if method not in METHODS:
        choices = ", ".join(METHODS)
        raise UserError(
            f"Unknown method '{method}'. {suggest_choice(method, METHODS)} Choices: {choices}."
        )
    compile_timer, start_time = CompileTimer(), time.perf_counter()
    with compile_timer.measure():
        state, iterations, previous_change = _SolverState(mdp), 0, math.inf
        is_rounding_limited = False
        for _ in METHODS[method](state):
            iterations += 1
            is_rounding_limited = state.max_change <= state.rounding_error
            if (
                state.error_bound <= tolerance
                or is_rounding_limited
                or iterations >= max_iterations
            ):
                break
            if iterations % STALL_INTERVAL == 0 and method == "value_iteration":
                # Stop if, at the current rate, `max_iterations` would not even halve the error.
                rate = state.max_change / previous_change
                if rate > 0.5 ** (STALL_INTERVAL / max_iterations):
                    break
                previous_change = state.max_change
        else:
            is_rounding_limited = True
    return Solution(
        mdp,
        state.values,
        state.policy,
        state.error_bound,
        converged=state.error_bound <= tolerance,
        iterations=iterations,
        seconds=time.perf_counter() - start_time - compile_timer.seconds,
        is_rounding_limited=is_rounding_limited,
    )
