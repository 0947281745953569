"""Scoring a policy on a finite task: its exact regret, without sampling."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rl_deep.algos.policy import Policy
from rl_deep.engine.network import MASKED_OUTPUT
from rl_deep.envs.base import Task
from rl_deep.errors import NoModel, NotFinite, UserError
from rl_deep.planning import MDP, policy_values, solve
from rl_deep.planning.arrays import SUM_TOLERANCE
from rl_deep.planning.evaluation import apply_policy
from rl_deep.runs.config import Config

TOLERANCE = 1e-9
SMALL_REGRET = 0.1  # of |optimal_value|. A smaller regret is checked against the undiscounted one
LARGE_UNDISCOUNTED_REGRET = 1 / 3  # of the summed |reward| of an optimal episode

type Choices = NDArray[np.number]  # by state: an action, or a row of action probabilities
type ExactScores = dict[str, float | str | None]


class ExactScorer:
    """Raises NoModel. `training_task` is `task` with any shaping.

    `max_steps` is the length of an episode if the task has no time limit.
    """

    def __init__(
        self, task: Task, training_task: Task, gamma: float, max_steps: int = 10_000
    ) -> None:
        self.mdp, self.observations = task.create_mdp(gamma), task.get_state_observations()
        self.solution = solve(self.mdp, tolerance=TOLERANCE)
        self.optimal_value = float(self.mdp.start @ policy_values(self.mdp, self.solution.policy))
        self._is_shaped, self._horizon = training_task is not task, task.max_steps or max_steps
        self._is_scored_by_value = task.is_scored_by_value
        self._cached_choices: Choices = np.empty(0)
        self._cached_scores: ExactScores = {}

    def select_greedy_actions(self, policy: Policy) -> NDArray[np.int64]:
        """Return the greedy action in each state."""
        return np.asarray(policy.head.select_actions(policy.compute_outputs(self.observations)))

    def compute_scores(self, policy: Policy) -> ExactScores:
        """Score `policy` as it acts, greedy or sampled, or give `not_exact_because`."""
        outputs = policy.compute_outputs(self.observations)
        get_choices = (
            policy.head.select_actions
            if policy.deterministic
            else policy.head.compute_probabilities
        )
        if not np.array_equal(choices := get_choices(outputs), self._cached_choices):
            try:
                self._cached_scores = self._compute_regret(choices)
            except NoModel as reason:
                self._cached_scores = {"not_exact_because": str(reason)}
            self._cached_choices = choices
        scores = dict(self._cached_scores)
        if "regret" in scores and policy.head.predicts_values and not self._is_shaped:
            is_scored = self._is_reachable[:, None] & (outputs != MASKED_OUTPUT)
            errors = (outputs - self.solution.q)[is_scored]
            scores["q_error"] = float(np.sqrt(np.mean(errors**2)))
        return scores

    @cached_property
    def _is_reachable(self) -> NDArray[np.bool_]:
        return self.mdp.find_reachable_states()

    def _compute_regret(self, choices: Choices) -> ExactScores:
        value = float(self.mdp.start @ policy_values(self.mdp, choices))
        regret = self.optimal_value - value
        if regret <= 2 * self.solution.error_bound + 1e-12 * abs(value):  # a tie, within rounding
            value, regret = self.optimal_value, 0.0
        if regret <= SMALL_REGRET * abs(self.optimal_value) and self._has_goal:
            self._check_undiscounted_regret(choices)
        return {
            "optimal_value": self.optimal_value,
            "policy_value": value,
            "regret": regret,
            "regret_pct": 100 * regret / abs(self.optimal_value) if self.optimal_value else None,
        }

    @cached_property
    def _has_goal(self) -> bool:
        """False if the task never terminates and the discounted value is its whole objective."""
        terminates = self.mdp.transitions.sum(1).min() < 1 - SUM_TOLERANCE
        return bool(terminates) or not self._is_scored_by_value

    @cached_property
    def _undiscounted_optimum(self) -> tuple[float, float]:
        return _compute_optimal_return(self.mdp, self._horizon)

    def _check_undiscounted_regret(self, choices: Choices) -> None:
        """Raise NoModel if what the policy loses lies beyond the discount's effective horizon."""
        optimal_return, reward_scale = self._undiscounted_optimum
        policy_return = _compute_policy_return(self.mdp, choices, self._horizon)
        if optimal_return - policy_return > LARGE_UNDISCOUNTED_REGRET * reward_scale + TOLERANCE:
            raise NoModel(
                f"gamma={self.mdp.gamma:.10g} hides the goal. Discounted, this policy cannot be "
                f"told from a good one, yet its expected return over {self._horizon:,} steps is "
                f"{policy_return:.4g} and {optimal_return:.4g} is attainable. Raise gamma"
            )


def _compute_optimal_return(mdp: MDP, horizon: int) -> tuple[float, float]:
    """Return the highest expected `horizon`-step return, and the summed |reward| that earns it."""
    returns, magnitudes = np.zeros((2, mdp.state_count))
    reward, first_rows = mdp.reward.ravel(), np.arange(mdp.state_count) * mdp.action_count
    for _ in range(horizon):
        q = reward + mdp.transitions @ returns
        rows = first_rows + q.reshape(mdp.reward.shape).argmax(1)
        if np.allclose(q[rows], returns, rtol=TOLERANCE, atol=0):
            break
        returns, magnitudes = q[rows], abs(reward[rows]) + (mdp.transitions @ magnitudes)[rows]
    return float(mdp.start @ returns), float(mdp.start @ magnitudes)


def _compute_policy_return(mdp: MDP, choices: Choices, horizon: int) -> float:
    """Return the expected `horizon`-step return, by propagating the state distribution."""
    transitions, reward = apply_policy(mdp, choices)
    occupancy, total, successors = mdp.start, 0.0, transitions.T
    for _ in range(horizon):
        total += float(occupancy @ reward)
        if (occupancy := successors @ occupancy).sum() < TOLERANCE:
            break
    return total


def try_create_exact_scorer(config: Config) -> tuple[ExactScorer | None, str | None]:
    """Return the scorer or, if the task is finite yet has none, the reason."""
    run = config.run
    if not run.eval.exact:
        return None, None
    try:
        return ExactScorer(config.task, config.training_task, run.gamma, run.eval.max_steps), None
    except NotFinite:
        return None, None
    except UserError as reason:
        return None, str(reason)
