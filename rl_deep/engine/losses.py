"""Losses, and their gradients at a network's outputs.

A loss is a function whose parameters name what it needs: terms that the network's head computes
from the outputs (`q`, `log_prob`, `kl`), and data that the learner passes to `train_step`. The
gradient flows through the terms, and the data is constant.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np
import torch

from rl_deep.engine import ops
from rl_deep.engine.autodiff import Expression, differentiate, format_statements
from rl_deep.engine.jit import define_function
from rl_deep.engine.types import Array, Backend, Function, Index, Kernel, Value
from rl_deep.errors import UserError

type Data = Mapping[str, Array | float]
type GradientFunction = Callable[[Array, Array, Data], None]  # (outputs, gradient, data)


class Term(NamedTuple):
    """A differentiable function of one row of outputs. Its further parameters name its data."""

    compute: Callable[..., Value]  # (outputs, i, *data)
    add_gradient: Kernel  # (gradient, weight, outputs, i, *data) adds weight · ∂term/∂outputs[i]

    @property
    def data_names(self) -> list[str]:
        return list(inspect.signature(self.compute).parameters)[2:]


type Terms = Mapping[str, Term]


def _get_scalar_output(outputs: Array, i: Index) -> Value:
    value: Value = outputs[i, 0]
    return value


def _add_scalar_output_gradient(gradient: Array, weight: Value, outputs: Array, i: Index) -> None:
    gradient[i, 0] += weight


SCALAR_OUTPUT = Term(_get_scalar_output, _add_scalar_output_gradient)


@dataclass(frozen=True)
class TorchLoss:
    """A function of whole batches, in plain torch, that returns one number.

    Besides terms and data, it may name `outputs`. Autograd runs on the outputs alone, so the
    network stays compiled.
    """

    function: Function

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "loss")

    def bind(self, engine: Backend, terms: Terms) -> GradientFunction:
        """Return a function that writes the loss's gradient at the outputs."""
        compute_gradient: GradientFunction | None = None

        def dispatch(outputs: Array, gradient: Array, data: Data) -> None:
            nonlocal compute_gradient
            if compute_gradient is None:  # the first call shows which data the learner passes
                compute_gradient = self._create_gradient_function(engine, terms, data)
            compute_gradient(outputs, gradient, data)

        return dispatch

    def _create_gradient_function(
        self, engine: Backend, terms: Terms, data: Data
    ) -> GradientFunction:
        names, used_terms, data_names = self._resolve_parameters(terms, data, "outputs")
        term_inputs = {name: term.data_names for name, term in used_terms.items()}

        def compute_gradient(outputs: Array, gradient: Array, data: Data) -> None:
            values = {name: _to_tensor(data[name]) for name in data_names}
            values["outputs"] = leaf = torch.as_tensor(outputs).detach().requires_grad_()
            for name, inputs in term_inputs.items():
                values[name] = terms[name].compute(leaf, ops.ALL_ROWS, *map(values.get, inputs))
            loss = self._reduce(self.function(**{name: values[name] for name in names}), len(leaf))
            torch.as_tensor(gradient).copy_(torch.autograd.grad(loss, leaf)[0])

        return compute_gradient

    def _reduce(self, loss: torch.Tensor, batch_size: int) -> torch.Tensor:
        if not (isinstance(loss, torch.Tensor) and loss.ndim == 0 and loss.requires_grad):
            raise UserError(
                f"{self.name} must return a tensor of shape () that depends on the "
                f"network's outputs, such as a mean. It returned shape {tuple(np.shape(loss))}."
            )
        return loss

    def _resolve_parameters(
        self, terms: Terms, data: Data, *other_names: str
    ) -> tuple[list[str], Terms, list[str]]:
        """Return the function's parameters, the terms among them, and all data that they need."""
        usable = [name for name, term in terms.items() if data.keys() >= {*term.data_names}]
        available = [*other_names, *usable, *data]
        parameters = inspect.signature(self.function).parameters.values()
        names = [p.name for p in parameters if p.name in available or p.default is p.empty]
        if unknown := [name for name in names if name not in available]:
            raise UserError(
                f"{self.name} has the parameter '{unknown[0]}', which this learner "
                f"does not provide. A loss can name: {', '.join(available)}."
            )
        if {*other_names, *usable}.isdisjoint(names):
            raise UserError(
                f"{self.name} has no parameter that depends on the network's outputs, so it has no "
                f"gradient. It needs one of: {', '.join([*other_names, *usable])}."
            )
        used_terms = {name: terms[name] for name in names if name in usable}
        needed = {*names, *(name for term in used_terms.values() for name in term.data_names)}
        return names, used_terms, [name for name in data if name in needed]


class SampleLoss(TorchLoss):
    """A function of one sample's numbers, written with `ops`. Its mean over a batch is minimized.

    Its derivative is generated from the function itself, and compiled with the head's terms.
    """

    @override
    def _create_gradient_function(
        self, engine: Backend, terms: Terms, data: Data
    ) -> GradientFunction:
        names, used_terms, data_names = self._resolve_parameters(terms, data)
        for name in data.keys() & names:
            if len(shape := getattr(data[name], "shape", ())) > 1:
                raise UserError(
                    f"{self.name} takes one number for each sample, but '{name}' has "
                    f"shape {tuple(shape)}. Use TorchLoss for a loss over rows."
                )
        if not engine.compiles_kernels:
            return super()._create_gradient_function(engine, terms, data)
        function = self._generate_kernel(
            names, used_terms, {name: data[name] for name in data_names}
        )
        kernel = engine.create_kernel(function, reorder=True)
        return lambda outputs, gradient, data: kernel(outputs, gradient, *map(data.get, data_names))

    @override
    def _reduce(self, loss: torch.Tensor, batch_size: int) -> torch.Tensor:
        return loss.sum() / batch_size

    def _generate_kernel(self, names: list[str], terms: Terms, data: Data) -> Kernel:
        """Return the kernel `(outputs, gradient, *data)`."""
        namespace = {**vars(ops), "inf": math.inf, "nan": math.nan}
        inputs = {name: Expression(_format_entry(name, value)) for name, value in data.items()}
        arguments = {}
        for name, term in terms.items():
            namespace |= {f"compute_{name}": term.compute, f"add_{name}": term.add_gradient}
            arguments[name] = ", ".join(["outputs", "i", *map("data_{}".format, term.data_names)])
            inputs[name] = Expression(f"compute_{name}({arguments[name]})")

        try:
            loss = self.function(**{name: inputs[name] for name in names})
        except (TypeError, AttributeError) as error:
            if Expression.__name__ not in str(error):
                raise
            raise UserError(
                f"{self.name} takes one sample's numbers, and can use only arithmetic and "
                f"rl_deep.engine.ops ({error}). For torch functions, wrap it in TorchLoss."
            ) from error
        statements, weights = format_statements(differentiate(loss, [inputs[t] for t in terms]))
        for name, weight in zip(terms, weights, strict=True):
            add = f"add_{name}(gradient, {weight} * scale, {arguments[name]})"
            statements += [f"if may_be_true({weight} != 0): {add}"]
        body = ["clear_matrix(gradient)", "scale = 1 / len(outputs)"]
        body += ["for i in batch_range(outputs):", *(f"    {line}" for line in statements)]
        parameters = ["outputs", "gradient", *map("data_{}".format, data)]
        return define_function(f"{self.name}_gradient", parameters, body, namespace)


def _format_entry(name: str, value: Array | float) -> str:
    """An array of one entry, such as a scheduled coefficient, applies to every sample."""
    array = f"data_{name}"
    return f"{array}[i if len({array}) > 1 else 0]" if getattr(value, "ndim", 0) else array


def _to_tensor(value: Array | float) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
