"""Bring features of any backbone or layer to one scale, so that one training recipe fits all."""

from dataclasses import dataclass

import torch
from torch import Tensor

# In a few hand-made columns the length of a row is information, not brightness or contrast.
_MIN_DIM_FOR_UNIT_LENGTH = 32
_CHUNK_VALUES = 2**18  # Every pass over a chunk stays in the CPU's cache.


@dataclass(frozen=True)
class Normaliser:
    """x ← scale · (unit(sign(x) √|x|) − centre), which has mean 0 and mean square 1."""

    centre: Tensor
    """[dim]"""
    scale: Tensor
    """A scalar."""

    @classmethod
    def fit(cls, sample: Tensor) -> "Normaliser":
        """From some training frames, `[rows, dim]`."""
        chunks = sample.split(_chunk_rows(sample))
        centre = torch.stack([_directions(chunk).sum(0) for chunk in chunks]).sum(0) / len(sample)
        squares = torch.stack([(_directions(chunk) - centre).square().sum() for chunk in chunks])
        return cls(centre, (squares.sum() / sample.numel()).clamp_min(1e-12).rsqrt())

    def __call__(self, features: Tensor) -> Tensor:
        """Normalised float32 features. Gradients pass through."""
        return (_directions(features) - self.centre) * self.scale

    def overwrite(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        """Normalise 16-bit features into their own memory, as the 16-bit type `dtype`."""
        result, rows = features.view(dtype), _chunk_rows(features)
        for source, target in zip(features.split(rows), result.split(rows), strict=True):
            target.copy_(self(source))
        return result

    def to(self, device: torch.device) -> "Normaliser":
        return Normaliser(self.centre.to(device), self.scale.to(device))


def _directions(features: Tensor) -> Tensor:
    values = features.float()
    # The signed square root, written so that its gradient at 0 is finite.
    roots = values * values.abs().clamp_min_(1e-8).rsqrt_()
    if features.shape[1] < _MIN_DIM_FOR_UNIT_LENGTH:
        return roots
    return roots * roots.norm(dim=1, keepdim=True).clamp_min(1e-12).reciprocal()


def _chunk_rows(features: Tensor) -> int:
    values = _CHUNK_VALUES if features.device.type == "cpu" else 2**26
    return max(1, values // features.shape[1])
