"""Splitting a text file into headings and cells, and parsing a column as numbers or times."""

import csv
import io
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from rl_deep.envs.text_files import read_lines
from rl_deep.errors import UserError
from rl_deep.vehicles.headings import BRACKETED, QUANTITIES, split_words

if TYPE_CHECKING:
    from pandas import DataFrame, Series

SEPARATORS = "\t;|, "
SAMPLE_LINE_COUNT = 400  # the layout is inferred from this many non-empty lines
MISSING_VALUES = ("", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = r"[-+−]?(?:\d{1,3}[\s'\u2019](?=\d{3}))*[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?"
_UNIT_SUFFIX = r"\s?(?:[%‰°]|[a-zA-Z]{1,5}(?:/[a-z]{1,3})?)"
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_DATE = r"(?:[\w, ]+[-/. ]\w+,?[-/. ]\w+,?[ T]+|\d+ days? )"
_VALUE = re.compile(
    rf"{_NUMBER}(?:{_UNIT_SUFFIX})?|{_DATE}?{_CLOCK}(?: ?[A-Z+-][\w :+-]*| ?[ap]m)?"
)
# Headings need not use the separator of the values. The first that gives one per column is used.
_HEADING_PATTERNS = (
    r"\S+(?: \S+)*",  # aligned by tabs or by several spaces
    rf"(?:{BRACKETED}|\S)+(?:\s+(?:{BRACKETED}))*",  # one word each, and any unit in brackets
    r"\S.*?(?:[)\]]|, [\w/]+|$)",  # each ends with its unit: "Test Time, secs Target Speed, mph"
)


def _split_cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line.strip(" ")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell over the csv module's size limit
        return []
    return [cell.strip() for cell in cells]


def _find_values(cells: list[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if _VALUE.fullmatch(cell)}


def _find_separator(lines: list[str]) -> str | None:
    """Return the separator that gives most lines two values, such as a time and a speed."""
    row_counts, value_fractions = {}, {}
    for separator in SEPARATORS:
        rows = [_split_cells(line, separator) for line in lines]
        fractions = [len(found) / len(row) for row in rows if len(found := _find_values(row)) >= 2]
        row_counts[separator], value_fractions[separator] = (
            len(fractions),
            np.mean(fractions or [0]),
        )
    usable = [s for s in SEPARATORS if row_counts[s] > max(row_counts.values()) / 2]
    # Commas and spaces also occur within cells, so they rank last.
    return max(usable, key=lambda s: value_fractions[s] if s in ", " else 2, default=None)


class Sheet:
    """A file's headings, and its cells as text, indexed by line number.

    `known_headings` are those that the user has named, which help to find the heading row.
    """

    cells: "DataFrame"

    def __init__(self, path: Path, known_headings: Collection[str] = ()) -> None:
        self.path, self._known_headings = path, set(map(split_words, known_headings))
        lines = read_lines(path)
        sample = [
            (n, line) for n, line in enumerate(lines[: 10 * SAMPLE_LINE_COUNT], 1) if line.strip()
        ]
        sample = sample[:SAMPLE_LINE_COUNT]
        if (separator := _find_separator([line for _, line in sample])) is None:
            raise UserError(
                f"{path} has no rows of time and speed in its first {SAMPLE_LINE_COUNT} lines."
            )
        self._separator = separator
        rows = {number: _split_cells(line, separator) for number, line in sample}
        heading_line, self.first_line = self._find_start(rows)
        self.heading_line = heading_line or self.first_line
        widths = [len(row) for number, row in rows.items() if number >= self.first_line]
        heading_width = len(rows[heading_line]) if heading_line and separator != " " else 0
        self._read_cells(lines, max(int(np.median(widths)), widths[0]), heading_width)
        self.columns = range(self._column_count)
        self.headings: list[str] | None = None
        if heading_line:
            self.headings = self._read_headings(lines[heading_line - 1 : self.first_line - 1])
            # Loggers write the headings again when they restart.
            repeats = [n for n in self.cells.index if lines[n - 1] == lines[heading_line - 1]]
            self.cells = self.cells.drop(repeats)

    def raise_error(self, line: int, problem: str) -> NoReturn:
        raise UserError(f"{self.path}, line {line}: {problem}.")

    def _count_names(self, cells: list[str]) -> int:
        return sum(
            split_words(cell) in self._known_headings
            or any(q.is_named_by(cell) for q in QUANTITIES)
            for cell in cells
        )

    def _find_start(self, rows: dict[int, list[str]]) -> tuple[int | None, int]:
        """Return the line numbers of the heading row, if any, and of the first row of values."""
        values = {number: _find_values(row) for number, row in rows.items()}
        numeric_lines = [number for number, found in values.items() if len(found) >= 2]
        # Metadata above the table also has numbers, but not in all of the table's numeric columns.
        counts = np.bincount([i for number in numeric_lines for i in values[number]])
        columns = {
            i for i, n in enumerate(counts) if n > 0.75 * len(numeric_lines) or n == counts.max()
        }
        start = next(
            (number for number in numeric_lines if values[number] >= columns), numeric_lines[0]
        )

        preceding_lines = [n for n in rows if n < start and any(rows[n])]
        text_lines = [n for n in preceding_lines if 2 * len(values[n]) < sum(map(bool, rows[n]))]
        scores = {n: self._score_heading_row(rows[n], len(rows[start])) for n in text_lines}
        heading = max(reversed(text_lines), key=scores.__getitem__, default=None)
        if heading is not None and any(scores[heading]):
            return heading, next(n for n in rows if n > heading and values[n] & columns)
        while preceding_lines and min(columns) in values[preceding_lines[-1]]:
            start = preceding_lines.pop()
        return None, start

    def _score_heading_row(self, cells: list[str], width: int) -> tuple[int, bool]:
        """Rank by the quantities named, and then by having a cell for each column."""
        filled = [cell for cell in cells if cell and cell != "#"]
        if len(filled) == 1:
            filled = re.findall(_HEADING_PATTERNS[-1], filled[0])
        has_matching_width = len(filled) >= 2 and abs(len(cells) - width) <= (
            self._separator != " "
        )
        name_count = self._count_names(filled)
        return name_count if has_matching_width or name_count >= 2 else 0, has_matching_width

    def _read_cells(self, lines: list[str], width: int, heading_width: int) -> None:
        import pandas as pd  # slow to import, and only a user's files need it

        body = [line.strip(" ") for line in lines[self.first_line - 1 :]]
        body = ["" if re.match(r"#(\s|$)", line) else line for line in body]
        if self._separator == " ":
            body = [line.replace("\t", " ").strip() for line in body]
        try:
            cells = pd.read_csv(
                io.StringIO("\n".join(body)),
                sep=self._separator,
                names=range(max(width, heading_width) + 1),  # a row may end with a separator
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            ).apply(lambda column: column.str.strip())
        except pd.errors.ParserError as error:
            found = re.search(r"(?:line|row) (\d+)", str(error))
            line = self.first_line - 1 + int(found[1] if found else 1)
            self.raise_error(line, "the row has extra cells or an open quote")
        if not isinstance(cells.index, pd.RangeIndex):  # pandas took extra cells for an index
            self.raise_error(self.first_line, "the row has extra cells or an open quote")
        cells.index += self.first_line
        is_filled = cells != ""
        if is_filled.iloc[:, -1].any():
            self.raise_error(is_filled.iloc[:, -1].idxmax(), "the row has extra cells")
        self._column_count = int(np.flatnonzero(is_filled.any())[-1]) + 1
        self._first_row = body[0]
        self.cells = cells[is_filled.any(axis=1)].iloc[:, : self._column_count]

    def _read_headings(self, lines: list[str]) -> list[str]:
        """Return a heading for each column, from the heading row and any rows of units below it."""
        names = self._split_headings(lines[0])
        if names is None:
            hint = ". With decimal commas, separate by ;" * (self._separator == ",")
            self.raise_error(
                self.first_line,
                f"cannot match the headings of line {self.heading_line} to the "
                f"{self._column_count} cells of this row{hint}",
            )
        for line in lines[1:]:
            units = _split_cells(line.lstrip("# "), self._separator)
            if sum(map(bool, units)) < 2 and len(units) < len(names):
                continue  # a comment or a horizontal rule
            if self._separator == " " and len(units) != len(names):
                self.raise_error(
                    self.heading_line + 1, "cannot match this row of units to the headings"
                )
            for index, unit in enumerate(units[: len(names)]):
                if unit := unit.strip("[]()-="):
                    names[index] += f" [{unit}]"
        return [""] * (self._column_count - len(names)) + names

    def _split_headings(self, line: str) -> list[str] | None:
        """Return a heading for each column, or for each but a first column of row names."""
        line, count = line.lstrip("# "), self._column_count
        cells = _split_cells(line, self._separator)
        if sum(map(bool, cells)) >= 2 and (self._separator != " " or '"' in line):
            # An empty last heading over digits is what decimal commas between commas leave.
            is_unnamed = self._separator == "," and not any(cells[count - 1 :])
            is_split_number = is_unnamed and self.cells[count - 1].str.isdigit().all()
            splits = [cells[: count - is_split_number]]
        else:
            splits = [re.findall(p, line.replace('"', " ").strip()) for p in _HEADING_PATTERNS]
        for names in splits:
            if len(names) == count or (len(names) == count - 1 >= 2 and self._has_row_names()):
                return names
        return None

    def _has_row_names(self) -> bool:
        """R and pandas write a first column of row names, which has no heading."""
        names, is_quoted = self.cells[0], self._first_row.startswith('"')
        if names.str.isdecimal().all() and (names.astype(float).diff().iloc[1:] == 1).all():
            # Otherwise, these may be seconds from 0, or the integer parts of decimal commas.
            is_from_one = int(names.iloc[0]) == 1 and self._separator != ","
            return is_quoted or is_from_one or self._separator == " "
        return is_quoted and not self._first_row.endswith('"') and bool(names.is_unique)

    def describe_column(self, column: int) -> str:
        heading = self.headings[column].strip() if self.headings else ""
        return f"column {column + 1}" + f" {heading[:60]!r}" * bool(heading)

    def has_values(self, column: int) -> bool:
        text = self.cells[column]
        return any(map(_VALUE.fullmatch, text[~self.find_missing(column)].iloc[:SAMPLE_LINE_COUNT]))

    def find_missing(self, column: int) -> "Series[bool]":
        text: Series[str] = self.cells[column]
        return text.str.lower().isin(MISSING_VALUES)

    def parse_numbers(
        self, text: "Series[str]", is_time: bool = False
    ) -> tuple[NDArray[np.float64], str]:
        """Return the numbers, with NaN for other text, and the unit that the cells end with."""
        import pandas as pd

        first = re.fullmatch(rf"{_NUMBER}({_UNIT_SUFFIX})?", text.iloc[0])
        unit = (first[1] or "").strip() if first else ""
        plain = text.str.removesuffix(unit).str.strip().str.replace("−", "-")
        plain = plain.str.replace(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", regex=True)
        if plain.str.contains(r"\.\d{3},").any():
            plain = plain.str.replace(".", "", regex=False)
        # Beside a decimal point elsewhere in the column, a comma groups thousands.
        is_grouping = plain.str.contains(".", regex=False).any() or (
            is_time and not plain.str.contains(r",(?!\d{3}\b)|^0,").any()
        )
        pattern, replacement = (r",(?=\d{3}\b)", "") if is_grouping else (",", ".")
        plain = plain.str.replace(pattern, replacement, regex=True)
        return pd.to_numeric(plain, errors="coerce").to_numpy(float), unit

    def parse_clock_times(
        self, text: "Series[str]", heading: str
    ) -> tuple[NDArray[np.float64], str]:
        """Return seconds, with NaN for other text, and the name of the format."""
        import pandas as pd

        text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
        first = text.iloc[0]
        if re.fullmatch(rf"(\d+ days? )?{_CLOCK}", first):
            is_short = text.str.count(":") == 1
            is_in_hours = re.search(r"\bh+:m+(?![m:])", heading, re.I)
            text = text.mask(is_short, text + ":00" if is_in_hours else "0:" + text)
            parts = text.str.extract(r"^(?:(\d+) days? )?(\d+):(\d+):(\d\d(?:\.\d+)?)$")
            parts[0] = parts[0].fillna("0")
            seconds = parts.astype(float).to_numpy() @ [86400, 3600, 60, 1]
            if is_short.all() and not is_in_hours:
                return _unwrap_clock(seconds, 3600), "mm:ss"
            return _unwrap_clock(seconds, 86400), "h:mm:ss"

        def parse_dates(is_day_first: bool) -> NDArray[np.float64]:
            layout = "ISO8601" if re.match(r"\d{4}-\d\d-\d\d.[\d:.]+(Z|[+-]|$)", first) else "mixed"
            with warnings.catch_warnings(action="ignore"):  # about unknown time zone names
                timestamps = pd.to_datetime(
                    text, errors="coerce", format=layout, dayfirst=is_day_first, utc=True
                )
            return np.asarray((timestamps - timestamps.iloc[0]).dt.total_seconds(), float)

        seconds = parse_dates(is_day_first=False)
        if re.match(_CLOCK, first):  # a time of day, with AM, PM or a zone
            return _unwrap_clock(seconds, 86400), "h:mm:ss"
        if (abs(np.diff(seconds)) > 86400).any():  # 01/02 to 02/02 is a day rather than a month
            seconds = min(
                seconds, parse_dates(is_day_first=True), key=lambda s: abs(np.diff(s)).sum()
            )
        return seconds, "date and time"


def _unwrap_clock(seconds: NDArray[np.float64], period: float) -> NDArray[np.float64]:
    """Add `period` each time that a clock restarts from zero, as at midnight."""
    return seconds + period * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -period / 2)
