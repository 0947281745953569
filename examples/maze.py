"""A task with its own score, summary line, comparison metric and `evaluate` setting."""

import numpy as np

from rl_deep.reports.metrics import Metric
from rl_deep.reports.presentation import Presentation
from rl_deep.settings import Settings
from rl_deep.tasks.gridworld import GridWorld


class Maze(GridWorld):
    presentation = f"{__name__}:MazePresentation"

    def compute_task_scores(self, act, episodes, seed):
        return {"upward_fraction": float(np.mean(act(self.tables.observations) == 0))}


class MazePresentation(Presentation):
    metrics = (Metric("upward", "states that move up", "upward_fraction", lower_is_better=True),)

    class EvaluationConfig(Settings):
        save_actions: bool = False

    def describe_scores(self, result):
        return [f"It moves up in {result['upward_fraction']:.0%} of the states."]

    def evaluate(self, request, settings):
        directory = super().evaluate(request, settings)
        if settings.save_actions:
            actions = request.policy.act(self.task.tables.observations)
            np.savetxt(directory / "actions.csv", actions, "%d")
        return directory
