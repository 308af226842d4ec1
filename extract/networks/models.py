"""A backbone made ready for one device and precision, in the two parts that are batched apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from extract.networks.backbones import Checkpoint
from extract.networks.calibration_pictures import calibration_picture
from extract.networks.devices import has_fused_operators
from extract.networks.fused import FusedOperators
from extract.networks.layers import Architecture, Linear, Watched, run_trunk
from extract.networks.mixed import MixedOperators, fragile_layers
from extract.networks.operators import Normaliser, PlainOperators, linear_function
from extract.networks.quantised import QuantisedOperators

Function = Callable[[Tensor], Tensor]
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_CPU_BLOCK_OUTPUTS = 128
_TYPICAL_PICTURE = 0


@dataclass(frozen=True)
class Model:
    trunk: Function
    """uint8 frames [n, size, size, 3] to rows [n, width]."""
    feature_dim: int
    linear_layers: list[list[Function]] = field(default_factory=list)
    """Each layer as blocks of its outputs, which can be computed side by side."""


def build_model(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, map_over: MapFunction = map
) -> Model:
    """`dtype` is that of whatever is not in 8 bits. `map_over` may spread the work over threads."""
    architecture = checkpoint.backbone.architecture
    if architecture is None:
        return _timm_model(checkpoint, device, dtype, map_over)
    operators = _choose_operators(checkpoint, architecture, device, dtype)

    def trunk(pixels: Tensor) -> Tensor:
        maps = operators.leave(run_trunk(architecture.trunk, operators.enter(pixels), operators))
        return maps.flatten(1) if architecture.hidden else maps.float().mean((2, 3))

    def correct_biases(index: int) -> None:
        """Give back to each bias what rounding the weights took from a typical input's sums."""
        picture = calibration_picture(index, checkpoint.preprocessing.geometry.size_pixels)
        maps = operators.enter(torch.from_numpy(picture[None]))
        run_trunk(architecture.trunk, maps, Watched(operators, on_input=operators.correct_bias))

    def blocks(layer: Linear) -> list[Function]:
        weight = torch.from_numpy(checkpoint.tensors[f"{layer.name}.weight"])
        bias = torch.from_numpy(checkpoint.tensors[f"{layer.name}.bias"])
        outputs = _CPU_BLOCK_OUTPUTS if device.type == "cpu" else len(bias)
        pairs = zip(weight.split(outputs), bias.split(outputs), strict=True)
        convert = partial(linear_function, relu=layer.relu, device=device, dtype=dtype)
        return list(map_over(lambda pair: convert(*pair), pairs))

    list(map_over(operators.prepare, architecture.convolutions()))
    is_rounded = dtype == torch.bfloat16 or checkpoint.calibration
    has_norms = any(layer.norm for layer in architecture.convolutions())  # VGG gains nothing.
    if is_rounded and has_norms and type(operators) is not PlainOperators:
        list(map_over(correct_biases, [_TYPICAL_PICTURE]))
    layers, feature_dim = architecture.hidden, architecture.classifier.in_features
    if checkpoint.options.layer == "logits":
        layers, feature_dim = (*layers, architecture.classifier), checkpoint.class_count
    return Model(trunk, feature_dim, [blocks(layer) for layer in layers])


def _choose_operators(
    checkpoint: Checkpoint, architecture: Architecture, device: torch.device, dtype: torch.dtype
) -> Any:
    tensors, recipe = checkpoint.tensors, checkpoint.preprocessing
    if device.type != "cpu" or not has_fused_operators():
        return PlainOperators(tensors, recipe, device, dtype)
    narrow: FusedOperators | QuantisedOperators = FusedOperators(tensors, recipe, dtype)
    if checkpoint.calibration:
        first = next(architecture.convolutions())
        narrow = QuantisedOperators(tensors, recipe, first, checkpoint.calibration)
    if fragile := fragile_layers(architecture):
        return MixedOperators(FusedOperators(tensors, recipe, torch.float32), fragile, narrow)
    return narrow


def _timm_model(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, map_over: MapFunction
) -> Model:
    from extract.networks.timm_modules import load_module

    module = load_module(checkpoint).requires_grad_(False).to(device)
    # Products run in 16 bits, from weights cast once. Autocast keeps norms and sums in float32.
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            layer.to(dtype)
        elif type(layer) is torch.nn.Conv2d:
            layer.to(dtype).to(memory_format=torch.channels_last)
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
