"""Statistics over seeds, which run along the first axis.

Scores are summarized as in Agarwal et al. (2021), "Deep RL at the edge of the statistical
precipice". `scipy.stats` is slow to import, so each function imports it when called.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

RESAMPLES = 2000
MIN_SEEDS = 5  # for a significance test
MIN_BOOTSTRAP_SEEDS = 7  # with fewer, a bootstrap interval is too narrow, and Student's t is used
# Of a false "ahead" among all pairs. Below the stated 5%, since the rank test is slightly liberal
# for learners with equal medians and unequal variances.
FAMILYWISE_ERROR_RATE = 0.04
MAX_EXACT_SEEDS = 50  # beyond this, the normal approximation of the rank test is accurate


class Estimate(NamedTuple):
    iqm: Floats
    low: Floats  # of a 95% confidence interval for the interquartile mean; NaN for one seed
    high: Floats


def compute_iqm(values: ArrayLike, axis: int = 0) -> Floats:
    """Return the interquartile mean, which is the 25% trimmed mean."""
    from scipy import stats

    return np.asarray(stats.trim_mean(values, 0.25, axis))


def estimate_iqm(values: ArrayLike) -> Estimate:
    """Return the interquartile mean, with its 95% confidence interval."""
    from scipy import stats

    values, iqm = np.asarray(values, float), compute_iqm(values)
    if (seed_count := len(values)) == 1:
        return Estimate(iqm, iqm * math.nan, iqm * math.nan)
    t_quantile = stats.t.ppf(0.975, seed_count - 1)
    if seed_count < MIN_BOOTSTRAP_SEEDS:
        margin = t_quantile * stats.sem(values)
        return Estimate(iqm, iqm - margin, iqm + margin)
    # The expanded percentile interval (Hesterberg 2015). The plain one is too narrow.
    level = 1 - 2 * stats.norm.sf(t_quantile * math.sqrt(seed_count / (seed_count - 1)))
    result = stats.bootstrap(
        (values,),
        compute_iqm,
        n_resamples=RESAMPLES,
        confidence_level=level,
        method="percentile",
        rng=0,
    )
    return Estimate(iqm, *result.confidence_interval)


def find_significant_pairs(pairs: Sequence[tuple[Floats, Floats]]) -> list[int]:
    """For each pair return 1 if the first sample is significantly greater, -1 if less, or else 0.

    The test is Mann-Whitney's, two-sided, with Holm's correction over all of `pairs`. Unlike a
    bootstrap or a t-test, it keeps its level for skewed and bimodal scores with few seeds.
    """
    from scipy import stats

    results = [
        stats.mannwhitneyu(
            *pair, method="exact" if max(map(len, pair)) <= MAX_EXACT_SEEDS else "asymptotic"
        )
        for pair in pairs
    ]
    signs = [0] * len(pairs)
    for rank, index in enumerate(np.argsort([result.pvalue for result in results])):
        if not results[index].pvalue <= FAMILYWISE_ERROR_RATE / (len(pairs) - rank):
            break
        first, second = pairs[index]
        signs[index] = 1 if results[index].statistic > len(first) * len(second) / 2 else -1
    return signs


def count_required_seeds(pair_count: int) -> int:
    """Return the fewest seeds per learner at which any of `pair_count` pairs can be significant."""
    level = FAMILYWISE_ERROR_RATE / pair_count
    return next(n for n in count(MIN_SEEDS) if 2 / math.comb(2 * n, n) <= level)
