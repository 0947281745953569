"""Differentiating a scalar function as it is written.

The function is called once on `Expression`s, which record a graph. Reverse-mode differentiation
extends that graph, and `format_statements` prints it as the body of a kernel, for any engine.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn

from rl_deep.engine import ops
from rl_deep.engine.tracing import BRANCH_MESSAGE, CONVERSION_MESSAGE, raise_trace_error
from rl_deep.engine.types import Function

type Operand = Any  # an `Expression` or a Python number
# (gradient of the result, result, *operands) → the gradient that one operand receives
type Rule = Callable[..., Operand]


def define_primitive(template: str, *rules: Rule | None) -> Function:
    """Return an operation that prints as `template`, with one rule for each operand."""
    return lambda *operands: Expression(template, operands, rules)


def define_operator(symbol: str, *rules: Rule) -> tuple[Function, Function]:
    """Return a binary operator's method and its reflected form."""
    apply = define_primitive(f"{{}} {symbol} {{}}", *rules)
    return apply, lambda a, b: apply(b, a)


class Expression(ops.Symbol):
    """One sample's value. Without operands it is an input, and `template` is its source code."""

    primitives: ClassVar[dict[Function, Function]] = {
        ops.where: define_primitive(
            "where({}, {}, {})",
            None,
            lambda g, y, condition, *_: ops.where(condition, g, 0.0),
            lambda g, y, condition, *_: ops.where(condition, 0.0, g),
        ),
        ops.exp: define_primitive("exp({})", lambda g, y, x: g * y),
        ops.log: define_primitive("log({})", lambda g, y, x: g / x),
        ops.sqrt: define_primitive("sqrt({})", lambda g, y, x: g / (2 * y)),
        ops.sin: define_primitive("sin({})", lambda g, y, x: g * ops.cos(x)),
        ops.cos: define_primitive("cos({})", lambda g, y, x: -g * ops.sin(x)),
        ops.tanh: define_primitive("tanh({})", lambda g, y, x: g * (1 - y * y)),
        ops.to_float32: lambda x: x,
    }

    def __init__(
        self, template: str, operands: Sequence[Operand] = (), rules: Sequence[Rule | None] = ()
    ) -> None:
        self.template, self.operands, self.rules = template, operands, rules

    __add__, __radd__ = define_operator("+", lambda g, *_: g, lambda g, *_: g)
    __sub__, __rsub__ = define_operator("-", lambda g, *_: g, lambda g, *_: -g)
    __mul__, __rmul__ = define_operator("*", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
    __truediv__, __rtruediv__ = define_operator(
        "/", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b
    )
    __pow__, __rpow__ = define_operator(
        "**", lambda g, y, a, b: g * b * a ** (b - 1), lambda g, y, a, b: g * y * ops.log(a)
    )
    __neg__ = define_primitive("-{}", lambda g, *_: -g)
    __abs__ = define_primitive(
        "abs({})", lambda g, y, x: ops.where(x > 0, g, ops.where(x < 0, -g, 0.0))
    )
    __lt__, __gt__ = define_operator("<")
    __le__, __ge__ = define_operator("<=")
    __and__, __rand__ = define_operator("&")
    __or__, __ror__ = define_operator("|")
    __eq__, __ne__ = define_operator("==")[0], define_operator("!=")[0]
    __invert__ = define_primitive("{} ^ True")  # `~` is not negation on a Python bool

    def __bool__(self) -> NoReturn:
        raise_trace_error(BRANCH_MESSAGE)

    def __float__(self) -> NoReturn:
        raise_trace_error(CONVERSION_MESSAGE)


def _sort_topologically(roots: Iterable[Operand]) -> list[Expression]:
    """Return the expressions that `roots` depend on, each after its operands."""
    ordered: dict[int, Expression] = {}

    def visit(node: Operand) -> None:
        if isinstance(node, Expression) and id(node) not in ordered:
            for operand in node.operands:
                visit(operand)
            ordered[id(node)] = node

    for root in roots:
        visit(root)
    return list(ordered.values())


def differentiate(result: Operand, inputs: Sequence[Expression]) -> list[Operand]:
    """Return the partial derivative of `result` by each of `inputs`."""
    nodes, dependents = _sort_topologically([result]), set(map(id, inputs))
    for node in nodes:
        if not dependents.isdisjoint(map(id, node.operands)):
            dependents.add(id(node))
    gradients: dict[int, Operand] = {id(result): 1.0}
    for node in reversed(nodes):
        for operand, rule in zip(node.operands, node.rules, strict=False):
            if rule and id(node) in gradients and id(operand) in dependents:
                gradient = rule(gradients[id(node)], node, *node.operands)
                gradients[id(operand)] = gradients.get(id(operand), 0.0) + gradient
    return [gradients.get(id(node), 0.0) for node in inputs]


def format_statements(roots: Sequence[Operand]) -> tuple[list[str], list[str]]:
    """Return the assignments that compute `roots`, and the source code of each root's value."""
    nodes = _sort_topologically(roots)
    names = {id(node): f"value_{k}" for k, node in enumerate(nodes)}

    def format_operand(operand: Operand) -> str:
        if isinstance(operand, Expression):
            return names[id(operand)]
        return f"({operand if isinstance(operand, int) else float(operand)})"

    statements = [
        f"{names[id(node)]} = {node.template.format(*map(format_operand, node.operands))}"
        for node in nodes
    ]
    return statements, [*map(format_operand, roots)]
