"""The two compiled passes over all states that the solvers use: improvement and evaluation.

Indices are unsigned, so that no lookup tests for a negative one. Numba accepts a plain tuple far
faster than a named one, so each kernel takes the fields and names them itself.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.jit import compile_kernel
from rl_deep.planning.arrays import Floats
from rl_deep.planning.mdp import MDP

type _Fields = tuple[Any, ...]


class _Model(NamedTuple):
    """An MDP, with its transitions as the three arrays of a CSR matrix."""

    row_starts: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    probabilities: Floats
    reward: Floats
    gamma: float
    is_deterministic: bool  # each row has a single entry, of 1
    q: Floats  # scratch, for one state's action values


class _Chain(NamedTuple):
    """One policy's Bellman equation, V = reward + weights·V, with `weights` in CSR form."""

    row_starts: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    weights: Floats
    reward: Floats


class Sweeper:
    """Sweeps over the states of `mdp`, which update `values` and `policy` in place."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, matrix = mdp, mdp.transitions
        self.evaluation_sweep_count = 0
        self._is_ascending = True
        model = _Model(
            row_starts=matrix.indptr.astype(np.int32, copy=False).view(np.uint32),
            columns=matrix.indices.astype(np.int32, copy=False).view(np.uint32),
            probabilities=matrix.data,
            reward=np.ascontiguousarray(mdp.reward),
            gamma=mdp.gamma,
            # No row sums to more than 1, so as many ones as rows means one in each.
            is_deterministic=matrix.nnz == matrix.shape[0] and bool(matrix.data.min() == 1),
            q=np.empty(mdp.action_count),
        )
        capacity = len(model.columns)  # more than any policy needs, but untouched pages are free
        chain = _Chain(
            row_starts=np.zeros(mdp.state_count + 1, np.uint32),
            columns=np.empty(capacity, np.uint32),
            weights=np.empty(capacity),
            reward=np.empty(mdp.state_count),
        )
        self._model, self._chain = tuple(model), tuple(chain)

    def improve_policy(
        self, policy: NDArray[np.int64], values: Floats, margin: float, *, gauss_seidel: bool
    ) -> tuple[float, int]:
        """Apply one Bellman optimality backup, in the opposite direction to the previous one.

        An action changes only for a gain above `margin`, so ties keep the current action. With
        `gauss_seidel`, each state's backup reads the values that this sweep has already updated.
        Return the largest change of a value, and the count of states whose action changed.
        """
        self._is_ascending = not self._is_ascending
        source = values if gauss_seidel else values.copy()
        return _improve_policy(self._model, source, values, policy, margin, self._is_ascending)

    def evaluate_policy(
        self, policy: NDArray[np.int64], values: Floats, tolerance: float, max_sweeps: int
    ) -> float:
        """Sweep until no value changes by more than `tolerance`. Return the last largest change."""
        _build_chain(self._model, policy, self._chain)
        max_change, sweep_count = _run_gauss_seidel(self._chain, values, tolerance, max_sweeps)
        self.evaluation_sweep_count += sweep_count
        return max_change


@compile_kernel
def _improve_policy(
    model_fields: _Fields,
    values: Floats,
    new_values: Floats,
    policy: NDArray[np.int64],
    margin: float,
    is_ascending: bool,
) -> tuple[float, int]:
    """new_values(s) ← maxₐ r + γ·P·values. See `Sweeper.improve_policy`."""
    model = _Model(*model_fields)
    q, (state_count, action_count) = model.q, model.reward.shape
    max_change, changed_action_count = 0.0, 0
    for n in range(state_count):
        s = n if is_ascending else state_count - 1 - n
        first_row, end_row = s * action_count, (s + 1) * action_count
        if model.is_deterministic:  # the same sum, reading half the memory
            successors = model.columns[first_row:end_row]
            for a in range(action_count):
                q[a] = model.reward[s, a] + model.gamma * values[successors[a]]
        else:
            k = np.uint64(model.row_starts[first_row])
            row_ends = model.row_starts[first_row + 1 : end_row + 1]
            for a in range(action_count):
                next_value = 0.0
                while k < row_ends[a]:
                    next_value += model.probabilities[k] * values[model.columns[k]]
                    k += np.uint64(1)
                q[a] = model.reward[s, a] + model.gamma * next_value

        best_action, best_q = policy[s], q[policy[s]]
        better_count = 0
        for a in range(action_count):  # counting vectorizes, and usually makes the search needless
            better_count += q[a] > best_q
        for a in range(action_count if better_count else 0):
            if q[a] > best_q:
                best_action, best_q = a, q[a]
        max_change, new_values[s] = max(max_change, abs(best_q - values[s])), best_q
        if best_q > q[policy[s]] + margin:
            policy[s] = best_action
            changed_action_count += 1
    return max_change, changed_action_count


@compile_kernel
def _build_chain(model_fields: _Fields, policy: NDArray[np.int64], chain_fields: _Fields) -> None:
    """Write the Bellman equation of `policy`, with each self-transition eliminated."""
    model, chain = _Model(*model_fields), _Chain(*chain_fields)
    entry_count = 0
    for s in range(len(policy)):
        row, self_probability = s * model.reward.shape[1] + policy[s], 0.0
        for k in range(model.row_starts[row], model.row_starts[row + 1]):
            if model.columns[k] == s:
                self_probability += model.probabilities[k]
        scale = 1 / (1 - model.gamma * self_probability)
        for k in range(model.row_starts[row], model.row_starts[row + 1]):
            if model.columns[k] != s:
                chain.columns[entry_count] = model.columns[k]
                chain.weights[entry_count] = model.gamma * model.probabilities[k] * scale
                entry_count += 1
        chain.row_starts[s + 1], chain.reward[s] = entry_count, model.reward[s, policy[s]] * scale


@compile_kernel
def _run_gauss_seidel(
    chain_fields: _Fields, values: Floats, tolerance: float, max_sweeps: int
) -> tuple[float, int]:
    """Return the largest change of the last sweep, and the count of sweeps."""
    chain = _Chain(*chain_fields)
    max_change = 0.0
    for sweep in range(max_sweeps):
        max_change = 0.0
        for n in range(len(values)):
            # Alternating directions propagate values quickly for either order of the states.
            s = np.uint64(n if sweep % 2 else len(values) - 1 - n)
            value = chain.reward[s]
            k, end = np.uint64(chain.row_starts[s]), np.uint64(chain.row_starts[s + np.uint64(1)])
            while k < end:
                value += chain.weights[k] * values[chain.columns[k]]
                k += np.uint64(1)
            max_change = max(max_change, abs(value - values[s]))
            values[s] = value
        if max_change <= tolerance:
            return max_change, sweep + 1
    return max_change, max_sweeps
