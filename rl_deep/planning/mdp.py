"""A sparse finite Markov decision process, and its constructors."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rl_deep.engine.memory import require_memory
from rl_deep.errors import UserError
from rl_deep.planning import arrays
from rl_deep.planning.arrays import MAX_TRANSITIONS, Floats, RowReader, UserArray


@dataclass(frozen=True)
class MDP:
    """Row `s·actions + a` of `transitions` holds the probability of *continuing* in each state.

    One minus the row's sum is the probability that the episode terminates.
    """

    transitions: sparse.csr_array
    reward: Floats  # (states, actions), expected; -inf forbids the action
    start: Floats  # (states,), the initial state distribution
    gamma: float

    def __post_init__(self) -> None:
        """Validate every field, since the solvers' kernels check no index."""
        if not isinstance(self.gamma, Real) or not 0 <= self.gamma < 1:
            raise UserError(
                f"An exact solution needs 0 ≤ gamma < 1, not {self.gamma!r}. Undiscounted, a "
                "policy that never ends may have no finite value, and no error bound holds. "
                "Try 0.999."
            )
        reward = _validate_reward(self.reward)
        state_count, action_count = reward.shape
        fields = {
            "reward": reward,
            "transitions": _validate_transitions(self.transitions, state_count, action_count),
            "start": arrays.to_distribution(self.start, "start", state_count),
            "gamma": float(self.gamma),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def state_count(self) -> int:
        return int(self.reward.shape[0])

    @property
    def action_count(self) -> int:
        return int(self.reward.shape[1])

    @classmethod
    def from_arrays(
        cls,
        transitions: UserArray,
        reward: UserArray,
        gamma: float,
        start: ArrayLike | None = None,
        terminal: UserArray = (),
    ) -> "MDP":
        """Build an MDP of S states and A actions.

        `transitions` is a dense (S, A, S) array, a sparse (S·A, S) matrix, or a list of A sparse
        (S, S) matrices. `reward` is (S, A), (S,), or laid out like `transitions`; -inf forbids an
        action. `start` is the initial state distribution, uniform by default. `terminal` holds the
        indices, or a boolean mask, of the states whose entry terminates an episode.
        """
        is_per_action = arrays.is_sparse_list(transitions)
        if is_per_action:
            state_count = next(filter(sparse.issparse, transitions)).shape[0]
            action_count = len(transitions)
        else:
            if not sparse.issparse(transitions):
                transitions = arrays.to_floats(transitions, "transitions")
            state_count, action_count = _infer_sizes(transitions.shape)
        rewards = _read_reward(reward, state_count, action_count, is_per_action)
        if isinstance(rewards, np.ndarray) and not is_per_action:
            state_count, action_count = rewards.shape
        reader = arrays.create_row_reader(transitions, "transitions", state_count, action_count)
        is_terminal = arrays.to_terminal_mask(terminal, state_count)
        if is_terminal.all():
            raise UserError("terminal includes every state, so there is nothing to solve.")
        if start is None:
            start = ~is_terminal / np.count_nonzero(~is_terminal)
        return cls(*arrays.convert_model(reader, rewards, is_terminal), np.asarray(start), gamma)

    @classmethod
    def from_outcomes(
        cls,
        next_state: NDArray[np.int32],
        reward: Floats,
        terminated: NDArray[np.bool_],
        probabilities: Floats,
        start: Floats,
        gamma: float,
    ) -> "MDP":
        """Build an MDP from (states, actions, K) tables. The K `probabilities` sum to 1."""
        state_count, action_count, outcome_count = next_state.shape
        row_starts = np.arange(0, next_state.size + 1, outcome_count, dtype=np.int32)
        parts = ((probabilities * ~terminated).ravel(), next_state.ravel(), row_starts)
        matrix = sparse.csr_array(parts, shape=(state_count * action_count, state_count))
        return cls(matrix, np.einsum("sak,k->sa", reward, probabilities), start, gamma)

    @classmethod
    def from_table(cls, table: Mapping[int, Any], start: ArrayLike, gamma: float) -> "MDP":
        """Read Gymnasium's `P[s][a] = [(probability, next state, reward, terminated), …]`."""
        try:
            state_count, action_count = len(table), len(table[0])
            entries = [
                (s * action_count + a, probability, next_state, reward, terminated)
                for s, a in np.ndindex(state_count, action_count)
                for probability, next_state, reward, terminated in table[s][a]
            ]
        except LookupError as missing:
            raise UserError(f"P lacks the state or action {missing}.") from None
        except (TypeError, ValueError) as error:
            raise UserError(
                f"P[s][a] must list (probability, next state, reward, terminated): {error}."
            ) from None
        columns = arrays.check_finite(arrays.to_floats(entries, "P"), "P").reshape(-1, 5).T
        row, probability, next_state, reward, terminated = columns
        index = row.astype(int), arrays.to_state_indices(next_state, "P", state_count)
        shape = state_count * action_count, state_count
        # A next state may be listed twice, and a goal need not absorb: only the flag terminates.
        is_used = np.ones(shape[0], bool)
        arrays.normalize_rows(sparse.csr_array((probability, index), shape), is_used, action_count)
        probability = probability / np.bincount(index[0], probability)[index[0]]
        continuing = sparse.csr_array((probability * (1 - terminated), index), shape)
        expected = np.bincount(index[0], probability * reward).astype(float)
        return cls(
            continuing, expected.reshape(state_count, action_count), np.asarray(start), gamma
        )

    def find_reachable_states(self) -> NDArray[np.bool_]:
        """Return a mask of the states in which some policy may have to act."""
        is_visited = self.start > 0
        frontier = np.flatnonzero(is_visited)
        while frontier.size and not is_visited.all():
            row_indices = frontier[:, None] * self.action_count + range(self.action_count)
            rows = self.transitions[row_indices[self.reward[frontier] > -np.inf]]
            successors = np.unique(rows.indices[rows.data > 0])
            frontier = successors[~is_visited[successors]]
            is_visited[frontier] = True
        return is_visited


def check_model_size(state_count: int, action_count: int, outcome_count: int, hint: str) -> None:
    """Refuse, before it is built, a model that would not fit in memory."""
    entry_count = state_count * action_count * outcome_count
    description = f"A model of {state_count:,} states and {action_count:,} actions"
    if entry_count > MAX_TRANSITIONS:
        raise UserError(f"{description} is over the limit of 2³¹ transitions. {hint}")
    require_memory(24 * entry_count + 32 * state_count * action_count, description, hint)


def _infer_sizes(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the counts of states and actions, given the shape of `transitions`."""
    if len(shape) not in (2, 3) or not all(shape):
        raise UserError(f"transitions must have shape (states, actions, states), not {shape}.")
    return shape[-1], shape[1] if len(shape) == 3 else max(shape[0] // shape[1], 1)


def _read_reward(
    reward: UserArray, state_count: int, action_count: int, is_per_action: bool
) -> Floats | RowReader:
    """Return the rewards by (state, action), or a reader of the rewards by transition."""
    if arrays.is_sparse_list(reward) or (
        sparse.issparse(reward) and reward.shape != (state_count, action_count)
    ):
        return arrays.create_row_reader(reward, "reward", state_count, action_count)
    array = arrays.to_floats(reward, "reward")
    arrays.check_finite(array, "reward", allow_negative_inf=True)
    if array.ndim == 3:
        if is_per_action:
            arrays.check_shape(array, "reward", (action_count, state_count, state_count))
            array = array.swapaxes(0, 1)
        return arrays.create_row_reader(array, "reward", state_count, action_count)
    if array.shape == (state_count,):
        return np.broadcast_to(array[:, None], (state_count, action_count))
    if is_per_action or array.ndim != 2 or not array.size:
        arrays.check_shape(array, "reward", (state_count, action_count))
    return array


def _validate_reward(values: UserArray) -> Floats:
    reward = arrays.to_floats(values, "reward")
    if reward.ndim != 2 or not reward.size:
        raise UserError(f"reward must have shape (states, actions), not {reward.shape}.")
    arrays.check_finite(reward, "reward", allow_negative_inf=True)
    if reward.min() == -np.inf and (is_blocked := np.isneginf(reward).all(1)).any():
        raise UserError(
            f"Every reward of state {is_blocked.argmax()} is -inf, so it has no allowed action. "
            "Allow one, or list the state in terminal."
        )
    return reward


def _validate_transitions(
    values: UserArray, state_count: int, action_count: int
) -> sparse.csr_array:
    matrix = arrays.to_csr(values, "transitions", (state_count * action_count, state_count))
    if matrix.nnz > MAX_TRANSITIONS:
        raise UserError(f"transitions has {matrix.nnz:,} entries, over the limit of 2³¹.")
    if not matrix.data.min(initial=0) >= 0:
        entry = int(np.argmin(matrix.data >= 0))
        state, action = divmod(
            int(np.searchsorted(matrix.indptr, entry, "right")) - 1, action_count
        )
        raise UserError(
            f"transitions has the probability {matrix.data[entry]} for state {state}, "
            f"action {action}. It must be in [0, 1]."
        )
    if matrix.dtype != float:
        matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    sums = matrix @ np.ones(state_count)
    if (largest := sums.max()) > 1 + arrays.SUM_TOLERANCE:
        state, action = divmod(int(sums.argmax()), action_count)
        raise UserError(
            f"The probabilities of state {state}, action {action} sum to {largest:.9g}. "
            "They must sum to at most 1."
        )
    if largest > 1 + 1e-14:  # float32 rounding, which would void the error bound for gamma near 1
        matrix = sparse.diags_array(1 / np.maximum(sums, 1)) @ matrix
    return matrix
