"""The disk cache of compiled kernels, which every checkout and installation of a user shares."""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps


def get_cache_directory(target: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rl_deep", target)


def write_cache_entry(path: Path, contents: bytes) -> None:
    """Write atomically, since other processes read the cache. A read-only cache is skipped."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(contents)
        Path(file.name).replace(path)


class NumbaCache(NullCache):
    """One file for each digest and signature.

    Numba's own cache goes by the time stamp of the function's file: it misses an edit in another
    file, and discards every entry after an unrelated one. Its index also races between processes.
    """

    def __init__(self, digest: str, prepare_compilation: Callable[[], bool]) -> None:
        """`prepare_compilation` is called on a miss, and returns whether to save the result."""
        self._digest, self._prepare_compilation = digest, prepare_compilation
        self._is_current = False

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        key = repr((self._digest, signature, codegen.magic_tuple(), versions))
        return get_cache_directory("numba") / hashlib.sha256(key.encode()).hexdigest()

    @override
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            payload = pickle.loads(self._get_path(sig, target_context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            self._is_current = self._prepare_compilation()
            return None
        return CompileResult._rebuild(target_context, *payload)

    @override
    def save_overload(self, sig: Any, cres: Any) -> None:
        # Code with dynamic globals holds this process's addresses.
        if self._is_current and not cres.library.has_dynamic_globals:
            write_cache_entry(self._get_path(sig, cres.codegen), dumps(cres._reduce()))
