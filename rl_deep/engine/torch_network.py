"""Any `nn.Module` as a network, trained by autograd."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn

from rl_deep.engine.network import (
    INPUT_LIMIT,
    MASKED_OUTPUT,
    Activation,
    Architecture,
    ModuleFactory,
    Network,
    Weights,
)
from rl_deep.engine.types import Array
from rl_deep.engine.vision import (
    Embeddings,
    ImageLayout,
    ImagePreprocessor,
    create_convolutions,
    find_vector_columns,
)
from rl_deep.errors import UserError


def create_mlp(
    input_count: int,
    output_count: int,
    hidden: Sequence[int] = (64, 64),
    activation: Activation = "relu",
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, width in pairwise((input_count, *hidden, output_count)):
        layers += [nn.Linear(fan_in, width), nn.Tanh() if activation == "tanh" else nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class InputLayer(nn.Module):
    """Makes the discrete entries of an observation one-hot, and shifts and scales the others."""

    shift: Tensor
    scale: Tensor
    source: Tensor  # for each output column, the entry that it reads
    category: Tensor  # for each output column, the value that it marks, or −1 if it is continuous

    def __init__(self, category_counts: Sequence[int]) -> None:
        super().__init__()
        self.has_discrete_entries = any(category_counts)
        self.register_buffer("shift", torch.zeros(len(category_counts)))
        self.register_buffer("scale", torch.ones(len(category_counts)))
        columns = [(j, k) for j, count in enumerate(category_counts) for k in range(count) or [-1]]
        self.register_buffer("source", torch.tensor([j for j, _ in columns]), persistent=False)
        self.register_buffer("category", torch.tensor([k for _, k in columns]), persistent=False)

    @override
    def forward(self, x: Tensor) -> Tensor:
        scaled = ((x - self.shift) * self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        if not self.has_discrete_entries:
            return scaled
        one_hot = x[:, self.source] == self.category
        return torch.where(self.category < 0, scaled[:, self.source], one_hot)


class MixedInputLayer(InputLayer):
    """Outputs each image's pixels, flat and in [0, 1], followed by the other entries' columns."""

    def __init__(self, category_counts: Sequence[int], images: Sequence[ImageLayout]) -> None:
        vector_columns = find_vector_columns(images, len(category_counts))
        super().__init__([count for part in vector_columns for count in category_counts[part]])
        self.images, self.vector_columns = tuple(images), vector_columns

    @override
    def forward(self, x: Tensor) -> Tensor:
        parts = [x[:, image.columns] / 255 for image in self.images]
        if self.vector_columns:
            vector = torch.cat([x[:, columns] for columns in self.vector_columns], 1)
            parts.append(super().forward(vector))
        return torch.cat(parts, 1)


class OutputAffine(nn.Module):
    """Gives a module the initial outputs that its architecture asks for, by a gain and a bias."""

    def __init__(self, module: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self.module, count = module, architecture.output_count
        self.gain = nn.Parameter(torch.full((count,), architecture.output_gain**0.5))
        self.bias = nn.Parameter(torch.tensor(architecture.output_bias or [0.0] * count))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.gain, self.module(x))


class NetworkModule(nn.Module):
    """From encoded observations to outputs, with any action mask applied."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        super().__init__()
        counts = architecture.category_counts
        self.inputs = _create_input_layer(architecture)
        self.body = _create_body(architecture, seed)
        if architecture.output_gain != 1 and not architecture.is_mlp:
            self.body = OutputAffine(self.body, architecture)
        self.feature_count, self.is_masked = len(counts), architecture.is_masked

    @override
    def forward(self, x: Tensor) -> Tensor:
        features = x if x.shape[1] == self.feature_count else x[:, : self.feature_count]
        outputs: Tensor = self.body(self.inputs(features))
        if self.is_masked:
            return torch.where(x[:, self.feature_count :] == 0, MASKED_OUTPUT, outputs)
        return outputs


class TorchNetwork(Network):
    """Without `device`, it takes and returns NumPy arrays that share its tensors' memory."""

    def __init__(
        self, architecture: Architecture, seed: int, device: torch.device | None = None
    ) -> None:
        self.architecture, self._device = architecture, device
        self._row_entries = sum(architecture.sizes)
        self._to_array: Callable[[Tensor], Array] = Tensor.detach if device else Tensor.numpy
        # Always in eval mode: with dropout or batch statistics, a state would have no one value.
        self.module = NetworkModule(architecture, seed).to(device).eval()

        # The parameters become views of one vector: Adam and target copies are then a few calls.
        # It is laid out as the compiled network's, so a checkpoint resumes on any engine.
        self._parameters = [p for p in self.module.parameters() if p.requires_grad]
        self._is_transposed = architecture.is_mlp
        flat = self._flatten([p.detach() for p in self._parameters])
        pieces = torch.split(flat, [p.numel() for p in self._parameters])
        for p, piece in zip(self._parameters, pieces, strict=True):
            p.data = piece.view(p.shape[::-1]).t() if self._is_transposed else piece.view(p.shape)
        self.flat_parameters = self._to_array(flat)
        state = self.module.body.state_dict(keep_vars=True)
        self.buffers = {name: t for name, t in state.items() if not t.requires_grad}
        self.shift = self._to_array(self.module.inputs.shift)
        self.scale = self._to_array(self.module.inputs.scale)

    @override
    def __call__(self, observations: Array) -> Array:
        with torch.no_grad():
            return self._to_array(self.module(torch.as_tensor(observations)).contiguous())

    @override
    def train_step(self, observations: Array, **data: Array | float) -> None:
        assert self.optimizer is not None
        outputs = self.module(torch.as_tensor(observations)).contiguous()
        gradient = outputs.new_empty(outputs.shape)
        self.compute_output_gradient(
            self._to_array(outputs.detach()), self._to_array(gradient), data
        )
        parts = torch.autograd.grad(outputs, self._parameters, gradient, materialize_grads=True)
        self._flatten(parts, out=torch.as_tensor(self.optimizer.gradient))
        self.optimizer.step()

    def _flatten(self, parts: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
        return torch.cat([(p.t() if self._is_transposed else p).flatten() for p in parts], out=out)

    @override
    def compute_input_gradient(self, observations: Array) -> tuple[Array, Array]:
        columns = self.module.inputs(torch.as_tensor(observations)).requires_grad_()
        outputs = self.module.body(columns)
        (gradient,) = torch.autograd.grad(outputs.sum(), columns)
        return self._to_array(outputs.detach().contiguous()), self._to_array(gradient.contiguous())

    @override
    def get_weights(self) -> Weights:
        return {name: t.cpu().numpy().copy() for name, t in self.module.state_dict().items()}

    @override
    def load_weights(self, weights: Weights) -> None:
        tensors = {name: torch.tensor(a, device=self._device) for name, a in weights.items()}
        self.module.load_state_dict(tensors)


def _create_input_layer(architecture: Architecture) -> InputLayer | ImagePreprocessor:
    if image := architecture.sole_image:
        return ImagePreprocessor(image)
    if architecture.images:
        return MixedInputLayer(architecture.category_counts, architecture.images)
    return InputLayer(architecture.category_counts)


def _create_body(architecture: Architecture, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # seeded, without advancing the caller's generator
        torch.default_generator.manual_seed(seed)
        if architecture.module is not None:
            return _create_user_module(architecture.module, architecture)
        layers: list[nn.Module] = []
        feature_count = architecture.sizes[0]
        if image := architecture.sole_image:
            layers, feature_count = create_convolutions(image)
        elif architecture.images:
            embeddings = Embeddings(architecture.images, feature_count)
            layers, feature_count = [embeddings], embeddings.output_count
        mlp = create_mlp(
            feature_count, architecture.output_count, architecture.hidden, architecture.activation
        )
        return nn.Sequential(*layers, *mlp)


def _create_user_module(factory: ModuleFactory, architecture: Architecture) -> nn.Module:
    image, output_count = architecture.sole_image, architecture.output_count
    row_shape = image.tensor_shape if image else architecture.sizes[:1]
    module = factory(row_shape if image else row_shape[0], output_count)
    if not isinstance(module, nn.Module):
        raise UserError(f"algo.network must return an nn.Module, not {type(module).__name__}.")
    with torch.no_grad():  # a lazy module samples its weights in this first call
        shape = tuple(module.eval()(torch.zeros(2, *row_shape)).shape)
    if shape != (2, output_count):
        raise UserError(
            f"algo.network must map shape {(2, *row_shape)} to (2, {output_count}), not {shape}."
        )
    return module
