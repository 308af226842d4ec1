"""Convolution, residual sum and ReLU as one oneDNN operator, on weights packed once."""

import torch
from torch import Tensor
from torch.nn import functional

from extract.networks.devices import has_matrix_units
from extract.networks.layers import Convolution, MaxPool
from extract.networks.operators import PlainOperators, folded_weights
from extract.networks.weights import Tensors
from extract.networks.winograd import WinogradConvolution, repays_transforms
from extract.settings import Preprocessing

_onednn = torch.ops.mkldnn


class FusedOperators(PlainOperators):
    """For one frame at a time on an x86 CPU, in float32 or bfloat16.

    A layer that was not prepared is packed for the first maps that it is given, square or not.
    """

    def __init__(self, tensors: Tensors, preprocessing: Preprocessing, dtype: torch.dtype) -> None:
        super().__init__(tensors, preprocessing, torch.device("cpu"), dtype)
        # Matrix units multiply so fast that Winograd's transforms would be most of the work.
        self._multiplications_dominate = not (dtype == torch.bfloat16 and has_matrix_units())
        self._winograd: dict[str, WinogradConvolution] = {}
        self._rounding_errors: dict[str, Tensor] = {}

    def prepare(self, layer: Convolution) -> None:
        weight, bias = folded_weights(layer, self._tensors)
        if self._multiplications_dominate and repays_transforms(layer):
            convolution = WinogradConvolution(weight, bias, layer.in_pixels, self._dtype)
            self._winograd[layer.name] = convolution
            return
        rounded = weight.to(self._dtype)
        if layer.norm and self._dtype != weight.dtype:
            self._rounding_errors[layer.name] = (weight - rounded).sum((2, 3))
        self._pack(layer, rounded, bias, input_shape(layer))

    def _pack(self, layer: Convolution, weight: Tensor, bias: Tensor, shape: list[int]) -> None:
        packed = _onednn._reorder_convolution_weight(weight.to(self._dtype), *_window(layer), shape)
        self._weights[layer.name] = packed, bias  # A rounded bias would be the largest error.

    def correct_bias(self, layer: Convolution, maps: Tensor) -> None:
        if layer.name in self._rounding_errors:
            _, bias = self._weights[layer.name]
            bias += self._rounding_errors.pop(layer.name) @ maps.float().mean((0, 2, 3))

    def convolve(self, layer: Convolution, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if layer.name in self._winograd:
            return self._winograd[layer.name](maps)
        if layer.name not in self._weights:
            self._pack(layer, *folded_weights(layer, self._tensors), list(maps.shape))
        weight, bias = self._weights[layer.name]
        activation = "relu" if layer.relu else "none"
        if shortcut is None:
            arguments = weight, bias, *_window(layer)
            return _onednn._convolution_pointwise.default(maps, *arguments, activation, [], "")
        arguments = weight, bias.to(self._dtype), *_window(layer)  # This form takes no other type.
        return _onednn._convolution_pointwise_.binary(
            shortcut, maps, *arguments, "add", None, activation, [], None
        )

    def narrow(self, layer: Convolution, outputs: Tensor) -> Tensor:
        return outputs.to(self._dtype)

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
    if maps.shape[2] % 2 or maps.shape[3] % 2:
        return functional.max_pool2d(maps, layer.kernel, layer.stride, layer.padding)
    for _ in range(2):
        pooled = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        if layer.kernel == 3:
            later = pooled[:, :, 1:]
            torch.maximum(later, maps[:, :, 1:-1:2], out=later)
        maps = pooled.transpose(2, 3)
    return maps
