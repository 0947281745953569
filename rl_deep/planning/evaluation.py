"""Policy evaluation: the solution of (I − γ·P)·V = r, in a time that does not grow with γ."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rl_deep.errors import NoModel, UserError
from rl_deep.planning import arrays
from rl_deep.planning.arrays import Floats
from rl_deep.planning.mdp import MDP
from rl_deep.planning.sweeps import Sweeper

ROUNDING = 4 * float(np.finfo(float).eps)  # of one backup, relative to the largest value
MAX_SWEEPS = 5000  # if γ may need more, a linear solver takes over
SWEEPS_PER_CALL = 100  # between updates of the tolerance, which follows the values
KRYLOV_ITERATIONS = 100
MAX_FACTORED_ENTRIES = 10_000_000  # a sparse LU factorization of more would take minutes
POLICY_SUM_TOLERANCE = 1e-5  # admits a float32 softmax


def policy_values(mdp: MDP, policy: ArrayLike) -> Floats:
    """Return the value of each state under `policy`, or -inf where it leads to a forbidden action.

    `policy` is an action for each state, or a (states, actions) array of probabilities.
    """
    transitions, reward = apply_policy(mdp, policy)
    is_infeasible = np.isneginf(reward)
    if mdp.gamma > 0 and is_infeasible.any():
        from scipy.sparse.csgraph import dijkstra

        sources = np.flatnonzero(is_infeasible)
        distances = dijkstra((transitions > 0).T, indices=sources, unweighted=True, min_only=True)
        is_infeasible = np.isfinite(distances)
    # No feasible state leads to an infeasible one, so the zeros change no finite value.
    chain = MDP(transitions, np.where(is_infeasible, 0, reward)[:, None], mdp.start, mdp.gamma)
    values = np.zeros(mdp.state_count)
    evaluate_exactly(Sweeper(chain), np.zeros(mdp.state_count, np.int64), values)
    values[is_infeasible] = -np.inf
    return values


def estimate_rounding_error(values: Floats) -> float:
    """Return a bound on the rounding error of one backup of `values`."""
    return ROUNDING * float(abs(values).max())


def evaluate_exactly(sweeper: Sweeper, policy: NDArray[np.int64], values: Floats) -> None:
    """Overwrite the estimate `values` with the values of `policy`, to within rounding."""
    mdp = sweeper.mdp
    sweep_count = math.ceil(42 / (1 - mdp.gamma))  # γⁿ < 1e-18
    is_sufficient = sweep_count <= MAX_SWEEPS
    if not is_sufficient:  # about the cost of factoring a planar chain
        sweep_count = 200 + 2 * math.isqrt(mdp.state_count)
    for _ in range(0, sweep_count, SWEEPS_PER_CALL):
        tolerance = estimate_rounding_error(values)
        if sweeper.evaluate_policy(policy, values, tolerance, SWEEPS_PER_CALL) <= tolerance:
            return
    if not is_sufficient:
        values[:] = _solve_linear_system(*_select_actions(mdp, policy), mdp.gamma, values)


def _select_actions(mdp: MDP, policy: NDArray[np.int64]) -> tuple[sparse.csr_array, Floats]:
    states = np.arange(mdp.state_count)
    return mdp.transitions[states * mdp.action_count + policy], mdp.reward[states, policy]


def apply_policy(mdp: MDP, policy: ArrayLike) -> tuple[sparse.csr_array, Floats]:
    """Return the transitions and rewards of the Markov reward process that `policy` induces."""
    policy = arrays.check_finite(arrays.to_floats(policy, "policy"), "policy")
    if policy.shape == (mdp.state_count,):
        if (is_invalid := ~np.isin(policy, range(mdp.action_count))).any():
            raise UserError(
                f"policy[{is_invalid.argmax()}] is {policy[is_invalid][0]:g}, "
                f"not an action from 0 to {mdp.action_count - 1}."
            )
        return _select_actions(mdp, policy.astype(np.int64))
    if policy.shape != mdp.reward.shape:
        raise UserError(
            f"policy must be {mdp.state_count} actions, or probabilities of shape "
            f"{mdp.reward.shape}. It has shape {policy.shape}."
        )
    sums = policy.sum(1)
    if (is_invalid := (policy < 0).any(1) | (abs(sums - 1) > POLICY_SUM_TOLERANCE)).any():
        raise UserError(
            f"policy[{is_invalid.argmax()}] must be probabilities that sum to 1, "
            f"not {policy[is_invalid][0].tolist()}."
        )
    states, actions = np.nonzero(policy)
    weights = sparse.csr_array(
        (policy[states, actions] / sums[states], (states, states * mdp.action_count + actions)),
        (mdp.state_count, mdp.reward.size),
    )
    return weights @ mdp.transitions, weights @ mdp.reward.ravel()


def _solve_linear_system(
    transitions: sparse.csr_array, reward: Floats, gamma: float, estimate: Floats
) -> Floats:
    """Refine `estimate` until its residual is at the level of rounding. Raises NoModel.

    BiCGSTAB converges quickly on chains that mix quickly, whose LU factors are dense. Chains that
    mix slowly have small separators, and so sparse factors.
    """
    matrix = sparse.eye_array(len(reward), format="csr") - gamma * transitions
    # The rounding error of a row's sum grows with the square root of its length.
    tolerance = ROUNDING * (2 + math.sqrt(np.diff(matrix.indptr).max()))
    for create_solver in (_create_krylov_solver, _create_lu_solver):
        if (solve := create_solver(matrix)) is None:
            continue
        values, residual = estimate, reward - matrix @ estimate
        while (correction := solve(residual)) is not None:
            previous_norm, values = abs(residual).max(), values + correction
            residual = reward - matrix @ values
            if abs(residual).max() <= tolerance * abs(values).max():
                return np.asarray(values)
            if not abs(residual).max() < previous_norm / 10:
                break
    raise NoModel(
        f"gamma={gamma} is too close to 1 to evaluate a policy on {len(reward):,} states "
        "(gamma=0.99 always works)"
    )


type _LinearSolver = Callable[[Floats], Floats | None]  # None if it fails to converge


def _create_krylov_solver(matrix: sparse.csr_array) -> _LinearSolver:
    from scipy.sparse.linalg import bicgstab  # slow to import

    def solve(residual: Floats) -> Floats | None:
        scale = abs(residual).max() or 1.0  # bicgstab's breakdown thresholds are absolute
        with np.errstate(all="ignore"):
            solution, status = bicgstab(
                matrix, residual / scale, rtol=1e-4, maxiter=KRYLOV_ITERATIONS
            )
        return None if status else np.asarray(solution * scale)

    return solve


def _create_lu_solver(matrix: sparse.csr_array) -> _LinearSolver | None:
    from scipy.sparse.linalg import splu

    if matrix.nnz > MAX_FACTORED_ENTRIES:
        return None
    # The matrix is diagonally dominant, so it needs no pivoting.
    solve: _LinearSolver = splu(matrix.tocsc(), diag_pivot_thresh=0).solve
    return solve
