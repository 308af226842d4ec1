"""The hybrid Gaussian-Laplacian mixture model of Klein et al. (2015), fitted by EM.

Shapes: n points, K components, D dimensions. Each (k, d) follows one of two families:

    Laplacian  ℓ = −ln(2s) − |x − m| / s
    Gaussian   g = −½ ln(2πσ²) − (x − μ)² / (2σ²)
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

COMPONENTS = 30
ITERATIONS = 10
FLOOR = 0.001  # Of s and σ².
_LEAST_WEIGHT = 1e-20  # Keeps ln τ and 1/√τ finite for a component that has lost all its points.
_LEAST_POSTERIOR = 1e-20  # Smaller ones count for nothing, and denormal products are slow.
_BLOCK_POINTS = 512  # A block's temporaries stay in the CPU's cache.


@dataclass(frozen=True)
class Mixture:
    weight: Tensor  # [K]: τ
    is_laplacian: Tensor  # [K, D]: b
    location: Tensor  # [K, D]: m where b, else μ
    scale: Tensor  # [K, D]: s where b, else σ

    def log_joint(self, points: Tensor) -> Tensor:
        """ln τ_k + Σ_d [bℓ + (1 − b)g], from [n, D] to [n, K]."""
        b, scale = self.is_laplacian, self.scale
        normaliser = torch.where(b, 2 * scale, math.sqrt(2 * math.pi) * scale).log().sum(1)
        linear, quadratic = b / scale, ~b / (2 * scale**2)
        cost = points.new_empty(len(points), len(scale))
        for rows, k in _blocks(*cost.shape):
            distance = (points[rows] - self.location[k]).abs_()
            cost[rows, k] = distance @ linear[k] + distance.square() @ quadratic[k]
        return self.weight.log() - normaliser - cost

    def posteriors(self, points: Tensor) -> Tensor:
        """The E step: T = softmax_k of the log joint, [n, K]."""
        posteriors = self.log_joint(points).softmax(1)
        return posteriors.masked_fill(posteriors < _LEAST_POSTERIOR, 0)


def fit_mixture(points: Tensor, seed: int) -> Mixture:
    """The paper's mixture for points [n, D]. Fewer than 30 points get a component each."""
    mixture = initial_mixture(points, min(COMPONENTS, len(points)), seed)
    order = sort_dimensions(points)
    for _ in range(ITERATIONS):
        mixture = maximise(points, order, mixture.posteriors(points))
    return mixture


def initial_mixture(points: Tensor, components: int, seed: int) -> Mixture:
    """Uniform τ, m = μ = random points, the s and σ² of all points, random b."""
    generator = torch.Generator().manual_seed(seed)
    location = points[torch.randperm(len(points), generator=generator)[:components]]
    b = torch.rand(location.shape, generator=generator) < 0.5
    s = (points - points.median(0).values).abs().mean(0).clamp(min=FLOOR)
    variance = points.var(0, correction=0).clamp(min=FLOOR)
    weight = points.new_full([components], 1 / components)
    return Mixture(weight, b, location, torch.where(b, s, variance.sqrt()))


def sort_dimensions(points: Tensor) -> Tensor:
    """[D, n]: the points' order along each dimension, which is the same in every iteration."""
    return torch.from_numpy(np.argsort(points.T.contiguous().numpy()))


def maximise(points: Tensor, order: Tensor, posteriors: Tensor) -> Mixture:
    """The M step, from points [n, D], their `sort_dimensions` and T [n, K]. With W = Σ_i T:

    τ = W/n;  μ = ΣTx/W;  σ² = ΣT(x − μ)²/W;  m = weighted median;  s = ΣT|x − m|/W;
    b = ΣTℓ > ΣTg, after s and σ² are floored.
    """
    total = posteriors.sum(0).clamp(min=_LEAST_WEIGHT * len(points))  # [K]: W
    share = (posteriors / total).T.contiguous()  # [K, n]: T/W
    mean, median = share @ points, weighted_medians(points, order, posteriors)
    squared, absolute = torch.zeros_like(mean), torch.zeros_like(mean)
    for rows, k in _blocks(*posteriors.shape):
        squared[k] += share[k, rows] @ (points[rows] - mean[k]).square_()
        absolute[k] += share[k, rows] @ (points[rows] - median[k]).abs_()
    variance, s = squared.clamp(min=FLOOR), absolute.clamp(min=FLOOR)
    laplacian = -(2 * s).log() - absolute / s  # ΣTℓ/W
    gaussian = -(2 * math.pi * variance).log() / 2 - squared / (2 * variance)  # ΣTg/W
    b = laplacian > gaussian
    return Mixture(
        total / len(points), b, torch.where(b, median, mean), torch.where(b, s, variance.sqrt())
    )


def weighted_medians(points: Tensor, order: Tensor, posteriors: Tensor) -> Tensor:
    """[K, D]: the first x in sorted order whose cumulative T reaches W/2."""
    by_component = posteriors.T.contiguous()
    medians = []
    for d, ascending in enumerate(order):
        cumulative = by_component.gather(1, ascending.expand_as(by_component)).cumsum_(1)  # [K, n]
        first = torch.searchsorted(cumulative, cumulative[:, -1:] / 2)[:, 0]
        medians.append(points[ascending[first], d])
    return torch.stack(medians, 1)


def _blocks(points: int, components: int) -> Iterator[tuple[slice, int]]:
    for start in range(0, points, _BLOCK_POINTS):
        for k in range(components):
            yield slice(start, start + _BLOCK_POINTS), k
