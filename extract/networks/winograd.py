"""Wide 3x3 convolutions with half the multiplications: Winograd's F(4, 3), down the columns.

Four output rows come from six input rows as A[(G w) * (B x)], where * is six 1x3 convolutions
in place of twelve. B and A are applied to a whole map as one matrix product each. They are exact
in bfloat16, and the points 0, 1, -1, 1/2, -2 and infinity keep the rounding error small.
"""

import math

import torch
from torch import Tensor

from extract.networks.layers import Convolution

_TILE_ROWS = 4
_B = [
    [1, -1.5, -2, 1.5, 1, 0],
    [0, -1, 0.5, 2.5, 1, 0],
    [0, 1, -2.5, 0.5, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 0.5, -1, -0.5, 1, 0],
    [0, 1, -1.5, -2, 1.5, 1],
]
_G = [
    [1, 0, 0],
    [1 / 3, 1 / 3, 1 / 3],
    [-1 / 3, 1 / 3, -1 / 3],
    [-16 / 15, -8 / 15, -4 / 15],
    [1 / 15, -2 / 15, 4 / 15],
    [0, 0, 1],
]
_A = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 0.5, -2, 0],
    [0, 1, 1, 0.25, 4, 0],
    [0, 1, -1, 0.125, -8, 1],
]
_BIASED_TERM = 1  # A adds this term to every output row once.
_ROW_WINDOW = [0, 1], [1, 1], [1, 1], 1  # Padding, stride, dilation and groups.

_onednn = torch.ops.mkldnn


def repays_transforms(layer: Convolution) -> bool:
    """On large maps or few channels, the transforms cost more than they save."""
    work = layer.in_pixels**2 * layer.in_channels * layer.out_channels
    return (layer.kernel, layer.stride) == (3, 1) and layer.in_pixels <= 56 and work > 5e7


class WinogradConvolution:
    """A convolution and its ReLU, on one frame [1, channels, side, side], channels last."""

    def __init__(self, weight: Tensor, bias: Tensor, side: int, dtype: torch.dtype) -> None:
        tiles = math.ceil(side / _TILE_ROWS)
        split = torch.zeros(len(_B), tiles, tiles * _TILE_ROWS + 2)
        merge = torch.zeros(tiles * _TILE_ROWS, len(_B), tiles)
        for tile in range(tiles):
            top = tile * _TILE_ROWS
            split[:, tile, top : top + len(_B)] = torch.tensor(_B)
            merge[top : top + _TILE_ROWS, :, tile] = torch.tensor(_A)
        self._split = split[:, :, 1 : side + 1].flatten(0, 1).to(dtype)  # Less the padding rows.
        self._merge = merge[:side].flatten(1).to(dtype)

        out_channels, in_channels = weight.shape[:2]
        kernel_rows = weight.movedim(2, 0).reshape(3, -1)
        kernels = (torch.tensor(_G) @ kernel_rows).to(dtype)
        self._terms = [
            (
                _onednn._reorder_convolution_weight(
                    kernel.view(out_channels, in_channels, 1, 3),
                    *_ROW_WINDOW,
                    [1, in_channels, tiles, side],
                ),
                bias if term == _BIASED_TERM else None,
            )
            for term, kernel in enumerate(kernels)
        ]

    def __call__(self, maps: Tensor) -> Tensor:
        channels, side = maps.shape[1:3]
        rows = maps.permute(0, 2, 3, 1).view(side, -1)
        inputs = (self._split @ rows).view(len(_B), -1, side, channels).permute(0, 3, 1, 2)
        outputs = [
            _onednn._convolution_pointwise.default(term, *weights, *_ROW_WINDOW, "none", [], "")
            for term, weights in zip(inputs.split(1), self._terms, strict=True)
        ]
        terms = torch.cat(outputs).permute(0, 2, 3, 1).view(self._merge.shape[1], -1)
        return (self._merge @ terms).relu_().view(1, side, side, -1).permute(0, 3, 1, 2)
