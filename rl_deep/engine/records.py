"""Tuples of numbers, named and nested or plain, as rows of a matrix, for kernels."""

from collections.abc import Iterator
from typing import Any

from rl_deep.engine.jit import define_function
from rl_deep.engine.ops import copy_value
from rl_deep.engine.types import Function


def list_columns(record_type: Any) -> list[str]:
    """Return the dotted path of each number in `record_type`, in the order of a row."""

    def iterate_paths(field_type: Any, path: str) -> Iterator[str]:
        if not hasattr(field_type, "_fields"):
            yield path[1:]
        for name in getattr(field_type, "_fields", ()):
            yield from iterate_paths(field_type.__annotations__.get(name), f"{path}.{name}")

    return list(iterate_paths(record_type, ""))


def create_reader(record_type: Any) -> Function:
    """Return the kernel function `(rows, i)`, which gives row `i` as a `record_type`."""
    namespace: dict[str, Any] = {"copy_value": copy_value}
    columns = iter(range(len(list_columns(record_type))))

    def format_expression(field_type: Any) -> str:
        if not hasattr(field_type, "_fields"):
            return f"copy_value(rows[i, {next(columns)}])"
        namespace[field_type.__name__] = field_type
        fields = (format_expression(field_type.__annotations__.get(f)) for f in field_type._fields)
        return f"{field_type.__name__}({', '.join(fields)})"

    body = [f"return {format_expression(record_type)}"]
    return define_function("read_record", ["rows", "i"], body, namespace)


def create_writer(record_type: Any) -> Function:
    """Return the kernel function `(rows, i, record)`, which fills the first columns of row `i`."""
    body = [f"rows[i, {j}] = record.{path}" for j, path in enumerate(list_columns(record_type))]
    return define_function("write_record", ["rows", "i", "record"], body, {})


def create_tuple_reader(size: int) -> Function:
    """As `create_reader`, for a plain tuple of `size` numbers."""
    entries = "".join(f"copy_value(rows[i, {j}]), " for j in range(size))
    namespace = {"copy_value": copy_value}
    return define_function("read_tuple", ["rows", "i"], [f"return ({entries})"], namespace)


def create_tuple_writer(size: int) -> Function:
    """As `create_writer`, for any tuple of `size` numbers."""
    body = [f"rows[i, {j}] = values[{j}]" for j in range(size)]
    return define_function("write_tuple", ["rows", "i", "values"], body, {})
