"""One episode's observations, actions and return as a plot."""

from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from rl_deep.algos.policy import Policy
from rl_deep.engine.random import Seed
from rl_deep.envs.base import Task
from rl_deep.envs.rollout import generate_rollout
from rl_deep.reports.figures import COLORS, create_figure, escape_mathtext

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LINES = 6  # per panel


def draw_episode(task: Task, policy: Policy, seed: int) -> "Figure":
    observations, actions, rewards = [], [], []
    with closing(generate_rollout(task, policy.create_actor(Seed(seed)), 1, Seed(seed))) as rollout:
        for step, _ in rollout:
            observations.append(np.array(step.obs[0, :MAX_LINES]))
            actions.append(np.array(step.action[0]).ravel()[:MAX_LINES])
            rewards.append(float(step.reward[0]))
            if step.terminated[0] or step.truncated[0]:
                break

    panels = [("action", actions, task.actions.names)]
    if not task.observations.images:
        panels.insert(0, ("observation", observations, task.observations.names))
    figure, axes = create_figure(len(panels) + 1, 1, (9, 2.2), sharex=True)
    *panel_axes, return_ax = axes[:, 0]
    for ax, (title, rows, names) in zip(panel_axes, panels, strict=True):
        ax.set_ylabel(title)
        for index, values in enumerate(np.transpose(rows)):
            label = escape_mathtext(names[index]) if names else f"entry {index}"
            ax.plot(values, drawstyle="steps-post", color=COLORS[index], linewidth=1, label=label)
        if len(ax.lines) > 1 or names:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return_ax.plot(np.cumsum(rewards), color="black", linewidth=1)
    return_ax.set(ylabel="cumulative reward", xlabel="step")
    return figure
