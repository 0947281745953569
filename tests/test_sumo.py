"""The example that drives a cruise controller in SUMO."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT

pytest.importorskip("libsumo")
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/sumo_cruise.py")))


def test_the_controller_follows_through_a_hard_stop(capsys):
    Path("stop.csv").write_text("time,mps\n0,25\n10,25\n15,0\n25,0\n35,15\n45,25")
    short, long = (
        example.main(["tuned", "stop.csv", f"--time-gap={time_gap}"])["the controller"][0]
        for time_gap in (2.5, 6)
    )
    assert not short.has_collision
    assert not long.has_collision
    assert 1 < short.median_time_gap < long.median_time_gap < 7
    assert 30 < short.grams_per_km < 100
    assert "Krauss, the default" in capsys.readouterr().out


def test_sumo_does_not_brake_for_the_controller():
    coasting = SimpleNamespace(reset=lambda: None, step=lambda **inputs: 0.0)
    trace = np.concatenate([np.linspace(20, 10, 100), np.linspace(10, 30, 200), np.full(1, 20)])
    assert example.drive(trace, "HBEFA4/PC_petrol_Euro-4", controller=coasting).has_collision
