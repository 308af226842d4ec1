"""Losses over a batch of items x and sentences y, all of unit length.

`owners` [sentences] gives each sentence's row in x. Each loss is divided by the number of
sentences, which is the number of matching pairs.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

HARDEST_NEGATIVES = 50
ALPHA_1, ALPHA_3 = 2.0, 0.2


def dspe(
    x: Tensor, y: Tensor, owners: Tensor, margin: float, alpha_4: float, k: int = HARDEST_NEGATIVES
) -> Tensor:
    """ΣH(x, y⁺, y⁻) + α₁ ΣH(y, x⁺, x⁻) + α₃ ΣH(y, y⁺, y⁻) + α₄ Σd(x, y⁺)

    DSPE has α₄ = 0, and DSPE++ does not. The term between items is left out: its α₂ is 0 in all
    the paper's settings.
    """
    across, among_sentences = _distances(x, y), _distances(y, y)
    matches = one_hot(owners, len(x)).T.bool()  # [items, sentences]
    are_siblings = owners[:, None] == owners
    is_another = ~torch.eye(len(y), dtype=torch.bool, device=y.device)
    total = (
        _hinges(across, matches, ~matches, margin, k)
        + ALPHA_1 * _hinges(across.T, matches.T, ~matches.T, margin, k)
        + ALPHA_3 * _hinges(among_sentences, are_siblings & is_another, ~are_siblings, margin, k)
        + alpha_4 * across[matches].sum()
    )
    return total / len(y)


def info_nce(x: Tensor, y: Tensor, owners: Tensor, temperature: float) -> Tensor:
    """The mean of two cross-entropies over cosines / temperature: a sentence picks its item among
    the items, and the item picks that sentence among the sentences of other items.
    """
    logits = y @ x.T / temperature  # [sentences, items]
    matches = one_hot(owners, len(x)).bool()
    own = logits.gather(1, owners[:, None])[:, 0]
    # A finite stand-in for −∞ keeps the gradient finite where a batch has one item.
    rivals = logits.masked_fill(matches, -1e4).logsumexp(0)[owners]
    return (cross_entropy(logits, owners) + (torch.logaddexp(own, rivals) - own).mean()) / 2


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean, [a, b]. The floor keeps the root's gradient finite."""
    return (2 - 2 * a @ b.T).clamp_min(1e-8).sqrt()


def _hinges(
    distances: Tensor, is_positive: Tensor, is_negative: Tensor, margin: float, k: int
) -> Tensor:
    """ΣH(a, p, n) = Σ max(0, m + d(a, p) − d(a, n)), over each pair's k most violated negatives.

    Rows are anchors. Whatever the positive, those negatives are the anchor's k nearest.
    """
    of_negatives = distances.masked_fill(~is_negative, torch.inf)
    nearest = of_negatives.topk(min(k, distances.shape[1]), largest=False, sorted=False).values
    anchors, positives = is_positive.nonzero(as_tuple=True)
    return (margin + distances[anchors, positives, None] - nearest[anchors]).relu().sum()
