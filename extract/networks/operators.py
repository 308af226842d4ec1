"""The layers of VGG and ResNet in floating point: by plain torch, or fused by oneDNN."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extract.networks.layers import NORM_TENSORS, Convolution, MaxPool
from extract.networks.weights import Tensors
from extract.settings import Preprocessing

_NORM_EPSILON = 1e-5


def folded_weights(layer: Convolution, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """The weight and bias of a convolution together with its batch norm."""
    weight = tensors[f"{layer.name}.weight"]
    if layer.norm is None:
        return torch.from_numpy(weight), torch.from_numpy(tensors[f"{layer.name}.bias"])
    gain, shift, mean, variance = (tensors[f"{layer.norm}.{name}"] for name in NORM_TENSORS)
    gain = gain / np.sqrt(variance + _NORM_EPSILON)
    weight, bias = weight * gain[:, None, None, None], shift - mean * gain
    return torch.from_numpy(weight), torch.from_numpy(bias)


class Normaliser:
    """uint8 frames [n, size, size, 3] to normalised float32 [n, 3, size, size], channels last."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        # Repeated along a row, since arithmetic over a last axis of 3 is not vectorised.
        width = preprocessing.geometry.size_pixels
        mean, std = (
            torch.tensor(v).repeat(width, 1) for v in (preprocessing.mean, preprocessing.std)
        )
        self._gain, self._shift = (1 / (255 * std)).to(device), (-mean / std).to(device)

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels.float().mul_(self._gain).add_(self._shift).permute(0, 3, 1, 2)


class PlainOperators:
    """Runs on every device."""

    def __init__(
        self,
        tensors: Tensors,
        preprocessing: Preprocessing,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._tensors, self._device, self._dtype = tensors, device, dtype
        self._normalise = Normaliser(preprocessing, device)
        self._weights: dict[str, tuple[Tensor, Tensor]] = {}

    def prepare(self, layer: Convolution) -> None:
        weight, bias = folded_weights(layer, self._tensors)
        weight = weight.to(self._device, self._dtype, memory_format=torch.channels_last)
        self._weights[layer.name] = weight, bias.to(self._device, self._dtype)

    def enter(self, pixels: Tensor) -> Tensor:
        return self._normalise(pixels).to(self._dtype)

    def convolve(self, layer: Convolution, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        maps = functional.conv2d(maps, *self._weights[layer.name], layer.stride, layer.padding)
        if shortcut is not None:
            maps += shortcut
        return maps.relu_() if layer.relu else maps

    def pool(self, layer: MaxPool, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, layer.kernel, layer.stride, layer.padding)

    def leave(self, maps: Tensor) -> Tensor:
        return maps


def linear_function(
    weight: Tensor, bias: Tensor, relu: bool, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    weight, bias = weight.to(device, dtype), bias.to(device, dtype)

    def multiply(rows: Tensor) -> Tensor:
        rows = functional.linear(rows.to(dtype), weight, bias)
        return rows.relu_() if relu else rows

    return multiply
