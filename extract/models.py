"""A backbone made ready for one device and precision, in the two parts that are batched apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from extract.backbones import Checkpoint
from extract.devices import has_fused_operators
from extract.fused import FusedOperators
from extract.layers import Architecture, Convolution, Linear, Operators, run_trunk
from extract.operators import Normaliser, PlainOperators

Function = Callable[[Tensor], Tensor]
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_CPU_BLOCK_OUTPUTS = 128


@dataclass(frozen=True)
class Model:
    trunk: Function
    """uint8 frames [n, size, size, 3] to rows [n, width]."""
    feature_dim: int
    linear_layers: list[list[Function]] = field(default_factory=list)
    """Each layer as blocks of its outputs, which can be computed side by side."""


class NetworkOperators(Operators[Any], Protocol):
    def prepare(self, layer: Convolution) -> None:
        """Convert and keep the layer's weights."""

    def enter(self, pixels: Tensor) -> Any:
        """uint8 frames to the first layer's input."""

    def leave(self, maps: Any) -> Tensor:
        """The trunk's output as floats [n, channels, height, width]."""

    def linear(self, weight: Tensor, bias: Tensor, relu: bool) -> Function: ...


def build_model(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, map_over: MapFunction = map
) -> Model:
    """`map_over` may spread the conversion of the weights over threads."""
    architecture = checkpoint.backbone.architecture
    if architecture is None:
        return _timm_model(checkpoint, device, dtype, map_over)
    fused = device.type == "cpu" and has_fused_operators()
    kind = FusedOperators if fused else PlainOperators
    operators = kind(checkpoint.tensors, checkpoint.preprocessing, device, dtype)
    return described_model(checkpoint, architecture, operators, device, map_over)


def described_model(
    checkpoint: Checkpoint,
    architecture: Architecture,
    operators: NetworkOperators,
    device: torch.device,
    map_over: MapFunction,
) -> Model:
    def trunk(pixels: Tensor) -> Tensor:
        maps = operators.leave(run_trunk(architecture.trunk, operators.enter(pixels), operators))
        return maps.flatten(1) if architecture.hidden else maps.mean((2, 3), dtype=torch.float32)

    def blocks(layer: Linear) -> list[Function]:
        weight = torch.from_numpy(checkpoint.tensors[f"{layer.name}.weight"])
        bias = torch.from_numpy(checkpoint.tensors[f"{layer.name}.bias"])
        outputs = _CPU_BLOCK_OUTPUTS if device.type == "cpu" else len(bias)
        pairs = zip(weight.split(outputs), bias.split(outputs), strict=True)
        return list(map_over(lambda pair: operators.linear(pair[0], pair[1], layer.relu), pairs))

    list(map_over(operators.prepare, architecture.convolutions()))
    layers, feature_dim = architecture.hidden, architecture.classifier.in_features
    if checkpoint.options.layer == "logits":
        layers, feature_dim = (*layers, architecture.classifier), checkpoint.class_count
    return Model(trunk, feature_dim, [blocks(layer) for layer in layers])


def _timm_model(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, map_over: MapFunction
) -> Model:
    from extract.timm_modules import load_module

    module = load_module(checkpoint).requires_grad_(False).to(device)
    # Products run in 16 bits, from weights cast once. Autocast keeps norms and sums in float32.
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            layer.to(dtype)
        elif type(layer) is torch.nn.Conv2d:
            layer.to(dtype=dtype, memory_format=torch.channels_last)
    normalise = Normaliser(checkpoint.preprocessing, device)
    autocast = partial(torch.autocast, device.type, dtype, enabled=dtype != torch.float32)

    def trunk(pixels: Tensor) -> Tensor:
        with autocast():
            return module(normalise(pixels)).flatten(1)

    # timm's own count of features is wrong for some of its networks.
    size_pixels = checkpoint.preprocessing.geometry.size_pixels
    blank = torch.zeros(1, size_pixels, size_pixels, 3, dtype=torch.uint8, device=device)
    [row] = map_over(trunk, [blank])
    return Model(trunk, row.shape[1])
