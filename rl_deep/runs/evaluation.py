"""Scoring a policy by running episodes."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_deep.algos.policy import Policy
from rl_deep.engine.random import Seed
from rl_deep.envs.base import FINISHED, LENGTH, SUMMED_LENGTH, SUMMED_RETURN, Envs, Task
from rl_deep.envs.episode_info import InfoMeans
from rl_deep.envs.rollout import generate_rollout
from rl_deep.runs.config import Config
from rl_deep.runs.seeds import SeedStream


@dataclass(frozen=True)
class Score:
    """One entry per episode. With equal seeds, equal indices are the same episode."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    discounted_returns: NDArray[np.float64]
    info: InfoMeans = field(default_factory=InfoMeans)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())


def compute_sem(samples: NDArray[np.float64]) -> float:
    """Return the standard error of the mean of at least two samples."""
    return float(samples.std(ddof=1)) / math.sqrt(len(samples))


def evaluate_policy(
    policy: Policy,
    task: Task,
    episodes: int,
    seed: Seed,
    *,
    gamma: float = 1.0,
    seed_each_episode: bool = False,
) -> Score:
    """Run `episodes` episodes of a task that has a time limit."""
    # Environment i runs episodes i, i + env_count, …. The first to finish would be the short ones.
    env_count = min(episodes, task.evaluation_env_count)
    episode_index, discounted_sum = np.arange(env_count), np.zeros(env_count)
    discount = np.ones(env_count)
    score, remaining_count = Score(*np.empty((3, episodes))), episodes

    def prepare(envs: Envs) -> None:
        if seed_each_episode:
            envs.seed_each_episode()

    rollout = generate_rollout(task, policy.create_actor(seed), env_count, seed, prepare)
    with closing(rollout):
        while remaining_count:
            transitions, envs = next(rollout)
            totals = envs.episodes.totals
            if gamma < 1:
                discounted_sum += discount * np.asarray(transitions.reward)
                discount = gamma ** totals[:, LENGTH]
            if np.count_nonzero(totals[:, FINISHED]):
                rows = np.flatnonzero((totals[:, FINISHED] > 0) & (episode_index < episodes))
                indices, returns = episode_index[rows], totals[rows, SUMMED_RETURN]
                score.returns[indices] = returns
                score.lengths[indices] = totals[rows, SUMMED_LENGTH]
                score.discounted_returns[indices] = discounted_sum[rows] if gamma < 1 else returns
                for row in rows.tolist() if envs.episodes.last_infos else ():
                    score.info.add(envs.episodes.last_infos[row])
                discounted_sum[rows] = 0
                episode_index[rows] += env_count
                remaining_count -= len(rows)
                envs.episodes.pop_metrics()
    return score


def create_evaluation_task(config: Config) -> Task:
    """Return the task on which final scores are measured."""
    return config.task.with_time_limit(config.run.eval.max_steps).get_evaluation_task()


def compute_final_scores(policy: Policy, task: Task, config: Config) -> dict[str, Any]:
    """Score `policy` on episodes of `task` that take no part in training or in selection."""
    settings, entropy = config.run.eval, SeedStream.FINAL_EVALUATION.get_entropy(config.run.seed)
    score = evaluate_policy(policy, task, settings.episodes, Seed(entropy))
    scores: dict[str, Any] = {
        "action_selection": policy.action_selection,
        "return_mean": score.mean,
        "return_sem": compute_sem(score.returns) if settings.episodes > 1 else None,
        "return_std": float(score.returns.std()),
        **score.info.compute_means(),
    }
    if config.task.max_steps is None:
        scores["episodes_cut"] = int((score.lengths >= settings.max_steps).sum())
    return scores | task.compute_task_scores(
        policy.create_actor(Seed(entropy)), settings.episodes, entropy
    )
