"""Hubs are items that lie close to very many sentences, and so crowd out the right answer.

An item's hubness is the soft maximum of its cosines to a bank of training captions. Taking it off
the cosine gives, up to scale, the log of the chance that the item would pick this sentence.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from retrieve.branches import Branches
from retrieve.inputs import Inputs
from retrieve.recipes import TEMPERATURE

BANK_SENTENCES = 4096
_TYPICAL_ITEMS = 1024
_ITEMS_AT_ONCE = 256  # Their cosines then stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class HubBank:
    """Adds one value to each embedding, so that a dot product is the cosine less the hubness."""

    sentences: Tensor
    """Embeddings, [bank, dim]."""
    temperature: float
    typical: float = 0.0
    """The training items' mean hubness, so that a score stays near its cosine."""

    @classmethod
    def of_training(cls, branches: Branches, items: Inputs, texts: Inputs) -> "HubBank":
        bank = cls(branches.text.embed(texts.evenly(BANK_SENTENCES)), TEMPERATURE)
        hubness = bank.hubness(branches.item.embed(items.evenly(_TYPICAL_ITEMS)))
        return replace(bank, typical=float(hubness.mean()))

    def hubness(self, items: Tensor) -> Tensor:
        """[items], from their embeddings [items, dim]."""
        scaled = (self.sentences / self.temperature).T
        parts = [(part @ scaled).logsumexp(1) for part in items.split(_ITEMS_AT_ONCE)]
        return self.temperature * torch.cat(parts) - self.typical

    def extend_items(self, items: Tensor) -> Tensor:
        return torch.cat([items, -self.hubness(items)[:, None]], dim=1)

    def extend_texts(self, texts: Tensor) -> Tensor:
        return pad(texts, (0, 1), value=1.0)
