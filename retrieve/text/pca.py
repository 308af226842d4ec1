"""Principal components of a matrix too large for an exact or a scikit-learn solver in minutes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import linear

from extract.networks.devices import fastest_float

_PASSES = 2
_SPARE_DIRECTIONS = 200
_BLOCK_ROWS = 2048
_BULK_ROWS = 256
_BULK_PRODUCTS = 10**11  # Less work than this is quick in float32.
_LEAST_VARIANCE = 1e-6  # As a share of the largest. Below it is rounding.


@dataclass(frozen=True)
class Projection:
    mean: Tensor  # [width] float32
    axes: Tensor  # [dim, width] float16, by falling variance
    _converted: dict[tuple[torch.device, torch.dtype], Tensor] = field(default_factory=dict)

    def __call__(self, rows: Tensor, device: torch.device) -> Tensor:
        """[n, width] to [n, dim], both float32 on the CPU."""
        dtype = _bulk_float(device) if len(rows) >= _BULK_ROWS else torch.float32
        if len(rows) == 1:  # Bound by memory, and converting the axes would take ten times as long.
            dtype = self.axes.dtype
        if (device, dtype) not in self._converted:
            self._converted[device, dtype] = self.axes.to(device, dtype)
        centred = (rows - self.mean).to(device, dtype)
        return linear(centred, self._converted[device, dtype]).float().cpu()


def fit_projection(rows: Tensor, dim: int, seed: int, device: torch.device) -> Projection:
    """At most `dim` axes of rows [n, width]; fewer, or none, if the rows span fewer.

    Subspace iteration (Halko et al., 2011): Q ← orthonormal(XᵀXQ), then exact PCA within Q. It
    starts from random rows of X, which saves half a pass, and is exact if those are all the rows.
    """
    mean = torch.stack([block.float().sum(0) for block in rows.split(256)]).sum(0) / len(rows)
    size = min(dim + _SPARE_DIRECTIONS, *rows.shape)
    dtype = _bulk_float(device) if rows.numel() * size >= _BULK_PRODUCTS else torch.float32

    def products(basis: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the centred X [block, width] and of XQ [block, size]."""
        basis, centre = basis.to(device, dtype), mean.to(device, dtype)
        buffer = torch.empty_like(rows[:_BLOCK_ROWS], device=device, dtype=dtype)
        for block in rows.split(_BLOCK_ROWS):
            centred = buffer[: len(block)].copy_(block).sub_(centre)
            yield centred, linear(centred, basis)

    chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:size]
    basis = rows[chosen] - mean  # [size, width]: Qᵀ
    for _ in range(1 if size == len(rows) else _PASSES):
        if size < len(rows):
            image = torch.zeros_like(basis, device=device)
            for centred, scores in products(basis):
                image += scores.T @ centred
            basis = image.cpu()
        basis = torch.linalg.qr(basis.T).Q.T
    scatter = torch.zeros(size, size, device=device)
    for _, scores in products(basis):
        scatter.addmm_(scores.T.float(), scores.float())
    variances, rotation = torch.linalg.eigh(scatter.cpu() / len(rows))
    rank = int((variances > max(_LEAST_VARIANCE * float(variances[-1]), 1e-10)).sum())
    axes = rotation.flip(1)[:, : min(dim, rank)].T @ basis
    return Projection(mean, axes.half().contiguous())


def _bulk_float(device: torch.device) -> torch.dtype:
    return fastest_float(device) if device.type == "cpu" else torch.float32
