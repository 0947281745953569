"""Validation of a user's arrays, and their conversion to the layout that `MDP` stores."""

from collections.abc import Callable, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rl_deep.errors import UserError

Floats = NDArray[np.float64]
SUM_TOLERANCE = 1e-6  # admits float32 probabilities, which are then normalized
MAX_TRANSITIONS = 2**31 - 1  # indices are int32
BLOCK_ROWS = 2**14  # converted at a time, which bounds the temporary arrays

type UserArray = Any  # unvalidated: nested lists, an array, a sparse matrix or a list of those


class RowReader(NamedTuple):
    """Reads an (s, a, s′) array of any accepted layout as CSR rows in the order s·actions + a."""

    state_count: int
    action_count: int
    entry_count: int
    read_states: Callable[[slice], sparse.csr_array]  # returns a copy


def to_floats(values: UserArray, name: str) -> Floats:
    try:
        return np.asarray(values.toarray() if sparse.issparse(values) else values, float)
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} must be a regular array of numbers: {error}") from None


def check_finite(array: Floats, name: str, *, allow_negative_inf: bool = False) -> Floats:
    if not (valid := array < np.inf if allow_negative_inf else np.isfinite(array)).all():
        index = np.argwhere(~valid)[0].tolist()
        expected = "a finite number or -inf" if allow_negative_inf else "a finite number"
        raise UserError(f"{name}{index} is {array[tuple(index)]}, not {expected}.")
    return array


def check_shape(array: UserArray, name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise UserError(f"{name} must have shape {shape}, not {array.shape}.")


def to_csr(values: UserArray, name: str, shape: tuple[int, int]) -> sparse.csr_array:
    """Return `values` as a CSR array whose indices are in range. A CSR input is not copied."""
    values = values if sparse.issparse(values) else to_floats(values, name)
    check_shape(values, name, shape)
    try:
        matrix = sparse.csr_array(values)
        matrix.check_format()
    except ValueError as error:
        raise UserError(f"{name} is not a valid sparse matrix: {error}.") from None
    if matrix.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold real numbers, not {matrix.dtype}.")
    return matrix


def to_distribution(values: ArrayLike, name: str, size: int) -> Floats:
    array = check_finite(to_floats(values, name), name)
    check_shape(array, name, (size,))
    if array.min() < 0 or abs(array.sum() - 1) > SUM_TOLERANCE:
        raise UserError(
            f"{name} must hold non-negative probabilities that sum to 1. Its minimum is "
            f"{array.min():.9g}, and its sum {array.sum():.9g}."
        )
    return np.asarray(array / array.sum())


def to_state_indices(values: Floats, name: str, state_count: int) -> NDArray[np.int64]:
    valid = (values >= 0) & (values < state_count) & (values == np.floor(values))
    if not valid.all():
        raise UserError(
            f"{name}: there is no state {values[~valid][0]:.12g}. "
            f"States are 0 to {state_count - 1}."
        )
    return values.astype(np.int64)


def to_terminal_mask(terminal: UserArray, state_count: int) -> NDArray[np.bool_]:
    """`terminal` is a boolean mask over the states, or state indices."""
    terminal = list(terminal) if isinstance(terminal, Set) else terminal
    values = to_floats(terminal, "terminal").ravel()
    if np.asarray(terminal).dtype == bool:
        check_shape(np.asarray(terminal), "terminal", (state_count,))
        return np.asarray(terminal)
    if (len(values) == state_count or len(values) > 2) and ((values == 0) | (values == 1)).all():
        raise UserError(
            f"terminal={np.array2string(values.astype(int), separator=', ', threshold=10)} is "
            "ambiguous: it may be a mask or state indices. Pass a mask as booleans, as in "
            "np.asarray(terminal, bool), or pass np.flatnonzero(mask)."
        )
    mask = np.zeros(state_count, bool)
    mask[to_state_indices(values, "terminal", state_count)] = True
    return mask


def is_sparse_list(values: UserArray) -> bool:
    """Return whether `values` is a sequence of sparse matrices, one for each action."""
    is_object_array = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    return (is_object_array or isinstance(values, list | tuple)) and any(
        map(sparse.issparse, values)
    )


def create_row_reader(
    values: UserArray, name: str, state_count: int, action_count: int
) -> RowReader:
    if is_sparse_list(values):
        if len(values) != action_count:
            raise UserError(
                f"{name} must have {action_count} matrices, one per action, not {len(values)}."
            )
        matrices = [
            to_csr(m, f"{name}[{a}]", (state_count, state_count)) for a, m in enumerate(values)
        ]

        def read_interleaved(block: slice) -> sparse.csr_array:
            stacked = sparse.vstack([matrix[block] for matrix in matrices], "csr", float)
            return stacked[np.arange(stacked.shape[0]).reshape(action_count, -1).T.ravel()]

        return RowReader(state_count, action_count, sum(m.nnz for m in matrices), read_interleaved)

    if sparse.issparse(values):
        values = (
            values.reshape(-1, state_count)
            if values.shape == (state_count, action_count, state_count)
            else values
        )
        rows = to_csr(values, name, (state_count * action_count, state_count))
        entry_count = rows.nnz
    else:
        values = to_floats(values, name)
        check_shape(values, name, (state_count, action_count, state_count))
        rows, entry_count = values.reshape(-1, state_count), np.count_nonzero(values)

    def read_contiguous(block: slice) -> sparse.csr_array:
        selected = rows[block.start * action_count : block.stop * action_count]
        return sparse.csr_array(selected, dtype=float, copy=True)

    return RowReader(state_count, action_count, entry_count, read_contiguous)


def normalize_rows(
    rows: sparse.csr_array, is_used: NDArray[np.bool_], action_count: int, first_state: int = 0
) -> None:
    """Check that each used row is a distribution, and scale it in place to sum to exactly 1.

    The other rows are set to zero.
    """
    lengths = np.diff(rows.indptr)
    rows.data[np.repeat(~is_used, lengths)] = 0
    sums = rows.sum(1)
    is_negative = np.zeros(len(sums), bool)
    is_negative[np.searchsorted(rows.indptr, np.flatnonzero(rows.data < 0), "right") - 1] = True
    is_invalid = is_used & (is_negative | ~(abs(sums - 1) <= SUM_TOLERANCE))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        problem = "include a negative one" if is_negative[row] else f"sum to {sums[row]:.9g}"
        raise UserError(
            f"The probabilities of state {first_state + row // action_count}, "
            f"action {row % action_count} {problem}. They must sum to 1."
        )
    rows.data /= np.repeat(np.where(is_used, sums, 1), lengths)


def convert_model(
    transitions: RowReader, reward: Floats | RowReader, is_terminal: NDArray[np.bool_]
) -> tuple[sparse.csr_array, Floats]:
    """Return the `transitions` and `reward` of an `MDP`, converting a block of states at a time."""
    state_count, action_count = transitions.state_count, transitions.action_count
    capacity = transitions.entry_count
    if capacity > MAX_TRANSITIONS:
        raise UserError(f"transitions has {capacity:,} entries, over the limit of 2³¹.")
    data, columns = np.empty(capacity), np.empty(capacity, np.int32)
    row_starts = np.zeros(state_count * action_count + 1, np.int32)
    expected_reward = np.empty((state_count, action_count))
    block_size, count = max(BLOCK_ROWS // action_count, 1), 0
    for first_state in range(0, state_count, block_size):
        block = slice(first_state, min(first_state + block_size, state_count))
        rows = transitions.read_states(block)
        is_nonterminal = np.repeat(~is_terminal[block], action_count)
        if isinstance(reward, RowReader):
            row_reward = _average_rewards(rows, reward.read_states(block))
        else:
            row_reward = reward[block].ravel()
        normalize_rows(rows, is_nonterminal & (row_reward != -np.inf), action_count, first_state)
        rows.data[is_terminal[rows.indices]] = 0
        rows.eliminate_zeros()

        expected_reward[block] = np.where(is_nonterminal, row_reward, 0).reshape(-1, action_count)
        data[count : count + rows.nnz], columns[count : count + rows.nnz] = rows.data, rows.indices
        row_starts[first_state * action_count + 1 : block.stop * action_count + 1] = (
            count + rows.indptr[1:]
        )
        count += rows.nnz
    parts = data[:count], columns[:count], row_starts
    return sparse.csr_array(parts, (state_count * action_count, state_count)), expected_reward


def _average_rewards(probabilities: sparse.csr_array, rewards: sparse.csr_array) -> Floats:
    """Return each row's mean reward. A row with no transition is forbidden by any -inf reward."""
    row_count = rewards.shape[0]
    entries = rewards.tocoo()
    weights = probabilities[entries.row, entries.col] if entries.nnz else np.zeros(0)
    sums = probabilities.sum(1)
    is_counted = (weights != 0) | (sums == 0)[entries.row]
    terms = np.where(weights != 0, weights, 1)[is_counted] * entries.data[is_counted]
    totals = np.bincount(entries.row[is_counted], terms, row_count)
    return np.asarray(totals / np.where(sums > 0, sums, 1))
