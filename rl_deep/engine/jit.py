"""Compiling plain functions with Numba, behind a disk cache that cannot go stale."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from enum import EnumType
from functools import partial, wraps
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.typing.templates import builtin_registry
from numba.extending import lower_builtin, overload, type_callable

from rl_deep.engine.cache import NumbaCache
from rl_deep.engine.types import Function

# Division gives inf or NaN, as it does in torch.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# What vectorization needs. Full fastmath would also assume that no value is NaN.
_REORDER = {"contract", "reassoc", "nsz", "arcp"}
_LIBRARIES = {"math", "numba", "numpy", "torch"}

_OWN_SOURCE = Path(__file__).read_text(encoding="utf-8")  # an edit here changes all machine code

_scalar_bodies: dict[Function, Function] = {}
_templates: dict[Function, Any] = {}  # each holds the machine code of one callee
_compiled_digests: dict[Function, str] = {}  # of each callee, when it was last compiled
_dispatchers: dict[str, Function] = {}


def register_scalar_body(function: Function, body: Function) -> None:
    """Make `body` stand in for `function` inside compiled code.

    LLVM inlines it. Numba's own `inline="always"` would delete writes to an array that a call
    returned, such as a named tuple's field, as dead code.
    """
    _scalar_bodies[function] = body
    options: Any = {**_OPTIONS, "forceinline": True}
    overload(function, jit_options=options, strict=False)(wraps(body)(lambda *_, **__: body))
    _templates[function] = builtin_registry.functions[-1]


def register_axis_range(function: Function, body: Function, axis: int) -> None:
    """Make `function(array)` be `range(array.shape[axis])` in the caller's own machine code.

    A loop over a range that a call returned is not known to count up from 0, and is not vectorized.
    """
    _scalar_bodies[function] = body
    range_type = numba.types.range_state64_type
    type_callable(function)(lambda context: lambda array: range_type)

    @lower_builtin(function, numba.types.Array)  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        create_range = context.get_function(range, range_type(numba.types.int64))
        return create_range(builder, [builder.extract_value(array.shape, axis)])


def compile_kernel[F: Function](
    function: F, *, reorder: bool = False, allocates: bool = False
) -> F:
    """Compile `function`, and every function that it calls, at its first call or from the cache.

    With `reorder`, floating-point arithmetic may be regrouped so that loops vectorize. Only with
    `allocates` may the function create arrays or call BLAS. That takes reference counts, which
    make a loop of small steps ten times slower.
    """
    # The digest covers everything that the function reaches, so an edit anywhere compiles anew.
    options = {**_OPTIONS, "nogil": True, "fastmath": reorder and _REORDER, "_nrt": allocates}
    settings, functions = (_OWN_SOURCE, reorder, allocates), set[FunctionType]()
    digest = _compute_digest((settings, function), functions)

    def prepare_compilation() -> bool:
        """Return whether the code and constants are still those that `digest` describes."""
        _discard_stale_callees(functions)
        return _compute_digest((settings, function), set()) == digest

    if digest not in _dispatchers:
        for callee in functions - _scalar_bodies.keys():
            register_scalar_body(callee, callee)
        source = cast(FunctionType, function)
        renamed = FunctionType(
            source.__code__, source.__globals__, None, source.__defaults__, source.__closure__
        )
        renamed.__qualname__ = f"{source.__name__}_{digest}"
        dispatcher: Any = numba.njit(**options)(renamed)
        dispatcher._cache = NumbaCache(digest, prepare_compilation)
        _dispatchers[digest] = dispatcher
    return cast(F, _dispatchers[digest])


def _compute_digest(value: Any, functions: set[FunctionType]) -> str:
    return hashlib.sha256("\n".join(_describe(value, functions)).encode()).hexdigest()[:16]


def _discard_stale_callees(functions: set[FunctionType]) -> None:
    """Numba keeps a callee's first compilation, though a notebook can change what it reads."""
    for callee in functions & _templates.keys():
        digest = _compute_digest(callee, set())
        if _compiled_digests.setdefault(callee, digest) != digest:
            _compiled_digests[callee] = digest
            _templates[callee]._impl_cache.clear()
            _templates[callee]._compiled_overloads.clear()


def bind_kernel(function: Function, *bound: Any, reorder: bool = False) -> partial[Any]:
    """Return `compile_kernel(function)` with its leading arguments fixed.

    Numba takes microseconds to accept a named tuple. Those in `bound` are therefore passed as
    plain tuples, and get their names back inside the compiled code, at no cost.
    """
    namespace: dict[str, Any] = {}

    def format_argument(value: Any, path: str) -> str:
        if not isinstance(value, tuple):
            return path
        items = "".join(f"{format_argument(x, f'{path}[{k}]')}, " for k, x in enumerate(value))
        if not hasattr(value, "_fields"):
            return f"({items})"
        namespace[name := f"type_{len(namespace)}"] = type(value)
        return f"{name}({items})"

    code = function.__code__
    parameters = [f"argument_{k}" for k in range(code.co_argcount)]
    arguments = [*map(format_argument, bound, parameters), *parameters[len(bound) :]]
    if namespace:
        body = [f"return function({', '.join(arguments)})"]
        namespace["function"] = function
        function = define_function(function.__name__, parameters, body, namespace)
    return partial(compile_kernel(function, reorder=reorder), *_to_plain_tuples(bound))


def _to_plain_tuples(value: Any) -> Any:
    return tuple(map(_to_plain_tuples, value)) if isinstance(value, tuple) else value


def define_function(
    name: str, parameters: Sequence[str], body: Sequence[str], namespace: Mapping[str, Any]
) -> Function:
    """Return a function with the source lines `body`, whose global names are `namespace`."""
    source = "\n    ".join([f"def generated({', '.join(parameters)}):", *body])
    scope = {**namespace, "__name__": __name__}
    exec(compile(source, f"<{name}>", "exec"), scope)
    function: FunctionType = scope["generated"]
    function.__name__ = name if name.isidentifier() else function.__name__
    return function


def _describe(value: Any, functions: set[FunctionType]) -> Iterator[str]:
    """Yield text that changes whenever the machine code for `value` would.

    The Python functions that `value` reaches are added to `functions`.
    """
    value = getattr(value, "py_func", value) if callable(value) else value
    if isinstance(value, FunctionType) and not _is_library(value.__module__):
        body = cast(FunctionType, _scalar_bodies.get(value, value))
        yield f"{body.__module__}.{body.__qualname__}"
        if value not in functions:
            functions.add(value)
            cells = [cell.cell_contents for cell in body.__closure__ or ()]
            used = _resolve_names(_list_names(body.__code__), body.__globals__, set())
            yield from _describe((body.__code__, body.__defaults__, *cells, *used), functions)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_names, value.co_consts), functions)
    elif isinstance(value, tuple):
        yield repr((len(value), getattr(value, "_fields", None)))
        for item in value:
            yield from _describe(item, functions)
    elif isinstance(value, frozenset):  # its order varies between processes
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape, value.tobytes()))
    elif isinstance(value, EnumType):
        yield repr(value.__members__)
    elif isinstance(value, type):
        yield repr(
            (value, getattr(value, "_fields", None), getattr(value, "_field_defaults", None))
        )
    elif callable(value) or isinstance(value, ModuleType):
        yield getattr(value, "__name__", type(value).__name__)
    else:  # numbers, strings, slices, dtypes, Enum members
        yield repr(value)


def _list_names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _list_names(c)]
    return [*code.co_names, *inner]


def _resolve_names(
    names: list[str], scope: dict[str, Any], visited: set[ModuleType]
) -> Iterator[Any]:
    """Yield what `names` may refer to in `scope`, or as attributes of the modules found there."""
    for value in (scope[name] for name in names if name in scope):
        yield value
        if isinstance(value, ModuleType) and not (_is_library(value.__name__) or value in visited):
            yield from _resolve_names(names, vars(value), visited | {value})


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def get_scalar_body(function: Function) -> Function:
    return _scalar_bodies[function]
