"""Encodings of traces and maps, and headings that resemble a time or a speed."""

from pathlib import Path

import numpy as np
import pytest

from rl_deep import UserError
from rl_deep.tasks.gridmap import read_map
from rl_deep.vehicles.traces import read_leaders


def read_trace(heading, third_value, encoding="utf-8"):
    rows = (f"{second};36;{third_value + second / 1000}" for second in range(20))
    Path("trip.csv").write_text("\n".join([heading, *rows]), encoding)
    return read_leaders("trip.csv", None, 1.0)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["SF#\nF#G\n", "S,#,#,#,#,#,G\n", "S,#,F\r\n#,#,#\r\n#,#,G"])
def test_a_map_of_walls_is_not_taken_for_another_encoding(text, encoding):
    Path("map.csv").write_bytes(text.encode(encoding))
    assert read_map("map.csv") == text.replace(",", "").split()


@pytest.mark.parametrize(("unit", "radians"), [("°", np.radians(0.3)), ("‰", 0.0003)])
def test_a_unit_symbol_in_windows_1252(unit, radians):
    leader = read_trace(f"Time (s);Speed (km/h);Slope ({unit})", 0.3, "cp1252")
    assert leader.road[1][0] == pytest.approx(radians)


@pytest.mark.parametrize(
    ("name", "encoding"), [("двигатель", "cp1251"), ("エンジン回転数、元", "shift_jis")]
)
def test_an_unused_heading_may_be_in_any_code_page(name, encoding):
    assert read_trace(f"Time (s);Speed (km/h);{name}", 1, encoding).speed == pytest.approx(10)


def test_a_binary_file_is_refused():
    Path("trip.xlsx").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    with pytest.raises(UserError, match="is not text"):
        read_leaders("trip.xlsx", None, 1.0)


@pytest.mark.parametrize("name", ["V", "V_batt", "T_amb", "Climb rate (m/s)"])
def test_a_name_with_a_unit_outranks_a_bare_symbol_or_unit(name):
    assert read_trace(f"Time (s);Speed (km/h);{name}", 12).speed == pytest.approx(10)


@pytest.mark.parametrize("name", ["GPS speed", "v (m/s)"])
def test_a_second_named_speed_is_still_ambiguous(name):
    with pytest.raises(UserError, match="2 columns could be the speed"):
        read_trace(f"Time (s);Speed (km/h);{name}", 12)
