"""A policy as one ONNX graph, from a raw observation to an action that the task accepts."""

import logging
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn

from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.engine.base import TorchEngine
from rl_deep.engine.torch_network import TorchNetwork
from rl_deep.envs.deployment import Graph
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import FLOAT32_INTEGERS, MASK_KEY, Space, iterate_parts
from rl_deep.errors import UserError

# A runtime reports the name of a node that fails.
MASK_CHECK_NAME = "a row of action_mask has no legal action"


class GraphInput(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one row of the batch
    dtype: np.dtype[Any]
    description: str
    columns: slice | None = None  # for a part of the observation, those that it fills when encoded


def _iterate_leaf_names(space: Space, name: str) -> Iterator[str]:
    if space.shape is None:
        for key, part in iterate_parts(space):
            yield from _iterate_leaf_names(part, f"{name}.{key}")
    else:
        yield name


def _choose_vector_dtype(observations: Observations, columns: slice) -> np.dtype[Any]:
    """Return the narrowest float dtype in which subtracting the offsets loses no precision."""
    offset = observations.encoding.offset[columns]
    counts = np.array(observations.category_counts[columns])
    is_large = offset[counts == 0].any() or np.abs(offset + counts).max() > FLOAT32_INTEGERS
    return np.dtype(np.float64 if is_large else np.float32)


def _list_observation_inputs(observations: Observations) -> list[GraphInput]:
    """An observation is one flat input or, if it has an image, an input for each leaf."""
    if not observations.images:
        count = observations.feature_count
        lines = [f"  {j}: {name}" for j, name in enumerate(observations.names)] or [
            f"  The entries of {observations.space} in order, each discrete one as its value."
        ]
        dtype = _choose_vector_dtype(observations, slice(0, count))
        description = "\n".join(["unscaled.", *lines])
        return [GraphInput("observation", (count,), dtype, description, slice(0, count))]
    inputs, names = [], _iterate_leaf_names(observations.space, "observation")
    for name, (leaf, columns) in zip(names, observations.leaves, strict=True):
        dtype = np.dtype(leaf.dtype)
        if dtype == np.float32 and not observations.is_pixel[columns].any():
            dtype = _choose_vector_dtype(observations, columns)
        inputs.append(GraphInput(name, leaf.shape or (), dtype, f"unscaled, in {leaf}.", columns))
    return inputs


def _encode_input(values: Tensor, observations: Observations, columns: slice) -> Tensor:
    """`Observations.encode` for one input of the graph, without validation."""
    offset, scale, images = observations.encoding
    rows = values.reshape(-1, columns.stop - columns.start)
    if any(image.columns == columns for image in images):
        rows = rows.float()
    elif not rows.is_floating_point():
        rows = rows.double()
    if offset[columns].any():
        rows = rows - torch.tensor(offset[columns], dtype=rows.dtype)
    if scale is not None:
        rows = rows * torch.tensor(scale[columns], dtype=rows.dtype)
        if any(image.columns == columns for image in observations.byte_images):
            rows = rows.round()
    return rows.float()


class ExportedModule(nn.Module):
    mask_check: Tensor

    def __init__(self, policy: NetworkPolicy, inputs: list[GraphInput]) -> None:
        super().__init__()
        network = TorchEngine("cpu").load_snapshot(policy.network.create_snapshot())
        assert isinstance(network, TorchNetwork)
        self.network, self.head, self.inputs = network.module, policy.head, inputs
        self.observations = policy.observations
        self.register_buffer("mask_check", torch.ones(1, dtype=torch.bool))
        for parameter in self.network.parameters():  # each its own array again, not a view
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)

    @override
    def forward(self, tensors: list[Tensor]) -> Tensor:
        observations, head, actions = self.observations, self.head, self.head.actions
        by_name = {spec.name: tensor for spec, tensor in zip(self.inputs, tensors, strict=True)}
        parts = [
            _encode_input(by_name[spec.name], observations, spec.columns)
            for spec in self.inputs
            if spec.columns
        ]
        features, substitutes = torch.cat(parts, 1), None
        mask = self._check_mask(by_name[MASK_KEY]) if MASK_KEY in by_name else None
        if mask is None and observations.state_masks is not None:
            mask = torch.tensor(observations.state_masks)[features[:, 0].long()]
        if mask is None:
            outputs = self.network(features)
        elif observations.mask_size:
            outputs = self.network(torch.cat([features, mask.float()], 1))
        else:
            outputs = head.mask_outputs(self.network(features), mask)
            substitutes = head.find_substitutes(mask)
        action = head.select_tensor_actions(outputs, by_name.get("noise"))
        if substitutes is not None:
            action = substitutes.gather(1, action[:, None])[:, 0]
        return actions.decode_tensor(action)

    def _check_mask(self, mask: Tensor) -> Tensor:
        """ONNX has no assertion, so a row with no legal action reads an index out of bounds."""
        blocks = torch.split(mask, list(self.head.actions.entry_counts), 1)
        is_valid = torch.stack([block.any(1) for block in blocks], 1).all(1)
        return mask & self.mask_check.index_select(0, (~is_valid).long())[:, None]


class OnnxExport:
    """`action_mask` adds that input to the graph of a policy that can act without it."""

    def __init__(self, policy: Policy, action_mask: bool = False) -> None:
        if not isinstance(policy, NetworkPolicy):
            raise UserError("Only a network can be exported. A table is rl_deep.load(RUN).q")
        observations, actions, head = policy.observations, policy.actions, policy.head
        if action_mask and not actions.count:
            raise UserError(f"action_mask=true needs discrete actions, not {actions.space}.")
        self._policy, self.inputs = policy, _list_observation_inputs(observations)
        if action_mask or (observations.mask_size and observations.state_masks is None):
            text = "true for a legal action."
            self.inputs.append(GraphInput(MASK_KEY, (actions.mask_size,), np.dtype(bool), text))
        if not policy.deterministic:
            is_uniform = head.noise_distribution == "uniform"
            text = (
                f"{'uniform in [0, 1)' if is_uniform else 'standard normal'}.\n"
                "  This policy was scored with sampled actions. Sample new noise for every step."
            )
            self.inputs.append(GraphInput("noise", (head.entry_count,), np.dtype("f4"), text))

        module = ExportedModule(policy, self.inputs)
        self._graph = (
            actions.guard.deployment.create_graph(module)
            if actions.guard
            else self._create_graph(module)
        )

    def _create_graph(self, module: ExportedModule) -> Graph:
        observations, actions, lines = self._policy.observations, self._policy.actions, []
        for spec in self.inputs:
            shape = ", ".join(map(str, ("batch", *spec.shape)))
            lines += [f"Input '{spec.name}': {spec.dtype}, shape ({shape}), {spec.description}"]
        lines += [f"Output 'action': one for each row, in {actions.space}."]
        lines += [f"  {j}: {name}" for j, name in enumerate(actions.names)]
        return Graph(
            module=module,
            inputs={s.name: torch.from_numpy(np.ones((2, *s.shape), s.dtype)) for s in self.inputs},
            is_batched=True,
            output_names=["action"],
            description="\n".join(lines),
            entry_names={"observation": observations.names, "action": actions.names},
        )

    def describe(self) -> str:
        return self._graph.description

    def serialize(self) -> bytes:
        if find_spec("onnxscript") is None:
            raise UserError("Exporting needs an extra: pip install '.[onnx]'")
        # This logger only lists the torchvision operators that are not installed.
        logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
        graph = self._graph
        examples = list(graph.inputs.values())
        # The exporter infers that all inputs share the batch axis, and warns if several name it.
        batch_axes = [{0: "batch"}, *({0: torch.export.Dim.DYNAMIC} for _ in examples[1:])]
        program = torch.onnx.export(
            graph.module.eval(),
            (examples,),
            input_names=list(graph.inputs),
            output_names=graph.output_names,
            dynamic_shapes=(batch_axes,) if graph.is_batched else None,
            verbose=False,
        )
        assert program is not None
        model = program.model_proto
        model.doc_string = self.describe()
        for node in model.graph.node:
            del node.metadata_props[:]  # these hold stack traces, with the paths of this machine
            if node.op_type == "Gather" and node.input[0] == "mask_check":
                node.name = MASK_CHECK_NAME
        for key, names in graph.entry_names.items():
            for j, name in enumerate(names):
                model.metadata_props.add(key=f"{key}[{j}]", value=name)
        return bytes(model.SerializeToString())
