"""The conclusion of a comparison: which learners are significantly ahead."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from rl_deep.reports.statistics import (
    MIN_SEEDS,
    Floats,
    compute_iqm,
    count_required_seeds,
    find_significant_pairs,
)

type Scores = Mapping[str, Floats]  # by learner, one for each seed; higher is better

TIE_TOLERANCE = 1e-9  # relative


def format_conclusion(tasks: Mapping[str, Scores]) -> str:
    """State which learners are ahead on each task, at one error rate over all tasks' pairs."""
    pairs = [
        (title, first, second)
        for title, scores in tasks.items()
        for first, second in combinations(scores, 2)
        if min(len(scores[first]), len(scores[second])) >= MIN_SEEDS
    ]
    signs = find_significant_pairs([(tasks[t][a], tasks[t][b]) for t, a, b in pairs])
    wins: dict[str, set[tuple[str, str]]] = {title: set() for title in tasks}
    for (title, first, second), sign in zip(pairs, signs, strict=True):
        if sign and not _is_tied(tasks[title][first], tasks[title][second]):
            wins[title].add((first, second) if sign > 0 else (second, first))

    conclusions = {
        title: _describe_task(scores, wins[title], len(pairs)) for title, scores in tasks.items()
    }
    if len(tasks) == 1:
        return next(iter(conclusions.values()))
    lines = [f"On {title}: {text}" for title, text in conclusions.items() if len(tasks[title]) > 1]
    notice = "These runs differ in their task or its settings, so there is no winner across tasks."
    return "\n".join([notice, *lines])


def _describe_task(scores: Scores, wins: set[tuple[str, str]], pair_count: int) -> str:
    if len(scores) == 1:
        return "There is only one learner."
    tested = [label for label in scores if len(scores[label]) >= MIN_SEEDS]
    if len(tested) < 2:
        return f"With fewer than {MIN_SEEDS} seeds, no test can name a winner."

    best, *others = sorted(tested, key=lambda label: -float(compute_iqm(scores[label])))
    beaten = [label for label in others if (best, label) in wins]
    tied = [label for label in others if _is_tied(scores[best], scores[label])]
    undecided = [label for label in others if label not in beaten + tied]
    sentences = [f"{_join_labels([best, *tied])} finish level."] if tied else []
    if undecided:
        required = count_required_seeds(pair_count)
        is_underpowered = min(len(scores[label]) for label in tested) < required
        hint = f"testing {pair_count} pairs takes at least {required} seeds"
        sentences.append(
            f"The differences are not significant among {_join_labels([best, *undecided])}: "
            f"{hint if is_underpowered else 'add seeds'}."
        )
    if beaten:
        scope = f" over all {pair_count} pairs" if pair_count > 1 else ""
        sentences.append(
            f"{best} finishes ahead of {_join_labels(beaten)}, with 95% confidence{scope}."
        )
    if untested := [label for label in scores if label not in tested]:
        sentences.append(
            f"Not tested, with fewer than {MIN_SEEDS} seeds: {_join_labels(untested)}."
        )
    return " ".join(sentences)


def _is_tied(first: Floats, second: Floats) -> bool:
    """Return whether every seed of both learners has the same score, to within rounding."""
    return bool(np.allclose(np.concatenate([first, second]), first[0], TIE_TOLERANCE, 0))


def _join_labels(labels: list[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{', '.join(labels[:-1])} and {labels[-1]}"
