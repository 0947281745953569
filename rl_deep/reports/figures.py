"""Plotting helpers. Matplotlib is slow to import, so it is imported with the first figure."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which color-blind readers can distinguish.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]


def create_figure(
    row_count: int,
    column_count: int,
    panel_inches: tuple[float, float],
    *,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple["Figure", NDArray[Any]]:
    """Return a figure outside pyplot's global state, and its matrix of axes."""
    from matplotlib.figure import Figure

    width, height = panel_inches
    figure = Figure((width * column_count, height * row_count), dpi=110, layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, sharex=sharex, sharey=sharey)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def escape_mathtext(text: str) -> str:
    """Keep Matplotlib from parsing a user's label as mathematics."""
    return text.replace("$", r"\$")
