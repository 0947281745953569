"""Names for Python objects in a config: equal across processes, distinct for distinct objects."""

import dis
import hashlib
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch


def get_reference(value: Any) -> str:
    """Return `module:name` for an importable class or function, and otherwise its fingerprint."""
    return _get_name(value) if _is_importable(value) else compute_fingerprint(value)


def compute_fingerprint(value: Any) -> str:
    """Return `module:name#digest`. The digest covers a function's code and the values it reads."""
    target = value.func if isinstance(value, partial) else value
    parts = _describe(value, getattr(target, "__module__", None), {})
    return f"{_get_name(target)}#{hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]}"


def _get_name(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    # A spawned worker imports the main script under another name.
    module = str(getattr(named, "__module__", None)).replace("__mp_main__", "__main__")
    return f"{module}:{named.__qualname__}"


def _is_importable(value: Any) -> bool:
    is_bound = isinstance(value, MethodType) and not isinstance(value.__self__, type)
    return not is_bound and "<" not in getattr(value, "__qualname__", "<")


def _describe(value: Any, module: str | None, seen: dict[int, Any]) -> Iterator[str]:
    """Yield text free of addresses and paths. Importable code outside `module` goes by name."""
    if isinstance(value, str | bytes | int | float | complex | Enum | np.generic | None):
        yield repr(value)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, torch.Tensor):
        yield from _describe(value.detach().cpu().tolist(), module, seen)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, Set):  # its order depends on the process's hash seed
        yield repr(sorted(list(_describe(item, module, dict(seen))) for item in value))
    elif isinstance(value, tuple):  # immutable, so equal tuples may or may not be one object
        yield f"tuple {len(value)}"
        for item in value:
            yield from _describe(item, module, seen)
    elif id(value) in seen:
        yield f"reference {list(seen).index(id(value))}"
    else:
        seen[id(value)] = value  # kept alive, so that its id is not reused
        yield _get_name(value)
        yield from _describe(_get_components(value, module), module, seen)


def _get_components(value: Any, module: str | None) -> tuple[Any, ...]:
    """Return what determines the behavior of `value`, besides its name."""
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, Mapping):
        return tuple(value.items())
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, tuple(sorted(value.keywords.items()))
    is_own_function = isinstance(value, FunctionType) and value.__module__ == module
    if _is_importable(value) and not is_own_function:
        return ()
    if isinstance(value, FunctionType):
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable is not assigned yet
                cells.append(cell.cell_contents)
        names = _get_global_names(value.__code__)
        used = tuple(value.__globals__.get(name) for name in names)
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("_")}
        return value.__bases__, members
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # not picklable, such as a lock or a connection: its type stands for it
        return ()
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)


def _get_global_names(code: CodeType) -> list[str]:
    names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*names, *(name for inner in nested for name in _get_global_names(inner))]
