"""One trace, written in many random layouts, reads the same or is refused with the cause."""

import csv
import io
import random
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from rl_deep import UserError
from rl_deep.vehicles.columns import Columns
from rl_deep.vehicles.traces import read_traces

SECONDS = np.arange(40)
SPEEDS = 12 + 8 * np.sin(SECONDS / 7)  # m/s
GRADES = 0.03 * np.cos(SECONDS / 9)  # rise over run
START = datetime(2026, 3, 1, 23, 59, 40)

TIMES = {"s": SECONDS + 7.0, "ms": 1000.0 * SECONDS, "min": SECONDS / 60}
CLOCKS = ["%M:%S", "%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S"]
SPEED_UNITS = {"m/s": 1, "mps": 1, "km/h": 3.6, "kph": 3.6, "mph": 1 / 0.44704, "kn": 3600 / 1852}
GRADE_UNITS = {"%": 100 * GRADES, "deg": np.degrees(np.arctan(GRADES)), "rad": np.arctan(GRADES)}
EXTRA_COLUMNS = [
    ("Engine speed", "rpm", 2000.0 + SECONDS),
    ("Battery", "V", np.full(40, 13.8)),
    ("Acceleration", "m/s2", np.gradient(SPEEDS)),
    ("Distance", "m", SPEEDS.cumsum()),
    ("Gear", "", ["4"] * 40),
    ("Note", "", ["stop; then, go"] * 40),
]
TITLES = ["Speed against time", "Trip 12, 2026", "# exported at 10:30", "Driver: A. N. Other", ""]


def generate_columns(rng):
    """Return (name, unit, values) for each column, and the refusal to expect, if any."""
    time_name, time_unit = rng.choice(["Time", "t", "timestamp"]), rng.choice(list(TIMES))
    time = time_name, time_unit, TIMES[time_unit]
    if rng.random() < 0.5:
        clock = rng.choice(CLOCKS)
        time = time_name, "", [(START + timedelta(0, int(s))).strftime(clock) for s in SECONDS]
    unit, factor = rng.choice(list(SPEED_UNITS.items()))
    speed_name = rng.choice(["Speed", "v", "Vehicle speed", "VELOCITY", "gpsSpeed"])
    grade = rng.choice(["Grade", "slope", "grad"]), *rng.choice(list(GRADE_UNITS.items()))
    columns = [time, (speed_name, unit, factor * SPEEDS), grade]
    refusal = rng.choice([None] * 12 + ["no unit for the speed", "2 columns could be the speed"])
    if refusal == "no unit for the speed":
        columns[1] = speed_name, "", factor * SPEEDS
    elif refusal:
        columns.append(("Wheel speed", "km/h", 3.7 * SPEEDS))
    columns += rng.sample(EXTRA_COLUMNS, rng.randrange(4))
    rng.shuffle(columns)
    return columns, refusal


def write_layout(rng, columns, path):
    separator, decimal_mark = rng.choice(",;\t| "), rng.choice(".,")
    template = rng.choice(["{} ({})", "{} [{}]", "{}_{}", None])
    if template:
        rows = [[template.format(name, unit) if unit else name for name, unit, _ in columns]]
    else:
        rows = [[name for name, _, _ in columns], [f"[{unit}]" for _, unit, _ in columns]]
    heading_count = len(rows)
    for cells in zip(*(values for _, _, values in columns), strict=True):
        rows.append(
            [c if isinstance(c, str) else f"{c:.10f}".replace(".", decimal_mark) for c in cells]
        )

    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    row_names = rng.choice([None, None, "with a heading", "as R writes them"])
    if row_names:
        names = ["id" if row_names == "with a heading" else None, "[]"][:heading_count]
        names = [None] * heading_count if names[0] is None else names
        for row, name in zip(rows, [*names, *map(str, SECONDS + 1)], strict=True):
            row[:0] = [name] * (name is not None)
        quoting = csv.QUOTE_ALL if names[0] is None else quoting
    text, newline = io.StringIO(), rng.choice(["\n", "\r\n"])
    text.writelines(title + newline for title in rng.sample(TITLES, rng.randrange(3)))
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=newline).writerows(rows)
    path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))


def check_layout(seed):
    rng, path = random.Random(seed), Path(f"{seed}.csv")
    columns, refusal = generate_columns(rng)
    write_layout(rng, columns, path)
    arguments = path, 1.0, Columns(time=None, speed=None, grade=None), {}
    if refusal:
        with pytest.raises(UserError, match=refusal):
            read_traces(*arguments)
    else:
        (leader,) = read_traces(*arguments).leaders
        np.testing.assert_allclose(leader.speed, SPEEDS, atol=1e-6, err_msg=path.name)
        np.testing.assert_allclose(np.tan(leader.road[1]), GRADES, atol=1e-6, err_msg=path.name)


def test_every_layout_reads_the_same_or_is_refused_with_the_cause():
    for seed in range(150):
        check_layout(seed)
