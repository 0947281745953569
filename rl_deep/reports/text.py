"""Tables and estimates as plain text."""

import math
from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([label.ljust(first_width), *map(str.rjust, cells, widths)])
        for label, *cells in rows
    )


def format_estimate(mean: float, sem: float | None) -> str:
    """Use two decimals, or more if a small value needs them for two significant digits."""
    scale = max(abs(mean), sem or 0)
    decimals = 1 - math.floor(math.log10(scale)) if 0 < scale < 0.1 else 2
    return f"{mean:,.{decimals}f}" + ("" if sem is None else f" ± {sem:,.{decimals}f}")
