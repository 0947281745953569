"""The error rate and power of a comparison's conclusion, by simulation."""

import numpy as np
import pytest

from rl_deep.reports.conclusion import format_conclusion
from rl_deep.reports.statistics import compute_iqm, estimate_iqm, find_significant_pairs

# Each has a standard deviation of 1.
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "bimodal": lambda rng, shape: 1.96 * rng.integers(2, size=shape) + rng.normal(0, 0.2, shape),
}


def conclude(**scores):
    return format_conclusion({"task": {k: np.array(v, float) for k, v in scores.items()}})


def measure_ahead_rate(trials):
    """`trials` has the axes (trial, learner, seed)."""
    return np.mean(["ahead" in conclude(**dict(zip("abcdef", t, strict=False))) for t in trials])


@pytest.mark.parametrize(
    ("name", "learner_count", "seed_count"),
    [("normal", 4, 10), ("skewed", 2, 20), ("bimodal", 3, 5)],
)
def test_identical_learners_are_seldom_ahead(name, learner_count, seed_count):
    trials = DISTRIBUTIONS[name](np.random.default_rng(0), (300, learner_count, seed_count))
    assert measure_ahead_rate(trials) <= 0.05


@pytest.mark.parametrize("name", ["normal", "skewed"])
def test_a_lead_of_two_standard_deviations_is_found(name):
    trials = DISTRIBUTIONS[name](np.random.default_rng(0), (200, 2, 10)) + np.array([[2], [0]])
    assert measure_ahead_rate(trials) >= 0.9


@pytest.mark.parametrize("seed_count", [3, 5, 10])
def test_the_interval_covers_the_interquartile_mean(seed_count):
    assert compute_iqm([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    _, low, high = estimate_iqm(np.random.default_rng(0).normal(size=(seed_count, 400)))
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.99


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"b": range(5)}, "a finishes ahead of b, with 95% confidence."),
        ({"b": [4, 5, 6, 8, 9]}, "not significant among a and b: add seeds"),
        ({"b": [0, 1]}, "fewer than 5 seeds"),
        ({"b": range(5), "c": [99]}, "ahead of b, with 95% confidence. Not tested"),
        (dict.fromkeys("bcd", range(5)), "testing 6 pairs takes at least 6 seeds"),
    ],
)
def test_the_conclusion_claims_only_what_is_significant(others, expected):
    assert expected in conclude(a=range(5, 10), **others)


def test_holms_correction_relaxes_after_each_rejection():
    # With 5 seeds each, complete separation has p = 2/252, and one inversion p = 4/252.
    low, high, overlapping = np.arange(5.0), np.arange(5.0, 10), np.array([3.5, 6, 7, 8, 9])
    assert find_significant_pairs([(overlapping, low), (low, high), (low, low)]) == [1, -1, 0]
    assert find_significant_pairs([(overlapping, low), (low, low), (low, low)]) == [0, 0, 0]


def test_a_difference_within_rounding_is_a_tie():
    assert conclude(a=[500 + 1e-10] * 9, b=[500] * 9) == "a and b finish level."


def test_the_correction_spans_tasks():
    scores = {"a": np.arange(5.0, 10), "b": np.arange(5.0)}
    assert format_conclusion(dict.fromkeys("xy", scores)).count("ahead") == 2
    assert "ahead" not in format_conclusion(dict.fromkeys("uvwxyz", scores))
