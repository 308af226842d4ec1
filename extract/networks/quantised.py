"""The convolutions of VGG and ResNet in 8 bits, on oneDNN's integer operators.

Weights are int8 with a scale for each output channel, and maps are uint8 with one for each layer.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from extract.networks.calibration import Calibration
from extract.networks.devices import has_fused_operators
from extract.networks.fused import input_shape, max_pool
from extract.networks.layers import Convolution, MaxPool
from extract.networks.operators import folded_weights
from extract.networks.weights import Tensors
from extract.settings import Preprocessing

_NEIGHBOUR_CORRELATION = 0.75

_onednn = torch.ops.onednn


class QuantisedMaps(NamedTuple):
    """Stands for (values - zero_point) * scale."""

    values: Tensor
    scale: float
    zero_point: int


class _PackedLayer(NamedTuple):
    """The operators' own arguments, in their order."""

    weight: Tensor
    weight_scales: Tensor
    weight_zero_points: Tensor
    bias: Tensor
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    output_scale: float
    output_zero_point: int
    output_dtype: None = None


class QuantisedOperators:
    def __init__(
        self, tensors: Tensors, recipe: Preprocessing, first: Convolution, calibration: Calibration
    ) -> None:
        self._tensors, self._first, self._calibration = tensors, first, calibration
        self._mean, self._std = 255 * torch.tensor(recipe.mean), 255 * torch.tensor(recipe.std)
        # The first layer reads the pixels themselves, so its "zero" padding is the mean colour.
        self._padded_side = side = recipe.geometry.size_pixels + 2 * first.padding
        self._background = self._mean.round().byte().repeat(1, side, side, 1)
        self._layers: dict[str, _PackedLayer] = {}
        self._rounding_errors: dict[str, Tensor] = {}

    def prepare(self, layer: Convolution) -> None:
        weight, bias = folded_weights(layer, self._tensors)
        padding, shape = layer.padding, input_shape(layer)
        if layer == self._first:
            weight = weight / self._std[:, None, None]
            padding, shape[2:] = 0, [self._padded_side] * 2
        scales = weight.abs().amax((1, 2, 3)).clamp_min(1e-20) / 127
        integers, errors = _round_kernels(weight / scales[:, None, None, None])
        if layer == self._first:
            bias = bias - scales * (integers.sum((2, 3)) * self._mean).sum(1)
        elif layer.norm:
            self._rounding_errors[layer.name] = errors * scales[:, None]
        window = [layer.stride] * 2, [padding] * 2, [1, 1], 1
        self._layers[layer.name] = _PackedLayer(
            _onednn.qconv_prepack(integers, scales, 1.0, 0, *window, shape),
            scales,
            torch.zeros(len(scales), dtype=torch.int64),
            bias,
            *window,
            output_scale=self._calibration.output_range(layer.name) / (255 if layer.relu else 127),
            output_zero_point=0 if layer.relu else 128,
        )

    def correct_bias(self, layer: Convolution, maps: QuantisedMaps) -> None:
        if layer.name in self._rounding_errors:
            errors = self._rounding_errors.pop(layer.name)
            bias = self._layers[layer.name].bias
            bias += errors.double() @ (maps.values.double().mean((0, 2, 3)) * maps.scale)

    def enter(self, pixels: Tensor) -> QuantisedMaps:
        padded, margin = self._background.clone(), self._first.padding
        padded[:, margin:-margin, margin:-margin] = pixels
        return QuantisedMaps(padded.permute(0, 3, 1, 2), 1.0, 0)

    def convolve(
        self, layer: Convolution, maps: QuantisedMaps, shortcut: QuantisedMaps | None = None
    ) -> QuantisedMaps:
        packed = self._layers[layer.name]
        activation = "relu" if layer.relu else "none", (), ""
        if shortcut is None:
            values = _onednn.qconv_pointwise.default(*maps, *packed, *activation)
        else:
            arguments = *packed[:3], shortcut.values, *packed[3:], *shortcut[1:], "sum", None
            values = _onednn.qconv2d_pointwise.binary(*maps, *arguments, *activation)
        return QuantisedMaps(values, packed.output_scale, packed.output_zero_point)

    def narrow(self, layer: Convolution, outputs: Tensor) -> QuantisedMaps:
        scale = self._calibration.output_range(layer.name) / 255
        return QuantisedMaps(outputs.float().div_(scale).round_().clamp_(0, 255).byte(), scale, 0)

    def pool(self, layer: MaxPool, maps: QuantisedMaps) -> QuantisedMaps:
        return maps._replace(values=max_pool(layer, maps.values))

    def leave(self, maps: QuantisedMaps) -> Tensor:
        return maps.values.float().mul_(maps.scale)


def _round_kernels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """int8 kernels, and the sum of what each lost [out, in].

    Neighbouring inputs are alike, so each tap's rounding error is handed on to the taps to its
    right and below, where most of it cancels.
    """
    taps = weight.permute(2, 3, 0, 1).clone(memory_format=torch.contiguous_format)
    lost = taps.sum((0, 1))
    size = len(taps)
    for row in range(size):
        for column in range(size):
            rounded = taps[row, column].round().clamp_(-127, 127)
            error = (taps[row, column] - rounded).mul_(_NEIGHBOUR_CORRELATION)
            taps[row, column] = rounded
            lost -= rounded
            if column + 1 < size:
                taps[row, column + 1] += error
            if row + 1 < size:
                taps[row + 1, column] += error
            if row + 1 < size and column + 1 < size:
                taps[row + 1, column + 1] -= error.mul_(_NEIGHBOUR_CORRELATION)
    return taps.to(torch.int8).permute(2, 3, 0, 1).contiguous(), lost


def has_exact_8bit() -> bool:
    """Whether the CPU sums 8-bit products exactly. Without VNNI, pairs of them saturate."""
    if not has_fused_operators():
        return False
    channels, window = 64, ([1, 1], [0, 0], [1, 1], 1)
    maps = torch.full((1, 8, 8, channels), 255, dtype=torch.uint8).permute(0, 3, 1, 2)
    weight = torch.full((channels, channels, 1, 1), 127, dtype=torch.int8)
    scales = torch.ones(channels)
    packed = _onednn.qconv_prepack(weight, scales, 1.0, 0, *window, list(maps.shape))
    weights = packed, scales, torch.zeros(channels, dtype=torch.int64), None
    sums = _onednn.qconv_pointwise.default(
        maps, 1.0, 0, *weights, *window, 1.0, 0, torch.float32, "none", [], ""
    )
    return bool((sums == channels * 255 * 127).all())
