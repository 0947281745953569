"""Errors for code that a tracer or the compiler cannot follow."""

import re
import traceback
from pathlib import Path
from typing import NoReturn

from rl_deep.errors import UserError

BRANCH_MESSAGE = "a kernel cannot branch on data. Use where(condition, a, b)."
CONVERSION_MESSAGE = (
    "a kernel cannot convert data to a Python number. Use the operations of rl_deep.engine.ops, "
    "and loop over a constant range."
)


def raise_trace_error(problem: str) -> NoReturn:
    """Name the innermost line that is outside the engine."""
    frames = reversed(traceback.extract_stack())
    frame = next(f for f in frames if not Path(f.filename).is_relative_to(Path(__file__).parent))
    raise UserError(f"{frame.filename}, line {frame.lineno}: {problem}\n    {frame.line}")


def summarize_compile_error(error: Exception) -> str:
    """Return the innermost cause in one of Numba's nested messages, after the user's line."""
    cause = re.split(r"Failed in nopython mode pipeline.*\n", str(error))[-1].strip()
    locations = re.findall(r'File "([^"<]+)", line (\d+)', str(error))
    package = Path(__file__).resolve().parents[1]
    own = [
        f"{Path(file).name}, line {line}: "
        for file, line in locations
        if not (Path(file).resolve().is_relative_to(package) or "numba" in Path(file).parts)
    ]
    return f"{own[0] if own else ''}{cause.splitlines()[0].rstrip('.:')}."
