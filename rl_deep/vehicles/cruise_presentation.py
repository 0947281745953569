"""The cruise task's values and actions, over speed and last acceleration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

import numpy as np

from rl_deep.reports.figures import create_figure, escape_mathtext
from rl_deep.reports.maps import Panel
from rl_deep.reports.presentation import Presentation
from rl_deep.vehicles.cruise import Cruise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCELERATION_COLOR_LIMIT = 3.0  # m/s²


class CruisePresentation(Presentation[Cruise]):
    @override
    def draw_maps(self, panels: Sequence[Panel]) -> "Figure":
        panel_inches = 3.0 if len(panels) > 1 else 7.0, 2.7
        figure, axes = create_figure(2, len(panels), panel_inches, sharex=True, sharey=True)
        speeds, accelerations = self.task.speeds, self.task.accelerations
        layout = {
            "origin": "lower",
            "aspect": "auto",
            "interpolation": "nearest",
            "extent": (speeds[0], speeds[-1], accelerations[0], accelerations[-1]),
        }
        shape, optimal_values = (len(speeds), len(accelerations)), panels[0].values
        for (value_ax, action_ax), panel in zip(axes.T, panels, strict=True):
            value_image = value_ax.imshow(
                panel.values.reshape(shape).T,
                vmin=optimal_values.min(),
                vmax=optimal_values.max(),
                **layout,
            )
            # The resulting acceleration, since a request beyond the engine's limit is clipped.
            states = np.arange(len(panel.actions))
            next_states = self.task.tables.next_state[states, panel.actions, 0]
            action_image = action_ax.imshow(
                accelerations[next_states % len(accelerations)].reshape(shape).T,
                "RdBu_r",
                vmin=-ACCELERATION_COLOR_LIMIT,
                vmax=ACCELERATION_COLOR_LIMIT,
                **layout,
            )
            value_ax.set_title(escape_mathtext(panel.title))
            action_ax.set_xlabel("speed, m/s")
        for ax in axes[:, 0]:
            ax.set_ylabel("last acceleration, m/s²")
        figure.colorbar(value_image, ax=axes[0], label=f"value, {self.task.unit}", pad=0.01)
        label = "next acceleration, m/s²"
        figure.colorbar(action_image, ax=axes[1], label=label, pad=0.01, extend="min")
        return figure
