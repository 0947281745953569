"""A gridworld policy as text: its table, its arrows and the path that it takes."""

from typing import override

import numpy as np

from rl_deep.algos.policy import Policy
from rl_deep.reports.presentation import Presentation
from rl_deep.runs.training import Result
from rl_deep.tasks.gridworld import GridWorld

ACTION_NAMES = ("up", "down", "left", "right")
TERMINAL_NAMES = {"G": "goal", "H": "pit", "#": "wall"}
MAX_TABLE_ROWS, MAX_MAP_WIDTH = 64, 40  # a larger table or map is not printed


class GridWorldPresentation(Presentation[GridWorld]):
    @override
    def describe_policy(self, policy: Policy, result: Result) -> list[str]:
        paragraphs = []
        if "goal_reaches" in result:
            paragraphs.append(
                f"Reached the goal in {result['goal_reaches']:,} of {result['episodes']:,} "
                "training episodes."
            )
        if self.task.observations.stack > 1:  # its action is no function of the state
            return paragraphs
        if len(self.task.tables.observations) <= MAX_TABLE_ROWS:
            paragraphs.append(self._format_outputs(policy))
        if self.task.cells.shape[1] <= MAX_MAP_WIDTH:
            paragraphs.append(self._format_arrows(policy))
        return [*paragraphs, self._format_greedy_path(policy)]

    def _format_outputs(self, policy: Policy) -> str:
        cells, title = self.task.cells, "Q-table" if policy.head.predicts_values else "Logits "
        lines = [title + "".join(f"{name:>9}" for name in ACTION_NAMES)]
        for state, row in enumerate(policy.outputs(self.task.tables.observations)):
            name = TERMINAL_NAMES.get(cells.flat[state % cells.size])
            values = f"{name:>9}" if name else "".join(f"{value:9.3f}" for value in row)
            lines.append(f"{state:7}{values}")
        return "\n".join(lines)

    def _format_arrows(self, policy: Policy) -> str:
        """Show the obstacles' first phase, as the plotted maps do."""
        cells, arrows = self.task.get_map()
        actions = policy.act(self.task.tables.observations[: cells.size]).reshape(cells.shape)
        symbols = np.where(np.isin(cells, ["S", "F"]), np.array(list(arrows))[actions], cells)
        title = f"Policy (G goal, H pit{', O obstacle at the start' if 'O' in cells else ''})"
        return "\n".join([title, *("  " + " ".join(row) for row in symbols)])

    def _format_greedy_path(self, policy: Policy) -> str:
        """Follow the model from the first start, with each move's intended outcome."""
        task, tables = self.task, self.task.tables
        path, total_reward, terminated = [int(tables.initial_states[0])], 0.0, False
        while not terminated and len(path) <= task.max_steps:
            entry = path[-1], policy.act(tables.observations[path[-1]][None])[0], 0
            path.append(int(tables.next_state[entry]))
            total_reward, terminated = total_reward + tables.reward[entry], tables.terminated[entry]
        cells = [str(state % task.cells.size) for state in path]
        abridged = cells if len(cells) <= 30 else [*cells[:20], "…", cells[-1]]
        title = "Greedy path without slips" if len(tables.probabilities) > 1 else "Greedy path"
        suffix = "" if terminated else ", then out of time"
        summary = f"{len(path) - 1} moves, return {total_reward:.6g}{suffix}"
        return f"{title}: {' → '.join(abridged)}\n{summary}"
