"""Choosing a trace's columns, and converting them to SI units."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from rl_deep.settings import Settings
from rl_deep.vehicles.headings import (
    GRADE,
    SPEED,
    TIME,
    Quantity,
    drop_weak_candidates,
    find_unknown_unit,
    is_candidate,
    split_words,
)
from rl_deep.vehicles.sheet import Sheet

TimeUnit = Annotated[
    Literal["s", "ms", "us", "ns", "min", "h", "d"], BeforeValidator(TIME.normalize_unit)
]
SpeedUnit = Annotated[
    Literal["m/s", "km/h", "mph", "knots", "ft/s", "cm/s", "mm/s", "m/min"],
    BeforeValidator(SPEED.normalize_unit),
]
GradeUnit = Annotated[
    Literal["ratio", "percent", "permille", "deg", "rad"], BeforeValidator(GRADE.normalize_unit)
]
type Selector = Annotated[int, Field(ge=1, strict=True)] | Annotated[str, Field(min_length=1)]

NO_COLUMN = "none"  # as env.columns.grade
DEFAULT_UNITS = {"time": "s", "grade": "ratio"}  # the unit of speed is never assumed
CLOCK_TOLERANCE = 1.5  # s, within which two time columns are the same clock


class Columns(Settings):
    """Each is a heading or a column number from 1. None selects the column by its heading."""

    time: Selector | None
    speed: Selector | None
    grade: Selector | None


@dataclass(frozen=True)
class Column:
    index: int
    values: NDArray[np.float64]  # in SI units, and NaN where a cell is missing
    unit: str
    description: str


def match_headings(sheet: Sheet, selector: Selector) -> list[int]:
    """Return the columns that `selector` names: exactly, or else ignoring case and units."""
    if str(selector).isdecimal():
        return [index for index in sheet.columns if index + 1 == int(selector)]
    headings, words = list(enumerate(sheet.headings or ())), split_words(str(selector))
    return (
        [index for index, heading in headings if heading.strip() == selector]
        or [index for index, heading in headings if split_words(heading) == words]
        or [
            index
            for index, heading in headings
            if f"{split_words(heading)} ".startswith(f"{words} ")
        ]
    )


def select_columns(sheet: Sheet, selectors: dict[str, Selector | None]) -> dict[str, int]:
    """Return each quantity's column index. The grade may have none."""
    selected: dict[str, int] = {}
    # The settings come first, so that the headings select among the remaining columns.
    for quantity in sorted((SPEED, TIME, GRADE), key=lambda q: selectors[q.name] is None):
        name, selector = quantity.name, selectors[quantity.name]
        if quantity is GRADE and selector == NO_COLUMN:
            continue
        if selector is None:
            indices = _find_candidates(sheet, quantity, set(selected.values()))
        else:
            indices = match_headings(sheet, selector)
        if len(indices) == 1 and indices[0] not in selected.values():
            selected[name] = indices[0]
        elif indices or selector is not None or quantity is not GRADE:
            if len(indices) > 1:
                problem = f"{len(indices)} columns could be the {name}"
            elif indices:
                problem = f"env.columns.{name}={selector} names a column that is already in use"
            elif selector is not None:
                problem = f"env.columns.{name}={selector} names no column"
            else:
                problem = f"no column of values has a heading that names the {name}"
            choices = ", ".join(
                map(sheet.describe_column, indices if indices[1:] else sheet.columns)
            )
            sheet.raise_error(
                sheet.heading_line,
                f"{problem}. Set env.columns.{name} to the heading or number of one of: {choices}"
                + f"; or to {NO_COLUMN}" * (quantity is GRADE),
            )
    return selected


def _find_candidates(sheet: Sheet, quantity: Quantity, used_indices: set[int]) -> list[int]:
    if sheet.headings is None:
        indices = {"time": [0], "speed": [1], "grade": []}[quantity.name]
        if quantity is TIME and len(sheet.columns) > 2 and _is_evenly_spaced(sheet, 1):
            return [0, 1]  # the first may be a row index
        return [index for index in indices if index not in used_indices]
    candidates = {
        index: heading
        for index, heading in enumerate(sheet.headings)
        if index not in used_indices and is_candidate(quantity, heading) and sheet.has_values(index)
    }
    indices = drop_weak_candidates(quantity, candidates)
    return _merge_clocks(sheet, indices) if quantity is TIME and len(indices) > 1 else indices


def _is_evenly_spaced(sheet: Sheet, column: int) -> bool:
    steps = np.diff(sheet.parse_numbers(sheet.cells[column])[0])
    return len(steps) >= 30 and steps[0] > 0 and np.allclose(steps, steps[0])


def _merge_clocks(sheet: Sheet, candidates: list[int]) -> list[int]:
    """Drop the columns that do not increase. If the rest agree, keep the highest resolution."""
    clocks = {}
    for index in candidates:
        seconds = _parse_cells(sheet, TIME, index, None)[0]
        steps = np.diff(seconds[np.isfinite(seconds)])
        if (steps > 0).sum() > 10 * (steps < 0).sum():
            clocks[index] = seconds
    if not clocks:
        return candidates
    finest = max(clocks, key=lambda index: int((np.diff(clocks[index]) > 0).sum()))
    offsets = (seconds - clocks[finest] for seconds in clocks.values())
    known = [offset[np.isfinite(offset)] for offset in offsets]
    are_consistent = all(len(offset) and np.ptp(offset) <= CLOCK_TOLERANCE for offset in known)
    return [finest] if are_consistent else list(clocks)


def _parse_cells(
    sheet: Sheet, quantity: Quantity, index: int, setting: str | None
) -> tuple[NDArray[np.float64], str, str]:
    """Return the values in SI units, the unit, and a remark on where the unit came from."""
    heading = sheet.headings[index] if sheet.headings else ""
    is_present = ~sheet.find_missing(index).to_numpy()
    text, values = sheet.cells[index][is_present], np.full(len(is_present), np.nan)
    key = f"env.{quantity.name}_unit"
    if text.empty:
        sheet.raise_error(sheet.first_line, f"{sheet.describe_column(index)} has no values")
    if quantity is TIME and ":" in text.iloc[0]:
        values[is_present], unit = sheet.parse_clock_times(text, heading)
        return values, unit, f", not {key}={setting}" * bool(setting)

    numbers, suffix = sheet.parse_numbers(text, is_time=quantity is TIME)
    stated = list(dict.fromkeys([*quantity.find_units(heading), *quantity.find_units(suffix)]))
    unknown = suffix if suffix and not quantity.find_units(suffix) else None
    unknown = unknown or find_unknown_unit(quantity, heading)
    units = ", ".join(quantity.units)
    if unknown or len(stated) > 1:
        sheet.raise_error(
            sheet.heading_line,
            f"the {quantity.name} in {sheet.describe_column(index)} is in "
            f"{unknown or ' and '.join(stated)}. It must be in one of {units}",
        )
    if stated:
        unit, remark = stated[0], f", not {key}={setting}" * (setting not in (None, stated[0]))
    elif setting:
        unit, remark = setting, f", from {key}"
    elif quantity.name in DEFAULT_UNITS:
        unit, remark = DEFAULT_UNITS[quantity.name], f", assumed: see {key}"
    else:
        sheet.raise_error(
            sheet.heading_line,
            f"the file gives no unit for the speed in {sheet.describe_column(index)}. "
            f"Add {key}=m/s, km/h or mph",
        )
    values[is_present] = numbers * quantity.units[unit][1]
    return values, unit, remark


def read_column(sheet: Sheet, quantity: Quantity, index: int, setting: str | None) -> Column:
    """`setting` is the unit to use if the file states none."""
    values, unit, remark = _parse_cells(sheet, quantity, index, setting)
    text = sheet.cells[index][~np.isfinite(values) & ~sheet.find_missing(index)]
    if not text.empty:
        sheet.raise_error(text.index[0], f"cannot read the {quantity.name} {text.iloc[0][:40]!r}")
    unit_name = "rise over run" if unit == "ratio" else unit
    description = f"{quantity.name} from {sheet.describe_column(index)} ({unit_name}{remark})"
    return Column(index, values, unit, description)
