"""Gridworld maps, in FrozenLake's letters: S start, F free, H pit, G goal, and # for a wall."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rl_deep.envs.text_files import read_lines
from rl_deep.errors import UserError

Cells = NDArray[np.str_]
LETTERS = "SFHG#"


def read_map(path: str) -> list[str]:
    return parse_rows(read_lines(Path(path).expanduser()), path)


def _split_cells(line: str) -> list[str]:
    """Split at the separator that occurs in the line, without the syntax of a list."""
    line = re.sub(r"[\[\]]", "", line.replace("'", '"')).strip(" ").upper()
    separator = next((s for s in "\t;|," if s in line), " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_title(cells: list[str]) -> bool:
    """A title is words, or the column numbers of a table. A row in other symbols is neither."""
    text = "".join(cells).replace(" ", "")
    if text in ("".join(map(str, range(n, n + sum(map(bool, cells))))) for n in (0, 1)):
        return True
    invalid_symbols = [symbol for symbol in text if symbol not in LETTERS]
    is_words = (
        len(set(invalid_symbols)) >= 3 and len(set(filter(str.isalpha, invalid_symbols))) >= 2
    )
    starts_as_row = re.match(f"[{LETTERS}]{{3}}", text)  # a row with a remark after it
    return is_words and len(invalid_symbols) >= len(text) / 2 and not starts_as_row


def parse_rows(lines: Sequence[str], source: str) -> list[str]:
    """Return rows of bare letters. Case, separators, quotes, empty lines and titles are ignored."""
    table: list[tuple[int, list[str]]] = []
    for line_number, line in enumerate(lines, 1):
        for part in re.split(r"\]\s*,\s*\[", line):  # a nested list on one line
            try:
                cells = _split_cells(part)
            except csv.Error as error:
                raise UserError(f"{source}, line {line_number}: {error}.") from None
            if table or (any(cells) and not _is_title(cells)):
                table.append((line_number, cells))
    nonempty_rows = [(line_number, cells) for line_number, cells in table if any(cells)]
    if len(nonempty_rows) == 1 and all(len(cell) > 1 for cell in nonempty_rows[0][1]):  # "SFF, FFG"
        nonempty_rows = [(nonempty_rows[0][0], [cell]) for cell in nonempty_rows[0][1]]

    # Without any F, a blank may stand for a free cell, so none is dropped as padding.
    has_free = any("F" in cell for _, cells in nonempty_rows for cell in cells)
    used_columns = [index for _, cells in nonempty_rows for index, cell in enumerate(cells) if cell]
    rows: list[str] = []
    for line_number, cells in nonempty_rows if has_free else table:
        line = lines[line_number - 1].strip()
        if has_free:
            cells = cells[min(used_columns) : max(used_columns) + 1]
        row = "".join(cells)
        if invalid_symbols := re.findall(f"[^{LETTERS} ]", row):
            raise UserError(
                f"{source}, line {line_number}: {invalid_symbols[0]!r} is not one of {LETTERS}."
            )
        is_uneven = len(cells) > 1 and any(len(cell) > 1 for cell in cells)
        if not all(cells) or " " in row or is_uneven or (not has_free and "  " in line):
            raise UserError(
                f"{source}, line {line_number}: each cell must be one of {LETTERS}, and a blank "
                "is not. Write F for a free cell."
            )
        if rows and row and len(row) != len(rows[0]):
            raise UserError(
                f"{source}, line {line_number}: this row has {len(row)} cells, and the first has "
                f"{len(rows[0])}."
            )
        if row:
            rows.append(row)
    if not any("S" in row for row in rows):
        raise UserError(f"{source}: the map has no start. Mark one with S.")
    return rows


def compute_path_length(cells: Cells) -> int:
    """Return the moves to the nearest goal from the farthest start that has a path, or else 0."""
    unvisited = np.pad(np.isin(cells, ["S", "F"]), 1).ravel()
    letters, width = np.pad(cells, 1).ravel(), cells.shape[1] + 2
    frontier, distance, max_distance = np.flatnonzero(letters == "G"), 0, 0
    while len(frontier):
        neighbors = np.unique(frontier[:, None] + [-width, width, -1, 1])
        frontier, distance = neighbors[unvisited[neighbors]], distance + 1
        unvisited[frontier] = False
        if "S" in letters[frontier]:
            max_distance = distance
    return max_distance


def generate_map(size: int, pit_fraction: float, rng: np.random.Generator) -> Cells:
    """Return a map with random pits, except on one monotone path from the start to the goal."""
    cells = np.where(rng.random((size, size)) < pit_fraction, "H", "F")
    is_downward = rng.permutation(np.repeat([0, 1], size - 1))
    cells[is_downward.cumsum(), (1 - is_downward).cumsum()] = "F"
    cells[0, 0], cells[-1, -1] = "S", "G"
    return cells


def sample_patrols(
    cells: Cells, count: int, length: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return each obstacle's cell at each phase, as it moves back and forth over `length` cells."""
    if not count:
        return np.zeros((0, 1), np.int64)
    cell_indices = np.arange(cells.size).reshape(cells.shape)
    lines = [
        np.lib.stride_tricks.sliding_window_view(cell_indices, length, axis).reshape(-1, length)
        for axis in (0, 1)
        if cells.shape[axis] >= length
    ]
    routes = np.concatenate([np.zeros((0, length), np.int64), *lines])
    routes = routes[(cells.ravel() == "F")[routes].all(1)]
    if len(routes) < count:
        raise UserError(
            f"env.obstacles={count}, but the map has {len(routes)} lines of {length} free cells."
        )
    round_trip = [*range(length), *range(length - 2, 0, -1)]
    return np.asarray(rng.choice(routes, count, replace=False))[:, round_trip]
