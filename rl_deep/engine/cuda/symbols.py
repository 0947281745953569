"""Symbolic scalars and arrays, which record each operation on them as a line of CUDA C."""

import math
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np

from rl_deep.engine import ops
from rl_deep.engine.tracing import BRANCH_MESSAGE, CONVERSION_MESSAGE, raise_trace_error
from rl_deep.engine.types import Function

BOOL, INT, FLOAT, DOUBLE = PROMOTION_ORDER = "bool", "long long", "float", "double"
THREAD = "thread"  # the C variable that `batch_range` yields

# The rows of a kernel's argument that a view covers: all, the thread's own, or any others.
type Rows = Literal["all", "own", "other"]


@dataclass
class Trace:
    statements: list[str] = field(default_factory=list)
    sample_count: int = 0
    is_inside_batch_loop: bool = False
    is_cooperative: bool = False  # a block of threads runs each sample, and shares its row copies
    written: set[int] = field(default_factory=set)  # indices of arguments
    accessed_across_rows: set[int] = field(default_factory=set)


current_trace: ContextVar[Trace] = ContextVar("current_trace")


def emit_value(c_type: str, expression: str) -> "Scalar":
    statements = current_trace.get().statements
    name = f"v{len(statements)}"
    statements.append(f"const {c_type} {name} = {expression};")
    return Scalar(name, c_type)


def format_value(value: Any, c_type: str) -> str:
    if isinstance(value, Scalar):
        return f"({c_type}){value.name}"
    if isinstance(value, SymbolicArray):
        raise_trace_error("a kernel computes on single entries. Loop with column_range(array).")
    if c_type not in (FLOAT, DOUBLE):
        return f"({c_type})({int(value)}LL)"
    if math.isfinite(value):
        return f"({c_type})({float(value)!r})"
    return f"({c_type})({0.0 if math.isnan(value) else math.copysign(1, value)} / 0.0)"


def promote_types(*values: Any, at_least: str = BOOL) -> str:
    """As in NumPy, a Python float does not widen a float32."""
    types = [value.c_type for value in values if isinstance(value, Scalar)]
    constants = [value for value in values if not isinstance(value, Scalar)]
    has_float_constant = any(isinstance(value, float | np.floating) for value in constants)
    if FLOAT not in types and (at_least == FLOAT or has_float_constant):
        return DOUBLE
    types += [BOOL if isinstance(value, bool | np.bool_) else INT for value in constants]
    return max([at_least, *types], key=PROMOTION_ORDER.index)


def emit_operation(template: str, *values: Any, at_least: str = INT, result: str = "") -> "Scalar":
    c_type = promote_types(*values, at_least=at_least)
    operands = [format_value(value, c_type) for value in values]
    return emit_value(result or c_type, template.format(*operands))


def define_operator(template: str, for_integers: str = "", **options: str) -> tuple[Any, Any]:
    """Return the method and its reflected form."""

    def apply(a: Any, b: Any) -> "Scalar":
        is_integer = for_integers and promote_types(a, b, at_least=INT) == INT
        return emit_operation(for_integers if is_integer else template, a, b, **options)

    return apply, lambda a, b: apply(b, a)


class CudaSymbol(ops.Symbol):
    primitives: ClassVar[dict[Function, Function]] = {}  # the tracer fills this in


class Scalar(CudaSymbol):
    """One sample's value, held in a C variable."""

    def __init__(self, name: str, c_type: str) -> None:
        self.name, self.c_type = name, c_type

    __add__, __radd__ = define_operator("{} + {}")
    __sub__, __rsub__ = define_operator("{} - {}")
    # Signed overflow is undefined in C, and the random number generator relies on wrapping.
    __mul__, __rmul__ = define_operator("{} * {}", "(unsigned long long){} * {}")
    __truediv__, __rtruediv__ = define_operator("{} / {}", at_least=FLOAT)
    __mod__, __rmod__ = define_operator(
        "floor_mod(fmod({0}, {1}), {1})", "floor_mod({0} % {1}, {1})"
    )
    __floordiv__, __rfloordiv__ = define_operator(
        "floor({} / {})", "({0} - floor_mod({0} % {1}, {1})) / {1}"
    )
    __pow__, __rpow__ = define_operator("pow({}, {})", at_least=FLOAT)
    __lshift__, __rlshift__ = define_operator("(unsigned long long){} << {}")
    __rshift__, __rrshift__ = define_operator("{} >> {}")
    __and__, __rand__ = define_operator("{} & {}", at_least=BOOL)
    __or__, __ror__ = define_operator("{} | {}", at_least=BOOL)
    __xor__, __rxor__ = define_operator("{} ^ {}", at_least=BOOL)
    __lt__, __gt__ = define_operator("{} < {}", result=BOOL)
    __le__, __ge__ = define_operator("{} <= {}", result=BOOL)
    __eq__ = define_operator("{} == {}", result=BOOL)[0]
    __ne__ = define_operator("{} != {}", result=BOOL)[0]

    def __neg__(self) -> "Scalar":
        return emit_operation("-{}", self)

    def __abs__(self) -> "Scalar":
        return emit_operation("{0} < 0 ? -{0} : {0}", self)

    def __invert__(self) -> "Scalar":
        return emit_value(self.c_type, ("!" if self.c_type == BOOL else "~") + self.name)

    def __bool__(self) -> NoReturn:
        raise_trace_error(BRANCH_MESSAGE)

    def __float__(self) -> NoReturn:
        raise_trace_error(CONVERSION_MESSAGE)

    __int__ = __index__ = __float__


@dataclass(frozen=True, eq=False)
class SymbolicArray(CudaSymbol):
    argument_index: int
    c_type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Any = 0
    rows: Rows = "all"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def get_view(self, key: Any) -> "SymbolicArray":
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        shape, strides, offset, rows = [], [], self.offset, self.rows
        if rows == "all" and key and not (isinstance(key[0], slice) and key[0] == slice(None)):
            rows = "own" if isinstance(key[0], Scalar) and key[0].name == THREAD else "other"
        for index, size, stride in zip(key, self.shape, self.strides, strict=True):
            selected = index if isinstance(index, Scalar) else range(size)[index]  # checks bounds
            if isinstance(selected, range):
                shape.append(len(selected))
                strides.append(stride * selected.step)
                selected = selected.start
            offset = offset + selected * stride
        return SymbolicArray(
            self.argument_index, self.c_type, tuple(shape), tuple(strides), offset, rows
        )

    def format_access(self, *, is_write: bool, extra_offset: str = "") -> str:
        """Return the C expression of the view's first entry, and record the access."""
        trace = current_trace.get()
        if self.rows != "own":
            trace.accessed_across_rows.add(self.argument_index)
        if is_write:
            if not trace.is_inside_batch_loop:
                raise_trace_error("a kernel may write only inside a loop over batch_range(array).")
            trace.written.add(self.argument_index)
        return f"a{self.argument_index}[{format_value(self.offset, INT)}{extra_offset}]"

    def __getitem__(self, key: Any) -> Any:
        if (view := self.get_view(key)).ndim:
            return view
        c_type = self.c_type if self.c_type in PROMOTION_ORDER else INT
        return emit_value(c_type, view.format_access(is_write=False))

    def __setitem__(self, key: Any, value: Any) -> None:
        if (view := self.get_view(key)).ndim:
            raise_trace_error(
                "a kernel writes single entries. Use column_range(array) or copy_row."
            )
        store = f"{view.format_access(is_write=True)} = {format_value(value, self.c_type)};"
        current_trace.get().statements.append(f"BARRIER {store}")
