"""Values and policies over the states of a finite task, side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.algos.policy import Policy
from rl_deep.reports.figures import COLORS, create_figure, escape_mathtext
from rl_deep.runs.exact import ExactScorer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ARROWS_PER_SIDE = 24  # a larger map shows its actions as colors


class Panel(NamedTuple):
    """One value and one action for each state."""

    title: str
    values: NDArray[np.floating]  # NaN for a learner that estimates none
    actions: NDArray[np.integer]


def create_learned_panel(title: str, policy: Policy, exact: ExactScorer) -> Panel:
    actions, values = exact.select_greedy_actions(policy), policy.values(exact.observations)
    return Panel(title, np.full(len(actions), np.nan) if values is None else values, actions)


def draw_grid_maps(cells: NDArray[np.str_], arrows: str, panels: Sequence[Panel]) -> "Figure":
    """Draw the states of `Task.get_map`. The first panel sets the color scale for all."""
    from matplotlib.colors import ListedColormap

    row_count, column_count = cells.shape
    has_arrows = max(cells.shape) <= MAX_ARROWS_PER_SIDE
    width = (2.9 if len(panels) > 1 else 5.0) * (1.4 if column_count > 2 * row_count else 1)
    height = width * np.clip(row_count / column_count, 0.3, 1.5) * 0.85 + 0.5
    figure, axes = create_figure(1 if has_arrows else 2, len(panels), (width, height))
    is_free = np.isin(cells, ["S", "F"])

    def to_grid(by_state: NDArray[np.number]) -> np.ma.MaskedArray:
        return np.ma.MaskedArray(by_state[: cells.size].reshape(cells.shape), mask=~is_free)

    optimal_values = to_grid(panels[0].values)
    for column, panel in zip(axes.T, panels, strict=True):
        value_image = column[0].imshow(
            to_grid(panel.values),
            "summer" if has_arrows else "YlGnBu_r",
            vmin=optimal_values.min(),
            vmax=optimal_values.max(),
            interpolation="nearest",
        )
        column[0].set_title(escape_mathtext(panel.title))
        actions = to_grid(panel.actions)
        if has_arrows:
            font_size = min(16, 40 * width / max(cells.shape))
            for (y, x), letter in np.ndenumerate(cells):
                symbol = arrows[actions[y, x]] if is_free[y, x] else letter
                column[0].text(x, y, symbol, ha="center", va="center_baseline", size=font_size)
        else:
            colormap = ListedColormap(COLORS[: len(arrows)])
            action_image = column[1].imshow(
                actions, colormap, vmin=-0.5, vmax=len(arrows) - 0.5, interpolation="nearest"
            )
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(True)
    extend = "both" if len(panels) > 1 else "neither"
    figure.colorbar(value_image, ax=axes[0], label="value", pad=0.02, shrink=0.9, extend=extend)
    if not has_arrows:
        colorbar = figure.colorbar(action_image, ax=axes[1], label="action", pad=0.02, shrink=0.9)
        colorbar.set_ticks(range(len(arrows)), labels=list(arrows))
    return figure


def draw_ranked_values(panels: Sequence[Panel]) -> "Figure":
    """Draw states that have no layout, sorted by their value in the first panel."""
    panel_inches = 3.0 if len(panels) > 1 else 6.0, 3.2
    figure, (axes,) = create_figure(1, len(panels), panel_inches, sharey=True)
    order = np.argsort(panels[0].values)
    for ax, panel in zip(axes, panels, strict=True):
        ax.plot(panels[0].values[order], color="black", linewidth=1)
        if panel is not panels[0]:
            ax.plot(panel.values[order], ".", color=COLORS[0], markersize=3)
        ax.set(title=escape_mathtext(panel.title), xlabel="states, by optimal value")
    axes[0].set_ylabel("value")
    return figure
