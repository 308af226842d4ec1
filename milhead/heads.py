"""A head is a linear layer and a pooling. Several heads run as one matrix product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from milhead import losses
from milhead.bags import Bags, take
from milhead.options import Variant
from milhead.pooling import Pooling, find_pooling

ATTENTION_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Head:
    variant: Variant
    tensors: dict[str, Tensor]
    """`weight` [tags, dim], `bias` [tags] and the pooling's `log_parameter` [tags]. With attention
    also `attention_hidden` [2 × width, dim] and `attention_out` [tags, width]."""

    @classmethod
    def start(cls, variant: Variant, tag_shares: Tensor, feature_dim: int, seed: int) -> "Head":
        """A head that gives every frame its tag's share of the videos, `tag_shares` [tags]."""
        pooling, tag_count = find_pooling(variant.pooling), len(tag_shares)
        tensors = {
            "weight": torch.zeros(tag_count, feature_dim),
            "bias": tag_shares.cpu().clamp(1e-4, 0.1).logit(),
            "log_parameter": torch.full([tag_count], float(pooling.start)).log(),
        }
        if pooling.attention:
            generator = torch.Generator().manual_seed(seed)
            hidden = torch.randn(2 * ATTENTION_WIDTH, feature_dim, generator=generator)
            tensors["attention_hidden"] = hidden / feature_dim**0.5
            tensors["attention_out"] = torch.zeros(tag_count, ATTENTION_WIDTH)
        return cls(variant, tensors).to(tag_shares.device)

    @cached_property
    def pooling(self) -> Pooling:
        return find_pooling(self.variant.pooling)

    @property
    def parameter(self) -> Tensor:
        """The pooling's parameter for each tag: r, for learned pooling."""
        return self.tensors["log_parameter"].exp()

    def to(self, device: torch.device) -> "Head":
        """A copy, with no gradients."""
        copies = {name: each.detach().to(device, copy=True) for name, each in self.tensors.items()}
        return replace(self, tensors=copies)

    def attention(self, features: Tensor) -> Tensor:
        """Gated attention scores, [rows, tags]."""
        hidden = _product(features, self.tensors["attention_hidden"].to(features.dtype)).float()
        values, gates = hidden.chunk(2, dim=1)
        return linear(values.tanh() * gates.sigmoid(), self.tensors["attention_out"])


class Stack:
    """Heads over the same features. Neighbours that pool alike are also pooled together."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self.heads = list(heads)
        self._groups = [list(group) for _, group in groupby(heads, _what_is_shared)]

    def stacked(self, name: str) -> Tensor:
        """One tensor of every head: [heads, ...]."""
        return torch.stack([head.tensors[name] for head in self.heads])

    def linear(self, features: Tensor) -> Tensor:
        """The linear layers' outputs in float32: [rows, heads, tags]."""
        weights = torch.cat([head.tensors["weight"].to(features.dtype) for head in self.heads])
        bias = self.stacked("bias")
        return _product(features, weights).view(-1, *bias.shape) + bias

    def frame_logits(self, outputs: Tensor) -> Tensor:
        """From the linear layers' outputs, logits whose sigmoid is the relevance q."""
        if not any(head.variant.softmax for head in self.heads):
            return outputs
        return torch.cat(
            [
                losses.softmax_logits(part) if group[0].variant.softmax else part
                for group, part in self._by_group(outputs)
            ],
            dim=1,
        )

    def pool(self, logits: Tensor, features: Tensor, bags: Bags) -> Tensor:
        """log p for every video and tag: [videos, heads, tags]."""
        pooled = [_pool_all(group, part, features, bags) for group, part in self._by_group(logits)]
        return torch.cat(pooled, dim=1)

    def loss(self, logits: Tensor, features: Tensor, bags: Bags, targets: Tensor) -> Tensor:
        """Each video's loss, summed over tags: [videos, heads]. `targets` is bool [videos, tags].

        Only positive pairs of a video and a tag are pooled, and there are few of them.
        """
        videos, tags = targets.nonzero(as_tuple=True)
        pairs, rows = bags.select(videos)
        tag_of_row = pairs.per_row(tags)
        totals = []
        for group, part in self._by_group(logits):
            if group[0].variant.negatives == "bag":
                log_p = _pool_all(group, part, features, bags)
                negative = losses.negative_bag_loss(log_p, part, bags)
            else:
                negative = losses.negative_loss(part, bags)
            pooling, parameters = group[0].pooling, _parameters(group, features)
            pair_logits = part[rows, :, tag_of_row]
            chosen = (
                parameters[rows, :, tag_of_row] if pooling.attention else take(parameters.T, tags)
            )
            log_p = pooling.pool(pair_logits, pairs, chosen)
            weights = log_p.new_tensor([head.variant.instance_weight for head in group])
            positive = losses.positive_loss(log_p, pair_logits, pairs, weights)
            totals.append(negative.transpose(1, 2).index_put((videos, tags), positive).sum(1))
        return torch.cat(totals, dim=1)

    def _by_group(self, values: Tensor) -> Iterator[tuple[list[Head], Tensor]]:
        sizes = [len(group) for group in self._groups]
        parts = values.split(sizes, dim=1) if len(sizes) > 1 else [values]
        return zip(self._groups, parts, strict=True)


def product_rows(row_count: int) -> int:
    """The row count rounded up by at most a sixteenth, to one of a few sizes.

    oneDNN keeps a kernel of several megabytes for every shape of a 16-bit product that it has seen.
    """
    unit = 1 << max(row_count.bit_length() - 5, 4)
    return -(-row_count // unit) * unit


def _product(features: Tensor, weight: Tensor) -> Tensor:
    missing = product_rows(len(features)) - len(features)
    if not missing or features.dtype != torch.bfloat16:
        return linear(features, weight)
    return linear(pad(features, (0, 0, 0, missing)), weight)[: len(features)]


def _what_is_shared(head: Head) -> object:
    return head.pooling.pool, head.pooling.attention, head.variant.softmax, head.variant.negatives


def _parameters(group: list[Head], features: Tensor) -> Tensor:
    """[heads, tags], or with attention [rows, heads, tags]."""
    if group[0].pooling.attention:
        return torch.stack([head.attention(features) for head in group], dim=1)
    return torch.stack([head.tensors["log_parameter"] for head in group]).exp()


def _pool_all(group: list[Head], logits: Tensor, features: Tensor, bags: Bags) -> Tensor:
    pooling, parameters = group[0].pooling, _parameters(group, features)
    if not pooling.attention:
        parameters = parameters.expand(len(bags), -1, -1)
    return pooling.pool(logits, bags, parameters)
