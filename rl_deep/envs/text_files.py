"""Decoding a user's text file."""

import math
import re
from pathlib import Path

from rl_deep.errors import UserError

MAX_BYTES = 200_000_000
# Digits and punctuation give too little evidence to choose among all encodings. latin_1 decodes any
# bytes, so a file in another code page keeps its ASCII characters.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def read_lines(path: Path) -> list[str]:
    import charset_normalizer  # slow to import, and only a user's files need it

    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES / 1e6:.0f} MB.")
        # The default threshold rejects text that is mostly punctuation, as a map of walls is.
        matches = charset_normalizer.from_path(path, threshold=math.inf, cp_isolation=ENCODINGS)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in (text := str(matches.best())):
        raise UserError(f"{path} is not text. From a spreadsheet, save it as CSV.")
    return re.split(r"\r\n?|\n", text.rstrip("\r\n"))  # `splitlines` also splits at latin_1's 0x85
