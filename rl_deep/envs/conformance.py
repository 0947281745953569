"""A statistical test that an environment's `reset` and `step` follow its published table `P`.

Every p-value is a finite-sample bound, so that rarely visited states cause no false refusal.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_deep.envs.gym_wrappers import Env, Info
from rl_deep.envs.spaces import MASK_KEY
from rl_deep.errors import NoModel
from rl_deep.planning import MDP, solve

SEED = 0
SCREENING_STEPS, TOTAL_STEPS = 3000, 40_000
SCREENING_LEVEL = 0.01  # a smaller p-value after SCREENING_STEPS extends the test to TOTAL_STEPS
REFUSAL_LEVEL = 1e-7
STEPS_PER_RESET = 5  # sets the number of extra samples of the initial state
MAX_EPISODE_STEPS = 200
EPSILONS = (1.0, 0.3, 0.05)  # of successive episodes, which are ε-greedy on the table's optimum
POLICY_GAMMA = 0.99  # the discount of that optimum
REWARD_TOLERANCE = 1e-6  # relative, for float32 rewards

type Masks = NDArray[np.bool_] | None  # the legal actions of each state
type Finding = tuple[float, str]  # a p-value, and the discrepancy that it tests for


class _Categorical:
    """A published distribution, and the evidence against it in the samples so far."""

    def __init__(self, probabilities: Mapping[Any, float], values: Mapping[Any, float]) -> None:
        total = sum(probabilities.values())
        self.probabilities = {key: p / total for key, p in probabilities.items()}
        self.counts = dict.fromkeys(probabilities, 0)
        self.sample_count, self.log_likelihood_ratio = 0, 0.0
        # The CDF below each outcome, with the outcomes as listed and sorted by value.
        self.cdfs = [
            self._compute_cdf(list(values)),
            self._compute_cdf(sorted(values, key=values.__getitem__)),
        ]

    def _compute_cdf(self, outcomes: list[Any]) -> dict[Any, float]:
        cdf, total = {}, 0.0
        for outcome in outcomes:
            cdf[outcome], total = total, total + self.probabilities[outcome]
        return cdf

    def add_sample(self, outcome: Hashable) -> tuple[float, float, float]:
        """Return the probability of `outcome`, and the two CDFs below it."""
        probability, prior = self.probabilities[outcome], len(self.counts)
        # The alternative hypothesis is a Dirichlet mixture centered on the published distribution.
        predicted = (self.counts[outcome] + prior * probability) / (self.sample_count + prior)
        self.log_likelihood_ratio += math.log(predicted / probability)
        self.counts[outcome] += 1
        self.sample_count += 1
        return probability, self.cdfs[0][outcome], self.cdfs[1][outcome]


class _Sampler:
    def __init__(self, env: Env, table: Any, model: MDP, masks: Masks) -> None:
        self.env, self.table, self.masks = env, table, masks
        # A child stream: `reset(seed=SEED)` gives the environment `default_rng(SEED)` itself.
        (self.rng,) = np.random.default_rng(SEED).spawn(1)
        discounted = MDP(model.transitions, model.reward, model.start, POLICY_GAMMA)
        solution = solve(discounted, tolerance=1e-3)
        is_legal = np.ones(solution.q.shape, np.bool_) if masks is None else masks
        self.legal_actions = [np.flatnonzero(row).tolist() for row in is_legal]
        self.policy = np.where(is_legal, solution.q, -np.inf).argmax(1).tolist()
        self.values = solution.values.tolist()
        self.action_count, self.episode_count = model.action_count, 0
        initial_states = np.flatnonzero(model.start).tolist()
        self.start = _Categorical(
            {s: float(model.start[s]) for s in initial_states},
            {s: self.values[s] for s in initial_states},
        )
        self.rows: dict[tuple[int, int], tuple[_Categorical, dict[Any, float]]] = {}
        self.start_samples: list[tuple[float, ...]] = []
        self.step_samples: list[tuple[float, ...]] = []
        self.reward_errors: list[tuple[int, int, float]] = []  # state, action, observed − listed

    def collect(self, step_count: int) -> None:
        """Sample until there are `step_count` steps. Raises NoModel at an impossible outcome."""
        while len(self.step_samples) < step_count:
            state, epsilon = self._reset(), EPSILONS[self.episode_count % len(EPSILONS)]
            self.episode_count += 1
            for _ in range(MAX_EPISODE_STEPS):
                uniform, legal = self.rng.random() / epsilon, self.legal_actions[state]
                action = legal[int(uniform * len(legal))] if uniform < 1 else self.policy[state]
                state, is_done = self._step(state, action)
                if is_done:
                    break
        while len(self.start_samples) < step_count // STEPS_PER_RESET:
            self._reset()

    def _reset(self) -> int:
        observation, info = self.env.reset(seed=None if self.start_samples else SEED)
        if (state := int(observation)) not in self.start.counts:
            raise NoModel(f"it began in state {state}, which `initial_state_distrib` rules out")
        self.start_samples.append(self.start.add_sample(state))
        self._check_mask(state, info)
        return state

    def _check_mask(self, state: int, info: Info) -> None:
        if self.masks is None:
            return
        mask = info.get(MASK_KEY, np.ones(self.action_count))
        if np.flatnonzero(mask).tolist() != self.legal_actions[state]:
            raise NoModel(f"its mask in state {state} differs from `action_mask({state})`")

    def _step(self, state: int, action: int) -> tuple[int, bool]:
        if (state, action) not in self.rows:
            self.rows[state, action] = self._read_row(state, action)
        distribution, mean_rewards = self.rows[state, action]
        next_state, reward, terminated, truncated, info = self.env.step(action)
        if (outcome := (int(next_state), bool(terminated))) not in mean_rewards:
            raise NoModel(
                f"its step from state {state} by action {action} to state {next_state}, with "
                f"terminated={terminated}, is not in its table `P`"
            )
        self.step_samples.append(distribution.add_sample(outcome))
        if not math.isclose(float(reward), mean_rewards[outcome], rel_tol=REWARD_TOLERANCE):
            self.reward_errors.append((state, action, float(reward) - mean_rewards[outcome]))
        if not (terminated or truncated):
            self._check_mask(outcome[0], info)
        return outcome[0], terminated or truncated

    def _read_row(self, state: int, action: int) -> tuple[_Categorical, dict[Any, float]]:
        """Return the distribution of (next state, terminated), and the mean reward of each."""
        probabilities: dict[Any, float] = defaultdict(float)
        totals: dict[Any, float] = defaultdict(float)
        for probability, next_state, reward, terminated in self.table[state][action]:
            if probability > 0:
                probabilities[int(next_state), bool(terminated)] += float(probability)
                totals[int(next_state), bool(terminated)] += float(probability) * float(reward)
        rewards = {outcome: totals[outcome] / p for outcome, p in probabilities.items()}
        values = {(s, end): r + (0 if end else self.values[s]) for (s, end), r in rewards.items()}
        return _Categorical(probabilities, values), rewards

    def compute_findings(self) -> Iterator[Finding]:
        starts = "its initial states do not have the frequencies in `initial_state_distrib`"
        yield _bound_ratio(self.start.log_likelihood_ratio, 1), starts
        yield _test_uniformity(np.array(self.start_samples), self.rng), starts

        steps = "do not have the frequencies in its table `P`"
        yield _test_uniformity(np.array(self.step_samples), self.rng), f"its steps {steps}"
        ratios = {pair: row.log_likelihood_ratio for pair, (row, _) in self.rows.items()}
        yield _bound_ratio(sum(ratios.values()), 1), f"its steps {steps}"
        state, action = max(ratios, key=ratios.__getitem__)
        yield (
            _bound_ratio(ratios[state, action], len(ratios)),
            f"its steps from state {state} by action {action} {steps}",
        )
        if self.reward_errors:
            yield from _test_rewards(np.array(self.reward_errors), self.action_count)


def check_conformance(env: Env, table: Any, model: MDP, masks: Masks) -> None:
    """Raise NoModel if `env` disagrees with its model in frequency or in mean reward."""
    sampler = _Sampler(env, table, model, masks)
    sampler.collect(SCREENING_STEPS)
    if not sampler.reward_errors and min(sampler.compute_findings())[0] > SCREENING_LEVEL:
        return
    sampler.collect(TOTAL_STEPS)
    for p_value, discrepancy in sampler.compute_findings():
        if p_value < REFUSAL_LEVEL:
            raise NoModel(f"{discrepancy} (tested on {len(sampler.step_samples):,} steps)")


def _bound_ratio(log_likelihood_ratio: float, test_count: int) -> float:
    """Ville's inequality, with a Bonferroni correction for `test_count` tests."""
    return test_count * math.exp(-max(log_likelihood_ratio, 0))


def _test_uniformity(samples: NDArray[np.float64], rng: np.random.Generator) -> float:
    """Test the randomized probability integral transform of samples from many distributions.

    The p-value is the Dvoretzky-Kiefer-Wolfowitz bound on the Kolmogorov-Smirnov statistic.
    """
    count = len(samples)
    uniforms = np.sort(samples[:, 1:] + samples[:, :1] * rng.random((count, 1)), axis=0)
    distance = abs(uniforms - (np.arange(count)[:, None] + 0.5) / count).max()
    return float(2 * uniforms.shape[1] * np.exp(-2 * count * distance**2))


def _test_rewards(samples: NDArray[np.float64], action_count: int) -> Iterator[Finding]:
    """Test that the reward errors have mean zero: overall, and by action, state and pair."""
    states, actions, errors = samples[:, 0].astype(int), samples[:, 1].astype(int), samples[:, 2]
    groupings = {
        "": np.zeros_like(states),
        " for action {action}": actions,
        " in state {state}": states,
        " in state {state} for action {action}": states * action_count + actions,
    }
    for description, keys in groupings.items():
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        sums, squares = np.bincount(groups, errors), np.bincount(groups, errors**2)
        # A Bernstein bound. Its range term covers rare rewards that a group has not yet sampled.
        exponents = sums**2 / (2 * (squares + abs(errors).max() * abs(sums)))
        worst = exponents.argmax()
        where = description.format(state=states[first[worst]], action=actions[first[worst]])
        yield (
            2 * len(sums) * math.exp(-exponents[worst]),
            f"its mean reward{where} is {'above' if sums[worst] > 0 else 'below'} "
            "that in its table `P`",
        )
