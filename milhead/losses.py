"""The bag loss and the bag + instance loss (BIL), for one tag in one video.

Each takes frame logits z `[rows, ...]` with their `Bags` and gives a loss `[bags, ...]`.
q = sigmoid(z) is a frame's relevance, and p the pooled probability.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from milhead.bags import Bags


def positive_loss(log_p: Tensor, logits: Tensor, bags: Bags, weight: Tensor | float) -> Tensor:
    """L = ℓ + λ (ℓ − mean R)², with ℓ = −log p. λ is `weight`: 1 for BIL and 0 for BL.

    R = −u log q − (1 − u) log(1 − q) takes each frame's own verdict, u = [q ≥ 0.5], as its label.
    """
    bag_loss = -log_p
    instance_losses = softplus(torch.where(logits >= 0, -logits, logits))
    return bag_loss + weight * (bag_loss - bags.mean(instance_losses)) ** 2


def negative_loss(logits: Tensor, bags: Bags) -> Tensor:
    """L = mean −log(1 − q). Every frame of a negative video is negative, so nothing is pooled."""
    return bags.mean(_QuickSoftplus.apply(logits))


def negative_bag_loss(log_p: Tensor, logits: Tensor, bags: Bags) -> Tensor:
    """L = −log(1 − p), the plain cross-entropy of the bag.

    Where p rounds to 1 this has no gradient left, and the frames' own losses stand in for it.
    """
    saturated = -1e-6
    exact = -torch.log(-torch.expm1(log_p.clamp_max(saturated)))
    return torch.where(log_p < saturated, exact, bags.max(softplus(logits)))


def softmax_logits(logits: Tensor) -> Tensor:
    """Logits whose sigmoid is the softmax of `logits` over the last axis, the tags.

    With these, every pooling and loss also serves sets that have one class a video.
    """
    log_q = logits.log_softmax(-1)
    is_best = torch.zeros_like(log_q, dtype=torch.bool).scatter_(-1, log_q.argmax(-1, True), True)
    others = log_q.masked_fill(is_best, -torch.inf)
    # Only the best tag's q can be near 1, where 1 − q must be summed from the others.
    log_rest = torch.where(is_best, others.logsumexp(-1, True), torch.log1p(-others.exp()))
    return log_q - log_rest


class _QuickSoftplus(torch.autograd.Function):
    """Softplus for every frame and tag. torch's own spends its time in log1p, on digits of tiny
    losses that nothing needs. The gradient is exact."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(logits)
        return logits.clamp(-40, 40).exp_().add_(1).log_().clamp_min_(logits)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (logits,) = ctx.saved_tensors
        return logits.sigmoid().mul_(gradient)
