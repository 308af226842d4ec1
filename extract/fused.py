"""Convolution, residual sum and ReLU as one oneDNN operator, on weights packed once."""

import torch
from torch import Tensor
from torch.nn import functional

from extract.layers import Convolution, MaxPool
from extract.operators import PlainOperators, folded_weights

_onednn = torch.ops.mkldnn


class FusedOperators(PlainOperators):
    """For x86 CPUs, in float32 or bfloat16."""

    def prepare(self, layer: Convolution) -> None:
        weight, bias = folded_weights(layer, self._tensors)
        packed = _onednn._reorder_convolution_weight(
            weight.to(self._dtype), *_window(layer), input_shape(layer)
        )
        self._weights[layer.name] = packed, bias.to(self._dtype)

    def convolve(self, layer: Convolution, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        arguments = (*self._weights[layer.name], *_window(layer))
        activation = "relu" if layer.relu else "none"
        if shortcut is None:
            return _onednn._convolution_pointwise.default(maps, *arguments, activation, [], "")
        return _onednn._convolution_pointwise_.binary(
            shortcut, maps, *arguments, "add", None, activation, [], None
        )

    def pool(self, layer: MaxPool, maps: Tensor) -> Tensor:
        if maps.dtype == torch.bfloat16:  # After a ReLU, floats are ordered as their bits are.
            return max_pool(layer, maps.view(torch.int16)).view(torch.bfloat16)
        return max_pool(layer, maps)


def _window(layer: Convolution) -> tuple[list[int], list[int], list[int], int]:
    """Padding, stride, dilation and groups."""
    return [layer.padding] * 2, [layer.stride] * 2, [1, 1], 1


def input_shape(layer: Convolution) -> list[int]:
    """The shape that weights are packed for. Another size works, at the cost of a repacking."""
    return [1, layer.in_channels, layer.in_pixels, layer.in_pixels]


def max_pool(layer: MaxPool, maps: Tensor) -> Tensor:
    """Rows, then columns: several times faster than torch's, which also finds the indices."""
    if maps.shape[2] % 2:
        return functional.max_pool2d(maps, layer.kernel, layer.stride, layer.padding)
    for _ in range(2):
        pooled = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        if layer.kernel == 3:
            later = pooled[:, :, 1:]
            torch.maximum(later, maps[:, :, 1:-1:2], out=later)
        maps = pooled.transpose(2, 3)
    return maps
