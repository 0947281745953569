"""Q-learning (Watkins 1989) and SARSA (Rummery and Niranjan 1994) on a table.

They differ in one line: which action's value stands for the next state.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, override

import numpy as np

from rl_deep.algos.base import Agent, Problem
from rl_deep.algos.policy import Policy, TablePolicy
from rl_deep.algos.transfer import Pretrained, limit_epsilon
from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.network import MASKED_OUTPUT
from rl_deep.engine.ops import argmax
from rl_deep.engine.random import RandomStream, create_streams, derive_seed
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array
from rl_deep.envs.base import LENGTH, EpisodeStatistics, ScalarEnv, Task, record_step
from rl_deep.envs.grid import (
    Grid,
    OutsideGrid,
    compute_cell_centers,
    create_grid,
    find_cell,
    find_checked_cell,
)
from rl_deep.errors import UserError
from rl_deep.heads import ActionValueHead
from rl_deep.heads.discrete import sample_epsilon_greedy
from rl_deep.settings import Count, Fraction, Rate, Settings

MAX_ENTRIES = 200_000_000
MAX_EPISODE_STEPS = 200_000  # where only the end of episodes can end the run
PRETRAINING_CHUNK_SIZE = 2**16  # cells
NO_ACTION = -1  # between episodes


class TabularConfig(Settings):
    episodes: Count | None
    lr: Rate
    lr_schedule: Literal["constant", "robbins_monro"]
    lr_power: Rate
    initial_value: float
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_decay: Fraction | None
    epsilon_fraction: Rate
    bins: Count | tuple[Count, ...] | None
    low: tuple[float, ...] | None
    high: tuple[float, ...] | None

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = {}
        if self.lr_schedule != "robbins_monro":
            inactive["lr_power"] = "unless algo.lr_schedule=robbins_monro"
        if self.epsilon_decay is not None:
            inactive["epsilon_fraction"] = "unless algo.epsilon_decay=null"
        if self.epsilon_end >= self.epsilon_start:
            reason = "unless algo.epsilon_end is below algo.epsilon_start"
            inactive["epsilon_fraction"] = reason
            if self.epsilon_decay != 1:  # which asks for a constant ε
                inactive["epsilon_decay"] = reason
        if self.epsilon_end > self.epsilon_start:
            inactive["epsilon_end"] = f"above algo.epsilon_start={self.epsilon_start}"
        elif self.epsilon_decay == 1 and self.epsilon_end < self.epsilon_start:
            inactive["epsilon_end"] = "with algo.epsilon_decay=1"
        return inactive


class EpsilonDecay(NamedTuple):
    floor: float
    per_step: float  # subtracted
    per_episode: float  # multiplied


class Table(NamedTuple):
    """Everything that a step of learning reads or writes. The scalars are arrays of one entry."""

    q: Array
    visit_counts: Array
    termination_counts: Array  # episodes that terminated in each state
    state: Array
    epsilon: Array
    streams: Array
    episode_totals: Array
    obs: Array
    masked_q: Array  # scratch: one row of `q`, with the action mask applied
    mask_columns: Array  # for each action, the columns of `obs` that must be 1 if it is legal
    grid: Grid
    decay: EpsilonDecay
    gamma: float
    lr: float
    lr_power: float


def _create_step_functions(
    is_on_policy: bool, is_masked: bool, checks_bounds: bool
) -> tuple[Callable[..., int], Callable[..., int]]:
    """Both functions read the new observation from `table.obs`, and return the next action."""
    locate = find_checked_cell if checks_bounds else find_cell

    def get_legal_values(table: Table, state: int) -> tuple[Array, int]:
        """Return a matrix, and the row of it that holds the state's action values."""
        if not is_masked:
            return table.q, state
        for action in range(table.q.shape[1]):
            table.masked_q[0, action] = table.q[state, action]
            for column in table.mask_columns[action]:
                if table.obs[0, column] == 0:
                    table.masked_q[0, action] = MASKED_OUTPUT
        return table.masked_q, 0

    def choose_action(table: Table, state: int) -> int:
        values, row = get_legal_values(table, state)
        return sample_epsilon_greedy(values, row, table.epsilon[0], RandomStream(table.streams, 0))

    def begin_episode(table: Table) -> int:
        table.state[0] = locate(table.obs, 0, table.grid)
        return choose_action(table, table.state[0])

    def update(table: Table, a: int, reward: float, terminated: bool, truncated: bool) -> int:
        """Q(s, a) ← Q(s, a) + α·(r + γ·Q(s′, a′) − Q(s, a)). Q-learning's a′ is the best."""
        q, s, next_s = table.q, table.state[0], locate(table.obs, 0, table.grid)
        if is_on_policy:
            next_a = choose_action(table, next_s)
        else:
            values, row = get_legal_values(table, next_s)
            next_a = argmax(values, row)
        lr = table.lr
        if table.lr_power > 0:  # Robbins-Monro: for ½ < p ≤ 1, Σα diverges and Σα² does not
            table.visit_counts[s, a] += 1
            lr /= table.visit_counts[s, a] ** table.lr_power
        # A time limit is not a termination: the value of its last state still counts.
        target = reward if terminated else reward + table.gamma * q[next_s, next_a]
        q[s, a] += lr * (target - q[s, a])

        decay, is_done = table.decay, terminated or truncated
        record_step(table.episode_totals, 0, reward, is_done)
        table.state[0] = next_s
        table.epsilon[0] = max(table.epsilon[0] - decay.per_step, decay.floor)
        if is_done:
            table.termination_counts[next_s] += terminated
            table.epsilon[0] = max(table.epsilon[0] * decay.per_episode, decay.floor)
            return NO_ACTION
        return next_a if is_on_policy else choose_action(table, next_s)

    return begin_episode, update


def _create_loop(
    env: ScalarEnv, table: Table, begin_episode: Callable[..., int], update: Callable[..., int]
) -> Callable[[int, int, int], tuple[int, int, int]]:
    """The whole loop is compiled with a built-in task. Around Gymnasium, only its steps are."""
    reset, step = env.reset, env.step

    def learn(
        table: Table, env_state: Any, obs: Array, action: int, max_steps: int, max_episodes: int
    ) -> tuple[int, int, int]:
        """Return the next action, and the numbers of steps and episodes completed."""
        step_count = episode_count = 0
        while step_count < max_steps and episode_count < max_episodes:
            if action == NO_ACTION:
                reset(env_state, obs)
                action = begin_episode(table)
            reward, terminated, truncated = step(env_state, obs, action)
            action = update(table, action, reward, terminated, truncated)
            step_count += 1
            episode_count += action == NO_ACTION
        return action, step_count, episode_count

    if env.is_compilable:
        return bind_kernel(learn, table, env.env_state, table.obs)
    bound_begin, bound_update = bind_kernel(begin_episode, table), bind_kernel(update, table)
    begin_episode, update = bound_begin.func, bound_update.func  # these take the plain tuple
    return partial(learn, bound_update.args[0], env.env_state, table.obs)


class QLearning(Agent):
    Config = TabularConfig
    config: TabularConfig
    saved: ClassVar = {
        "steps": "steps",
        "episode_count": "episode_count",
        "q": "q",
        "visit_counts": "visit_counts",
        "termination_counts": "termination_counts",
        "greedy_actions": "greedy_actions",
        "rng": "streams",
        "epsilon": "epsilon",
        "episode": "episode",
    }
    needs_compiled_engine = True
    architecture_settings = ("bins", "low", "high")
    pretrained_settings = ("initial_value",)
    budget_setting = "episodes"
    resumable_settings = ("episodes",)
    is_on_policy: ClassVar[bool] = False

    def __init__(self, config: TabularConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        task, observations = self.task, self.task.observations
        action_count = ActionValueHead(task.actions).output_count
        if task.normalizes_observations:
            raise UserError(
                "A table needs fixed bins, which NormalizeObservation would move. Remove that "
                "wrapper, and set algo.low and algo.high in the observation's own units."
            )
        # Before the grid, since it fixes the encoding.
        self._env = task.create_scalar_env(derive_seed(problem.seed, "envs"))
        self.grid = create_grid(
            observations, config.bins or task.grid_shape, config.low, config.high
        )
        if (entry_count := self.grid.cell_count * action_count) > MAX_ENTRIES:
            raise UserError(
                f"A table of about 10^{math.log10(entry_count):.0f} entries is over the limit of "
                f"{MAX_ENTRIES:,}. Set a lower algo.bins, or use algo=dqn."
            )

        self.q = np.full((self.grid.cell_count, action_count), config.initial_value)
        has_lr_decay = config.lr_schedule == "robbins_monro"
        self.visit_counts = np.zeros(self.q.shape if has_lr_decay else (0, 0), np.int64)
        self.termination_counts, self.greedy_actions = np.zeros((2, len(self.q)), np.int64)
        self.streams = create_streams(derive_seed(problem.seed, "acting"), 1)
        self.epsilon = np.array([config.epsilon_start])
        self.episode_count, self.episodes = 0, EpisodeStatistics(self.engine, 1)
        self._state, self._action = np.zeros(1, np.int64), np.full(1, NO_ACTION)
        self._obs = np.zeros((1, observations.size), np.float32)
        # Where the environment's state cannot be saved, a resumed run begins a new episode.
        episode = {"state": self._state, "action": self._action, "statistics": self.episodes}
        self.episode = {**episode, "env": self._env.arrays} if task.can_save_state else {}

        table = Table(
            q=self.q,
            visit_counts=self.visit_counts,
            termination_counts=self.termination_counts,
            state=self._state,
            epsilon=self.epsilon,
            streams=self.streams,
            episode_totals=self.episodes.totals,
            obs=self._obs,
            masked_q=np.zeros((1, action_count)),
            mask_columns=observations.locate_joint_mask(task.actions),
            grid=self.grid,
            decay=self._compute_epsilon_decay(),
            gamma=problem.gamma,
            lr=config.lr,
            lr_power=config.lr_power if has_lr_decay else 0.0,
        )
        checks_bounds = not task.can_save_state and config.low is None and config.high is None
        is_masked = observations.mask_size > 0
        step_functions = _create_step_functions(self.is_on_policy, is_masked, checks_bounds)
        self._learn = _create_loop(self._env, table, *step_functions)

    @classmethod
    @override
    def get_inactive_settings(cls, task: Task) -> dict[str, str]:
        keys = ("bins", "low", "high") if all(task.observations.category_counts) else ()
        return dict.fromkeys(keys, "on discrete observations, which have one row for each value")

    def _compute_epsilon_decay(self) -> EpsilonDecay:
        config = self.config
        start, end = config.epsilon_start, min(config.epsilon_end, config.epsilon_start)
        if config.epsilon_decay is not None:
            return EpsilonDecay(end, 0.0, config.epsilon_decay)
        if self.budget is not None:
            return EpsilonDecay(end, (start - end) / (config.epsilon_fraction * self.budget), 1.0)
        assert config.episodes is not None
        ratio = max(end, 1e-3) / max(start, 1e-3)
        return EpsilonDecay(end, 0.0, ratio ** (1 / (config.epsilon_fraction * config.episodes)))

    @property
    @override
    def progress(self) -> float:
        by_episodes = self.episode_count / (self.config.episodes or math.inf)
        return max(by_episodes, self.steps / (self.budget or math.inf))

    @override
    def learn(self, until: int) -> None:
        """With a budget of episodes, this also pauses at each hundredth of it, to be logged."""
        last_episode = 2**62
        if total := self.config.episodes:
            stride = max(total // 100, 1)
            last_episode = min((self.episode_count // stride + 1) * stride, total)
        if self._env.needs_reset():
            self._action[0] = NO_ACTION
            self.episodes.discard_running()
        if self.budget is None and self.task.max_steps is None:
            until = min(until, self.steps + self._count_remaining_episode_steps())
        try:
            self._action[0], step_count, episode_count = self._learn(
                int(self._action[0]), until - self.steps, last_episode - self.episode_count
            )
        except OutsideGrid:
            observations = self.task.observations
            offset = observations.encoding.offset
            values = ", ".join(f"{x:g}" for x in self._obs[0, : len(offset)] + offset)
            raise UserError(
                f"The observation [{values}] lies far outside {observations.space}, whose bounds "
                "the table's bins cover. Correct the space, or set algo.low and algo.high."
            ) from None
        self.steps += step_count
        self.episode_count += episode_count

    def _count_remaining_episode_steps(self) -> int:
        remaining = MAX_EPISODE_STEPS - int(self.episodes.totals[0, LENGTH])
        if remaining <= 0:
            raise UserError(
                f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps, so the budget "
                f"algo.episodes={self.config.episodes} may never be spent. Set a time limit with "
                "env.max_steps=N, or a budget with steps=N."
            )
        return remaining

    def get_index_ranges(self) -> IndexRanges:
        state_count, action_count = self.q.shape
        ranges: IndexRanges = [(self._state, 0, state_count - 1)]
        ranges += [(self._action, NO_ACTION, action_count - 1)]
        env_state = self._env.arrays.get("state")
        return ranges + ([] if env_state is None else self.task.get_index_ranges(env_state))

    @override
    def has_diverged(self) -> bool:
        return False  # each update is a weighted mean of finite numbers

    @override
    def get_metrics(self) -> dict[str, float]:
        previous_actions, self.greedy_actions = self.greedy_actions, self.q.argmax(1)
        return {
            **self.episodes.pop_metrics(),
            **self._env.pop_metrics(),
            "train/epsilon": float(self.epsilon[0]),
            "train/policy_changes": int((previous_actions != self.greedy_actions).sum()),
        }

    @classmethod
    @override
    def get_fine_tuning_defaults(cls, settings: Mapping[str, object]) -> dict[str, object]:
        return limit_epsilon(settings)

    @override
    def load_pretrained(self, pretrained: Pretrained) -> str:
        """Each row takes what the policy gives at the center of its cell, whatever its own grid."""
        policy, head = pretrained.policy, ActionValueHead(self.task.actions)
        has_action_values = policy.head.to_data() == head.to_data()
        for start in range(0, len(self.q), PRETRAINING_CHUNK_SIZE):
            cells = np.arange(start, min(start + PRETRAINING_CHUNK_SIZE, len(self.q)))
            obs = compute_cell_centers(cells, self.grid, self.task.observations)
            outputs = policy.compute_outputs(obs)
            if not has_action_values:
                actions = policy.head.select_actions(outputs)
                outputs = head.encode_greedy_actions(actions, policy.compute_values(obs))
            self.q[cells] = outputs
        self.greedy_actions = self.q.argmax(1)
        return f"filled the table from its {'action values' if has_action_values else 'actions'}"

    @override
    def create_policy(self) -> Policy:
        return TablePolicy(self.task.observations, self.task.actions, self.grid, self.q.copy())

    @override
    def get_results(self) -> dict[str, Any]:
        return {"episodes": self.episode_count, **self.task.get_results(self.termination_counts)}

    @override
    def close(self) -> None:
        self._env.close()


class Sarsa(QLearning):
    is_on_policy = True
