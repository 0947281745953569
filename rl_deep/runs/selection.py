"""Choosing the policy that a run delivers: from which step, and whether greedy or sampled.

The last greedy policy is the default. An alternative replaces it only by winning a paired t-test.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from rl_deep.algos.policy import Policy
from rl_deep.runs.config import Config
from rl_deep.runs.evaluation import Score, compute_sem, evaluate_policy
from rl_deep.runs.seeds import SeedStream

SIGNIFICANCE_LEVEL = 0.025  # one-sided, over all the stages of one test
MIN_EPISODES = 5  # a t-test on fewer has almost no power
MAX_TAIL_WEIGHT = 1e-3  # γ^horizon: the part of a discounted return that a rollout may omit
MAX_HORIZON = 10_000  # steps, for a gamma near 1


class Candidate(NamedTuple):
    policy: Policy
    step: int


class Selection(NamedTuple):
    delivered: Candidate
    last: Candidate


class PolicySelector:
    """Periodic evaluations nominate one earlier policy, and `select_policy` tests it."""

    def __init__(self, config: Config) -> None:
        settings = config.run.eval
        self._seed = config.run.seed
        self._task = self._test_task = config.task.with_time_limit(settings.max_steps)
        self._gamma = config.run.gamma if self._task.is_scored_by_value else 1.0
        if 0 < self._gamma < 1:  # a value includes the rewards after the time limit
            horizon = math.ceil(math.log(MAX_TAIL_WEIGHT, self._gamma))
            self._test_task = copy(self._task)
            self._test_task.max_steps = max(min(horizon, MAX_HORIZON), self._task.max_steps or 0)
        self._quick_episodes = min(settings.quick_episodes, settings.episodes)
        stage_totals = {max(n, MIN_EPISODES) for n in (self._quick_episodes, settings.episodes)}
        self._stage_sizes: list[int] = np.diff([0, *sorted(stage_totals)]).tolist()
        self._test_returns: dict[tuple[Policy, int], NDArray[np.float64]] = {}
        self.best: Candidate | None = None
        self._best_objective = -math.inf

    def evaluate_candidate(self, candidate: Candidate) -> Score:
        """Score `candidate`, on the same episodes at each call, and keep it if it is the best."""
        seed = SeedStream.PERIODIC_EVALUATION.create_seed(self._seed)
        score = evaluate_policy(
            candidate.policy, self._task, self._quick_episodes, seed, gamma=self._gamma
        )
        objective = float(score.discounted_returns.mean())
        if self.best is None or objective >= self._best_objective:
            self.best, self._best_objective = candidate, objective
        return score

    def select_policy(self, last: Candidate) -> Selection:
        last, best = self._select_sampling(last), self.best
        if best and best.step != last.step and self._is_better(best.policy, last.policy):
            return Selection(self._select_sampling(best), last)
        return Selection(last, last)

    def _select_sampling(self, greedy: Candidate) -> Candidate:
        if greedy.policy.is_stochastic and self._task.allows_sampling:
            sampled = greedy.policy.with_deterministic(False)
            if self._is_better(sampled, greedy.policy):
                return Candidate(sampled, greedy.step)
        return greedy

    def _is_better(self, alternative: Policy, default: Policy) -> bool:
        """Test in stages, so that only a positive but uncertain difference costs more episodes."""
        level = SIGNIFICANCE_LEVEL / len(self._stage_sizes)  # Bonferroni correction
        differences = np.empty(0)
        for stage in range(len(self._stage_sizes)):
            first, second = (self._get_returns(p, stage) for p in (alternative, default))
            is_tie = np.isclose(first, second, rtol=1e-9, atol=0)  # equal but for summation order
            differences = np.append(differences, np.where(is_tie, 0, first - second))
            if not (mean := differences.mean()) > 0:
                return False
            if mean > stdtrit(len(differences) - 1, 1 - level) * compute_sem(differences):
                return True
        return False

    def _get_returns(self, policy: Policy, stage: int) -> NDArray[np.float64]:
        if (policy, stage) not in self._test_returns:
            self._test_returns[policy, stage] = evaluate_policy(
                policy,
                self._test_task,
                self._stage_sizes[stage],
                SeedStream.SELECTION.create_seed(self._seed, stage),
                gamma=self._gamma,
                seed_each_episode=True,
            ).discounted_returns
        return self._test_returns[policy, stage]
