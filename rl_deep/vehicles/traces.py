"""Reading recorded speed traces: checking their values, and resampling each trip as a leader."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rl_deep.errors import UserError
from rl_deep.vehicles.columns import (
    NO_COLUMN,
    Column,
    Columns,
    match_headings,
    read_column,
    select_columns,
)
from rl_deep.vehicles.headings import GRADE, QUANTITIES
from rl_deep.vehicles.leaders import Leader
from rl_deep.vehicles.sheet import Sheet

SUFFIXES = (".csv", ".tsv", ".txt")
MIN_SECONDS, MAX_SECONDS = 2.0, 48 * 3600
MAX_INTERVAL = 10.0  # s between the rows of one trip
MAX_SPEED, MAX_GRADE = 70.0, 0.35  # m/s, and rise over run
MAX_LOGGING_GAP_FRACTION = 0.25  # of the intervals. Above it, the sampling rate is too low
MAX_NAME_COUNT = 8  # listed in a note


@dataclass(frozen=True)
class Traces:
    leaders: list[Leader]
    notes: list[str]  # a line for each group of files with the same layout


def read_traces(
    path: str | Path, dt: float, columns: Columns, units: Mapping[str, str | None]
) -> Traces:
    """Read a file, or all in a directory. `units`, by quantity, apply where a file states none."""
    source = Path(path).expanduser()
    paths = [source]
    if source.is_dir():
        paths = [p for p in source.iterdir() if p.suffix.lower() in SUFFIXES and p.is_file()]
        paths = sorted(p for p in paths if p.name[0] not in ".~")
        if not paths:
            raise UserError(f"{source} contains no {', '.join(SUFFIXES)} file.")

    selectors = columns.model_dump()
    headings = {
        name: selector
        for name, selector in selectors.items()
        if isinstance(selector, str) and selector != NO_COLUMN and not selector.isdecimal()
    }
    leaders: list[Leader] = []
    names_by_description: dict[str, list[str]] = {}
    unmatched = set(headings)
    for file in paths:
        sheet = Sheet(file, headings.values())
        absent = {name for name in headings if not match_headings(sheet, headings[name])}
        unmatched &= absent
        # Layouts may differ within a directory, so a heading need only be in one of its files.
        optional = absent - unmatched if file == paths[-1] else absent
        trips, description = _read_trips(sheet, dt, selectors | dict.fromkeys(optional), units)
        leaders += trips
        names_by_description.setdefault(description, []).append(file.name)
    notes = [f"Read {format_names(names)}: {text}." for text, names in names_by_description.items()]
    return Traces(leaders, notes)


def read_leaders(path: str | Path, unit: str | None, dt: float) -> list[Leader]:
    """Read traces whose headings name the columns. `unit` applies to speeds that state none."""
    columns = Columns(time=None, speed=None, grade=None)
    return read_traces(path, dt, columns, {"speed": unit}).leaders


def format_names(names: list[str]) -> str:
    rest = len(names) - MAX_NAME_COUNT
    return ", ".join(names[:MAX_NAME_COUNT]) + f" and {rest} more" * (rest > 0)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _read_trips(
    sheet: Sheet, dt: float, selectors: dict[str, int | str | None], units: Mapping[str, str | None]
) -> tuple[list[Leader], str]:
    """Return the file's trips, and a description of how it was read."""
    indices = select_columns(sheet, selectors)
    columns = {
        q.name: read_column(sheet, q, indices[q.name], units.get(q.name))
        for q in QUANTITIES
        if q.name in indices
    }
    remarks = [column.description for column in columns.values()]
    time, speed = columns["time"].values, columns["speed"].values
    lines = sheet.cells.index.to_numpy()
    is_complete = np.isfinite(time) & np.isfinite(speed)
    if not is_complete.any():
        sheet.raise_error(sheet.first_line, "no row has both a time and a speed")
    time, speed = time[is_complete] - time[is_complete][0], speed[is_complete]
    _check_rows(sheet, lines[is_complete], time, speed, columns["time"].unit)

    grade = np.zeros_like(time)
    if "grade" in columns:
        grade, remark = _convert_grade(sheet, columns["grade"], is_complete, time)
        remarks[-1] += remark
    else:
        remarks.append("no grade" + " for env.grade_unit" * bool(units.get("grade")))
    if unused := [sheet.describe_column(i) for i in sheet.columns if i not in indices.values()]:
        remarks.append(f"unused: {format_names(unused)}")
    if len(skipped := lines[~is_complete]):
        rows = format_count(len(skipped), "row")
        remarks.append(f"skipped {rows} with no time or speed, from line {skipped[0]}")
    if repeat_count := int((np.diff(time) == 0).sum()):
        remarks.append(format_count(repeat_count, "repeated time"))

    segments = np.split(np.stack([time, speed, grade]), _find_logging_gaps(time), axis=1)
    trips = [segment for segment in segments if np.ptp(segment[0]) >= max(MIN_SECONDS, dt)]
    if not trips:
        longest = max(np.ptp(segment[0]) for segment in segments)
        sheet.raise_error(
            lines[-1],
            f"the trace lasts {longest:g} s without a logging gap, which is too short. "
            f"It has the {columns['time'].description}",
        )
    if sum(np.ptp(trip[0]) for trip in trips) > MAX_SECONDS:
        sheet.raise_error(lines[-1], "the trace is over the limit of 48 hours")
    if len(segments) > 1:
        remarks.append(
            f"split at logging gaps of over {MAX_INTERVAL:g} s into "
            + format_count(len(trips), "trip")
            + f", omitting {len(segments) - len(trips)} too short" * (len(trips) < len(segments))
        )
    names = [sheet.path.name + f" trip {n + 1}" * (len(trips) > 1) for n in range(len(trips))]
    leaders = [_resample(name, trip, dt) for name, trip in zip(names, trips, strict=True)]
    return leaders, "; ".join(remarks)


def _find_logging_gaps(time: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index of each row that follows an interval of over MAX_INTERVAL."""
    return np.flatnonzero(np.diff(time) > MAX_INTERVAL + 1e-6) + 1


def _check_values(
    sheet: Sheet,
    lines: NDArray[np.int64],
    is_valid: NDArray[np.bool_],
    values: NDArray[np.float64],
    problem: str,
) -> None:
    if not is_valid.all():
        sheet.raise_error(lines[is_valid.argmin()], problem.format(values[is_valid.argmin()]))


def _check_rows(
    sheet: Sheet,
    lines: NDArray[np.int64],
    time: NDArray[np.float64],
    speed: NDArray[np.float64],
    time_unit: str,
) -> None:
    intervals, gap_rows = np.diff(time, prepend=0), _find_logging_gaps(time)
    _check_values(
        sheet,
        lines,
        intervals >= 0,
        intervals,
        "time goes backwards ({:+g} s). Sort the rows by it",
    )
    _check_values(sheet, lines, speed >= 0, speed, "the speed is negative ({:g} m/s)")
    _check_values(
        sheet,
        lines,
        speed <= MAX_SPEED,
        speed,
        f"a speed of {{:g}} m/s is over the limit of {MAX_SPEED:g} m/s. Check its unit",
    )
    if len(gap_rows) > MAX_LOGGING_GAP_FRACTION * (intervals > 0).sum():
        sheet.raise_error(
            lines[gap_rows[0]],
            f"a logging gap of {intervals[gap_rows[0]]:g} s is one of {len(gap_rows)} over "
            f"{MAX_INTERVAL:g} s, so the rows are too sparse. "
            f"If the times are not in {time_unit}, set env.time_unit",
        )
    if time_unit == "mm:ss" and np.median(intervals) == 0:
        sheet.raise_error(
            lines[1], "most times repeat, so they may be h:mm. Save them with seconds"
        )


def _convert_grade(
    sheet: Sheet, column: Column, is_complete: NDArray[np.bool_], time: NDArray[np.float64]
) -> tuple[NDArray[np.float64], str]:
    """Return the grade as rise over run, with missing cells filled in, and a remark."""
    values, lines = column.values[is_complete], sheet.cells.index.to_numpy()[is_complete]
    is_known = np.isfinite(values)
    if not is_known.any():
        sheet.raise_error(sheet.first_line, "no row has a time, a speed and a grade")
    known = values[is_known]
    if column.unit in ("deg", "rad"):
        known = np.tan(known.clip(-1.5, 1.5))
    problem = (
        f"a grade of {{:.0%}} is over the limit of {MAX_GRADE:.0%}. If it is not in {column.unit}, "
        f"set env.grade_unit to one of {', '.join(GRADE.units)}, or correct the heading"
    )
    _check_values(sheet, lines[is_known], abs(known) <= MAX_GRADE, known, problem)
    remark = f", at most {100 * abs(known).max():.3g}%"
    last = np.flatnonzero(is_known)[-1]
    if not is_known[:last].all():
        remark += f", interpolated in {format_count((~is_known[:last]).sum(), 'empty cell')}"
    if last < len(values) - 1:
        remark += f", with the last grade held after line {lines[last]}"
    grade = np.interp(time, time[is_known], known)
    grade[is_known] = known
    return grade, remark


def _resample(name: str, trip: NDArray[np.float64], dt: float) -> Leader:
    """`trip` has rows of time, speed and grade."""
    time, speed, grade = trip[:, np.append(True, np.diff(trip).any(axis=0))]  # without duplicates
    # Rows that share a time were logged faster than the clock's resolution: space them evenly.
    timestamps, first_rows = np.unique(time - time[0], return_index=True)
    time = np.interp(np.arange(first_rows[-1] + 1), first_rows, timestamps)
    speed, grade = speed[: len(time)], np.arctan(grade[: len(time)])
    sample_times = np.arange(int(time[-1] / dt + 1e-6) + 1) * dt
    leader = Leader.from_speeds(
        name, np.interp(sample_times, time, speed), dt, np.interp(sample_times, time, grade)
    )
    return replace(leader, checksum=f"{_compute_crc(time, speed)}.{_compute_crc(grade)}")


def _compute_crc(*arrays: NDArray[np.float64]) -> str:
    rounded = np.concatenate(arrays).round(6) + 0.0  # adding 0 turns −0 into 0
    return f"{zlib.crc32(rounded.tobytes()):08x}"
