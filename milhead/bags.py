"""Bags of different lengths, stored back to back, with no padding to mask or pay for."""

from functools import cached_property

import torch
from torch import Tensor


class Bags:
    """Says which rows belong to which bag, and reduces over each bag's rows.

    Reductions take `[rows, ...]` and give `[bags, ...]`. Every bag has at least one row.
    """

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum(0) - lengths
        self.bag_of_row = torch.repeat_interleave(lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def positions(self) -> Tensor:
        """Each row's place in its bag, from 0."""
        rows = torch.arange(len(self.bag_of_row), device=self.lengths.device)
        return rows - self.per_row(self.starts)

    def select(self, chosen: Tensor) -> tuple["Bags", Tensor]:
        """The chosen bags, in that order and with any repeats, and the rows that they hold."""
        bags = Bags(self.lengths[chosen])
        return bags, bags.per_row(self.starts[chosen]) + bags.positions

    def per_row(self, values: Tensor) -> Tensor:
        """Repeat each bag's value for its rows: `[bags, ...]` to `[rows, ...]`."""
        return take(values, self.bag_of_row)

    def counts(self, like: Tensor) -> Tensor:
        """The lengths, shaped to broadcast against a reduction of `like`."""
        return _broadcastable(self.lengths, like).to(like.dtype)

    def sum(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(len(self), *values.shape[1:])
        if values.is_cuda:  # See `take`.
            return totals.index_put((self.bag_of_row,), values, accumulate=True)
        return totals.index_add(0, self.bag_of_row, values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.counts(values)

    def max(self, values: Tensor) -> Tensor:
        index = _broadcastable(self.bag_of_row, values).expand_as(values)
        lowest = values.new_full((len(self), *values.shape[1:]), -torch.inf)
        return lowest.scatter_reduce(0, index, values, "amax")

    def logsumexp(self, values: Tensor) -> Tensor:
        peak = self.max(values.detach())
        return self.sum((values - self.per_row(peak)).exp()).log() + peak

    def logmeanexp(self, values: Tensor) -> Tensor:
        return self.logsumexp(values) - self.counts(values).log()

    def log_softmax(self, values: Tensor) -> Tensor:
        """Log weights that sum to one within each bag: `[rows, ...]`."""
        return values - self.per_row(self.logsumexp(values))

    def ranks(self, values: Tensor) -> Tensor:
        """Each value's rank within its bag, 0 for the largest: `[rows, ...]`."""
        by_value = values.argsort(dim=0, descending=True, stable=True)
        order = by_value.gather(0, self.bag_of_row[by_value].argsort(dim=0, stable=True))
        positions = _broadcastable(self.positions, values).expand_as(order)
        return torch.empty_like(order).scatter_(0, order, positions)


def take(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, by the operator whose gradient adds in a fixed order, so that runs repeat."""
    return values[rows] if values.is_cuda else values.index_select(0, rows)


def _broadcastable(vector: Tensor, like: Tensor) -> Tensor:
    return vector.view(-1, *[1] * (like.dim() - 1))
