"""Poolings: from the frames of a video to the probability p that the video has a tag.

A pooling takes frame logits z `[rows, ...]`, their `Bags`, and one parameter, and gives
log p `[bags, ...]`. Below, q = sigmoid(z) is a frame's relevance and N the bag's length. All work
in log space, because q^r underflows for ordinary logits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from extract.errors import InputError
from milhead.bags import Bags


@dataclass(frozen=True)
class Pooling:
    """A pooling function and the parameter that it takes."""

    name: str
    pool: Callable[[Tensor, Bags, Tensor], Tensor]
    """`pool(logits, bags, parameter)`, where the parameter has the shape of the result."""
    start: float = 1.0
    """The parameter's first value. It is positive, and there is one for each tag."""
    learned: bool = False
    """Whether training moves the parameter, which it does through its logarithm."""
    attention: bool = False
    """Whether the parameter is instead a gated attention score, with the shape of the logits."""


def generalised_mean(logits: Tensor, bags: Bags, r: Tensor) -> Tensor:
    """p = (mean q^r)^(1/r): the mean at r = 1, and towards the maximum as r grows."""
    return bags.logmeanexp(bags.per_row(r) * logsigmoid(logits)) / r


def maximum(logits: Tensor, bags: Bags, _: Tensor) -> Tensor:
    """p = max q."""
    return logsigmoid(bags.max(logits))


def noisy_or(logits: Tensor, bags: Bags, _: Tensor) -> Tensor:
    """p = 1 − Π(1 − q), which is Σq where every q is tiny."""
    total = bags.sum(softplus(logits))
    exact = torch.log(-torch.expm1(-total.clamp_min(1e-6)))
    return torch.where(total > 1e-6, exact, bags.logsumexp(logits))


def log_sum_exp(logits: Tensor, bags: Bags, r: Tensor) -> Tensor:
    """p = sigmoid(log(mean exp(r z)) / r)."""
    return logsigmoid(bags.logmeanexp(bags.per_row(r) * logits) / r)


def linear_softmax(logits: Tensor, bags: Bags, _: Tensor) -> Tensor:
    """p = Σq² / Σq."""
    log_q = logsigmoid(logits)
    return bags.logsumexp(2 * log_q) - bags.logsumexp(log_q)


def auto_pool(logits: Tensor, bags: Bags, alpha: Tensor) -> Tensor:
    """p = Σ q softmax(α q)."""
    log_weights = bags.log_softmax(bags.per_row(alpha) * logits.sigmoid())
    return bags.logsumexp(logsigmoid(logits) + log_weights)


def top_k(logits: Tensor, bags: Bags, divisor: Tensor) -> Tensor:
    """p = sigmoid(mean of the k largest z), with k = ⌈N / divisor⌉."""
    k = (bags.counts(logits) / divisor).ceil().minimum(bags.counts(logits))
    return logsigmoid(bags.sum(logits * (bags.ranks(logits) < bags.per_row(k))) / k)


def gated_attention(logits: Tensor, bags: Bags, attention: Tensor) -> Tensor:
    """p = sigmoid(Σ z softmax(a)), with a = w·(tanh(Vx) ⊙ sigmoid(Ux)) for frame features x."""
    return logsigmoid(bags.sum(logits * bags.log_softmax(attention).exp()))


POOLINGS = {
    pooling.name: pooling
    for pooling in (
        Pooling("learned", generalised_mean, learned=True),
        Pooling("max", maximum),
        Pooling("mean", generalised_mean),
        Pooling("fixed-r", generalised_mean, start=8),
        Pooling("noisy-or", noisy_or),
        Pooling("log-sum-exp", log_sum_exp),
        Pooling("linear-softmax", linear_softmax),
        Pooling("auto-pool", auto_pool, learned=True),
        Pooling("top-k", top_k, start=8),
        Pooling("attention", gated_attention, attention=True),
    )
}


def register_pooling(pooling: Pooling) -> None:
    """Make your own pooling known by its name to training, ablation and saved models."""
    POOLINGS[pooling.name] = pooling


def find_pooling(name: str) -> Pooling:
    """A registered pooling. `NAME:VALUE` sets its parameter, as in `fixed-r:4`."""
    base, colon, value = name.partition(":")
    if base not in POOLINGS:
        raise InputError(
            f'no pooling is named "{name}"; choose from {", ".join(POOLINGS)}, '
            "or add your own in Python with milhead.register_pooling"
        )
    if not colon:
        return POOLINGS[base]
    if base in ("max", "mean", "noisy-or", "linear-softmax", "attention"):
        raise InputError(f'pooling "{name}": {base} has no parameter to set; write "{base}"')
    try:
        start = float(value)
    except ValueError:
        start = math.nan
    if not 0.01 <= start <= 1000:
        raise InputError(f'pooling "{name}": write a number from 0.01 to 1000 after the colon')
    return replace(POOLINGS[base], name=name, start=start)
