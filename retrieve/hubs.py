"""Hubs are items that lie close to very many sentences, and so crowd out the right answer.

An item's hubness is the soft maximum of its cosines to a bank of training captions. Taking it off
the cosine gives, up to scale, the log of the chance that the item would pick this sentence.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

BANK_SENTENCES = 4096
_ITEMS_AT_ONCE = 256  # Their cosines then stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class HubBank:
    sentences: Tensor
    """Embeddings, [bank, dim]."""
    temperature: float
    typical: float = 0.0
    """The training items' mean hubness, so that a score stays near its cosine."""

    def hubness(self, items: Tensor) -> Tensor:
        """[items], from their embeddings [items, dim]."""
        scaled = (self.sentences / self.temperature).T
        parts = [(part @ scaled).logsumexp(1) for part in items.split(_ITEMS_AT_ONCE)]
        return self.temperature * torch.cat(parts) - self.typical
