"""Speed traces in common layouts give the same values, or an error that names the line."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, needs_data

from rl_deep import UserError
from rl_deep.vehicles.columns import Columns
from rl_deep.vehicles.traces import read_leaders, read_traces

SPEEDS = [0, 0.75, 1.5, 2, 2.5, 1.25, 0]  # m/s, every half second


def read_path(path, units=None, **columns):
    columns = Columns(**dict.fromkeys(("time", "speed", "grade")) | columns)
    return read_traces(path, 0.5, columns, units or {})


def read_text(text, units=None, encoding="utf-8", **columns):
    Path("trip.csv").write_bytes(text.encode(encoding))
    return read_path("trip.csv", units, **columns)


def read_leader(text, unit=None, encoding="utf-8"):
    (leader,) = read_text(text, {"speed": unit}, encoding).leaders
    return leader


def format_table(heading, row, times=range(4)):
    """`row` has the fields t, mps and kmh."""
    values = zip(times, SPEEDS[::2], strict=True)
    rows = [
        row.format(t=t, mps=v, kmh=round(3.6 * v, 9), n=n + 1) for n, (t, v) in enumerate(values)
    ]
    return "\n".join([heading, *rows])


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("time_s,speed_mps\n0,0\n1,1.5\n2,2.5\n3,0\n", None),
        (
            "\ufeffTrip, 2024\r\n\r\nTIME;SPEED (m/s)\r\n0;0\r\n;\r\n1;1,5\r\n2;2,5\r\n3;0\r\n;",
            None,
        ),
        ('"Speed [km/h]","note","Time"\n"0","a, b",10\n"5,4",,11\n"9",x,12\n"0",,13\n', None),
        ("time\tspeed\ns\tkm/h\n0\t0\n1\t5.4\n2\t9\n3\t0", None),
        ("sep=;\ntime_ms;velocity_kph\n0;0\n1000;5.4\n2000;9\n3000;0", None),
        ("# logged by hand\n  t   v\n  0   0\n  1   1.5\n  2   2.5\n  3   0", "m/s"),
        ("time_ms;mps\n1 000;0\n2 000;1,5\n3 000;2,5\n4 000;0", None),
        ("0;0;7\n1;5.4;7\n2;9;7\n3;0;7", "km/h"),
        (",time,speed_mps,\n0,12:00:59,0,\n1,12:01:00,1.5,\n2,12:01:01,2.5,\n3,12:01:02,0,", None),
        (
            "timestamp,mps\n"
            + "".join(f"2024-05-01T10:00:0{t}Z,{v}\n" for t, v in enumerate(SPEEDS[::2])),
            None,
        ),
    ],
)
def test_each_layout_gives_the_same_speeds(text, unit):
    assert read_leader(text, unit).speed == pytest.approx(SPEEDS)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("t,Vehicle speed (km/h),Engine speed (rpm),Battery (V)", "{t},{kmh},900,12"),
        ("time,speed_mps,accel_mps2,a (m/s²),speed_limit_kmh,time_gap_s", "{t},{mps},1,1,50,{t}"),
        ("Time (s)   Vehicle speed (km/h)   Gear", "{t}   {kmh}   4"),
        ("Time (s) Vehicle speed (km/h) Gear", "{t} {kmh} 4"),
        ("Time (s) Speed (km/h) Gear Load", "{t} {kmh} 4 9"),
        ("Cycle\tA title\nTest Time, secs Target Speed, km/h", "{t}\t{kmh}"),
        ('"time"\t"speed_kmh"', '"{n}"\t{t}\t{kmh}'),
        ('"time" "speed_kmh"', '"{n}" {t} {kmh}'),
        ("time speed_kmh", "{n} {t} {kmh}"),
        ("Date,1,3,2026\nCars,2\nTime,Speed (m/s),E,N", "{t},{mps},0,0"),
        (
            "GPS Time,Device Time,GPS Speed (m/s),Speed (OBD)(km/h)",
            "-,02-Mar-2026 08:00:0{t},-,{kmh}",
        ),
        ("timestamp,elapsed_ms,GPS Speed (Meters/second)", "10:00:0{t},{t}000,{mps}"),
        ("time,speed", "{t} s,{kmh} km/h"),
    ],
)
def test_time_and_speed_are_found_among_other_columns(heading, row):
    assert read_leader(format_table(heading, row)).speed == pytest.approx(SPEEDS)


@pytest.mark.parametrize(
    "times",
    [
        ["59:58", "59:59", "00:00", "00:01"],
        ["23:59:58", "23:59:59", "0:00:00", "0:00:01"],
        ["11:59:58 PM", "11:59:59 PM", "12:00:00 AM", "12:00:01 AM"],
        [
            "01/02/2026 23:59:58",
            "01/02/2026 23:59:59",
            "02/02/2026 00:00:00",
            "02/02/2026 00:00:01",
        ],
        [
            "01/02/2026 23:59:58",
            "01/02/2026 23:59:59",
            "01/03/2026 00:00:00",
            "01/03/2026 00:00:01",
        ],
        [0, 1, 1, 3],
    ],
)
def test_clocks_that_wrap_or_repeat(times):
    assert read_leader(format_table("time,mps", "{t},{mps}", times)).speed == pytest.approx(SPEEDS)


def test_a_duplicate_row_a_missing_speed_and_a_repeated_heading_change_nothing():
    traces = read_text("time,mps\n0,0\n1,1.5\n1,1.5\n1.5,\n2,2.5\ntime,mps\n3,0")
    assert traces.leaders[0].speed == pytest.approx(SPEEDS)
    assert "skipped 1 row with no time or speed, from line 5; 1 repeated time" in traces.notes[0]


def test_logging_gaps_separate_trips():
    times = [*range(10), 500, *range(200_000, 200_021)]
    traces = read_text("time,mps\n" + "".join(f"{t},{5 + (t > 500)}\n" for t in times))
    found = [(leader.name, leader.position[-1]) for leader in traces.leaders]
    assert found == [("trip.csv trip 1", 45), ("trip.csv trip 2", 120)]
    assert "into 2 trips, omitting 1 too short" in traces.notes[0]


@pytest.mark.parametrize(
    ("unit", "factor"), [("knots", 0.514444), ("ft/s", 0.3048), ("mph", 0.44704)]
)
def test_a_unit_in_the_file_overrides_the_setting(unit, factor):
    traces = read_text(f"time,speed ({unit})\n0,10\n5,10", {"speed": "km/h"})
    assert traces.leaders[0].speed == pytest.approx(10 * factor, rel=1e-5)
    assert f"({unit}, not env.speed_unit=km/h)" in traces.notes[0]


def test_the_note_names_the_used_and_unused_columns():
    assert read_text("time_s,gear,speed_kmh,grade\n0,1,9,0.1\n5,1,9,0.1\n6,1,9,").notes == [
        "Read trip.csv: time from column 1 'time_s' (s); speed from column 3 'speed_kmh' (km/h); "
        "grade from column 4 'grade' (rise over run, assumed: see env.grade_unit), at most 10%, "
        "with the last grade held after line 3; unused: column 2 'gear'."
    ]


def test_a_missing_grade_is_interpolated():
    traces = read_text("time,mps,grade_pct\n0,1,2\n1,1,-\n2,1,4")
    assert np.tan(traces.leaders[0].road[1]) == pytest.approx(
        [0.02, 0.025, 0.03, 0.035, 0.04], 1e-3
    )
    assert "interpolated in 1 empty cell" in traces.notes[0]


def test_seconds_from_zero_are_not_taken_for_row_names():
    with pytest.raises(UserError, match="cannot match the headings"):
        read_leader("time\tmps\n0\t0\t4\n1\t3\t4\n2\t5\t4")


def test_settings_choose_columns_and_units():
    text, units = "0;36;0;2\n5000;36;0;2", {"time": "ms", "speed": "km/h"}
    assert "no grade; unused: column 3, column 4" in read_text(text, units).notes[0]
    (leader,) = read_text(text, units | {"grade": "deg"}, grade=4).leaders
    assert (leader.position[-1], leader.road[1][0]) == pytest.approx((50, np.radians(2)))

    text = "Zeit,Speed1 (m/s),Speed2 (m/s),slope\n0,1,2,99\n5,1,2,99"
    with pytest.raises(UserError, match=r"env.columns.speed .*: column 2 'Speed1.*3 'Speed2[^,]*$"):
        read_text(text, time="Zeit")
    for speed in ("Speed2 (m/s)", "speed2", 3, "3"):
        assert read_text(text, time="Zeit", speed=speed, grade="none").leaders[0].speed[0] == 2
    for speed, message in (("Speed3", "names no column"), (9, "names no column"), (1, "in use")):
        with pytest.raises(UserError, match=message):
            read_text(text, time=1, speed=speed)


def test_in_a_directory_a_heading_must_be_in_one_file():
    Path("both").mkdir()
    Path("both/a.csv").write_text("time,front_mps,rear_mps\n0,1,2\n5,1,2")
    Path("both/b.csv").write_text("time,mps\n0,3\n5,3")
    assert [leader.speed[0] for leader in read_path("both", speed="rear_mps").leaders] == [2, 3]
    with pytest.raises(UserError, match="names no column"):
        read_path("both", speed="rear_mps", grade="pitch")


def test_utf_16_is_decoded():
    text = "Time (s)\tSpeed (m/s)\r\n0\t0\r\n1\t1.5\r\n2\t2.5\r\n3\t0\r\n"
    assert read_leader(text, encoding="utf-16").speed == pytest.approx(SPEEDS)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("grade", "0.05"), ("Grade (%)", "5"), ("slope", "5%"), ("<grad> [‰]", "50")],
)
def test_grade_units_are_converted(heading, cell):
    leader = read_leader(f"time_s,speed_mps,{heading}\n0,9,{cell}\n5,9,{cell}")
    assert leader.road[1] == pytest.approx(np.arctan(0.05))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1\n\n2,1\n1,1\n9,1", "line 5: time goes backwards"),
        ("0,fast\n1,1\n9,1", "line 2: cannot read the speed 'fast'"),
        ("start,1\n1,1\n9,1", "line 2: cannot read the time 'start'"),
        ("8:00,1\n8:00,2\n8:00,3\n8:01,4\n8:02,4", "line 3: .*may be h:mm"),
        ("0,1\n#DIV/0!,1\n9,1", "line 3: cannot read the time"),
        ("0,1\n1,inf\n9,1", "line 3: cannot read the speed 'inf'"),
        ("0,1\n1,-2\n9,1", "line 3: the speed is negative"),
        ("0,1\n1,120\n9,1", "line 3: a speed of 120 m/s is over the limit of 70 m/s"),
        ("0,1\n1,1\n99,1", "line 4: a logging gap of 98 s"),
        ("0,1\n1,1", "line 3: .* too short"),
        ("0,1\n1,1,5\n9,1", "line 3: the row has extra cells"),
        ("0,1,5\n1,1,5\n9,1,5", "line 2: .*decimal commas"),
        ("", "no rows"),
    ],
)
def test_an_error_names_the_file_and_line(rows, message):
    with pytest.raises(UserError, match=rf"trip\.csv.*{message}"):
        read_leader(f"time_s,speed_mps\n{rows}")


@pytest.mark.parametrize(
    ("heading", "unit", "message"),
    [
        ("time,speed,x", None, "Add env.speed_unit"),
        ("time,speed (yd/s),x", "km/h", r"is in \(yd/s\)"),
        ("time,speed (0.1 km/h),x", "km/h", "It must be in one of"),
        ("time,Engine speed,x", "km/h", "names the speed"),
        ("time,gps_speed_mps,wheel_speed_mps", None, "could be the speed"),
        ("a,b,c", "m/s", "names the speed.*column 1 'a', column 2 'b', column 3 'c'"),
        ("time,speed_mps,grade", None, "200% is over the limit of 35%.*env.grade_unit"),
    ],
)
def test_ambiguous_or_invalid_headings_are_refused(heading, unit, message):
    with pytest.raises(UserError, match=message):
        read_leader(f"{heading}\n0,1,2\n5,1,2", unit)


@needs_data
@pytest.mark.parametrize(
    ("layout", "clean"),
    [
        ("epa_udds.txt", "udds"),
        ("epa_us06_quoted_header.txt", "us06"),
        ("fastsim_wltc_3b_bom_crlf.csv", "wltc_3b"),
    ],
)
def test_published_files_match_their_clean_copies(layout, clean):
    paths = DATA_DIRECTORY / "layouts" / layout, DATA_DIRECTORY / "leaders" / f"{clean}.csv"
    found, expected = (read_leaders(path, None, 0.5)[0].speed for path in paths)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_in_a_directory_the_given_unit_applies_only_to_files_that_state_none():
    Path("both").mkdir()
    for name, heading in (("a", "speed_mph"), ("b", "speed")):
        Path(f"both/{name}.csv").write_text(f"time,{heading}\n0,36\n1,36\n2,36\n")
    speeds = [leader.speed[0] for leader in read_leaders("both", "km/h", 0.5)]
    assert speeds == pytest.approx([16.09344, 10])
