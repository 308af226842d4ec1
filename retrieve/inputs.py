"""From feature rows and from sentences to what a branch takes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from extract.store.tables import expand_spans
from retrieve.text.features import TextFeatures
from retrieve.text.words import split_words

MOST_STEPS = 128
"""A GRU reads this many of an item's rows, evenly spaced, or of a sentence's first words."""
MOST_WORDS = 30_000
SENTENCES_AT_ONCE = 16_384


@dataclass(frozen=True, eq=False)
class Inputs:
    """Items or sentences: what is computed once, and the sequences that trained layers read."""

    fixed: Tensor
    """float16 [n, dim], where dim may be 0."""
    steps: Tensor
    """Feature rows or word numbers, back to back. Empty if no layer reads them."""
    lengths: Tensor
    """[n]"""

    def __len__(self) -> int:
        return len(self.fixed)

    @cached_property
    def _starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def take(self, indices: Tensor, device: torch.device) -> "Inputs":
        lengths = self.lengths[indices]
        steps = self.steps[expand_spans(self._starts[indices].numpy(), lengths.numpy())]
        return Inputs(self.fixed[indices].to(device), steps.to(device), lengths.to(device))

    def evenly(self, most: int) -> "Inputs":
        count = min(most, len(self))
        return self.take(torch.arange(count) * len(self) // count, self.fixed.device)

    @classmethod
    def join(cls, parts: Sequence["Inputs"]) -> "Inputs":
        columns = zip(*((part.fixed, part.steps, part.lengths) for part in parts), strict=True)
        return cls(*map(torch.cat, columns))


def item_inputs(
    features: np.ndarray, offsets: np.ndarray, columns: Sequence[slice], aggregation: Sequence[str]
) -> Inputs:
    """Item i is rows `offsets[i]:offsets[i + 1]`. Each block of a row is scaled to unit length."""
    stored, counts = torch.from_numpy(features), np.diff(offsets)
    rows = torch.cat([normalize(stored[:, block].float()) for block in columns], dim=1)
    is_single = len(rows) == len(counts)
    pooled = [
        rows if is_single else torch.segment_reduce(rows, name, lengths=torch.from_numpy(counts))
        for name in aggregation
        if name != "gru"
    ]
    lengths = np.minimum(counts, MOST_STEPS if "gru" in aggregation else 0)
    owners = np.repeat(np.arange(len(counts)), lengths)
    places = expand_spans(np.zeros_like(lengths), lengths)
    steps = rows[offsets[owners] + places * counts[owners] // lengths[owners]]
    fixed = torch.cat([torch.empty(len(counts), 0), *pooled], dim=1)
    return Inputs(fixed.half(), steps.half(), torch.from_numpy(lengths))


def common_words(sentences: Sequence[str]) -> list[str]:
    """The sentences' words, the most frequent first, up to `MOST_WORDS`."""
    counts = Counter(word for sentence in sentences for word in split_words(sentence))
    return [word for word, _ in counts.most_common(MOST_WORDS)]


def fixed_features(encoder: TextFeatures, sentences: Sequence[str]) -> Tensor:
    """float16 [sentences, dim], without ever holding them all in float32."""
    features = torch.empty(len(sentences), encoder.dim, dtype=torch.float16)
    for start in range(0, len(sentences), SENTENCES_AT_ONCE):
        part = slice(start, start + SENTENCES_AT_ONCE)
        features[part] = encoder(sentences[part])
    return features


def text_inputs(
    sentences: Sequence[str], fixed: Sequence[Tensor], word_numbers: Mapping[str, int]
) -> Inputs:
    """`fixed` holds the sentences' `fixed_features`. Unknown words are skipped."""
    numbered = [
        [word_numbers[word] for word in split_words(sentence) if word in word_numbers][:MOST_STEPS]
        for sentence in sentences
    ]
    none = torch.empty(len(sentences), 0, dtype=torch.float16)
    return Inputs(
        fixed[0] if len(fixed) == 1 else torch.cat([none, *fixed], dim=1),
        torch.tensor([number for numbers in numbered for number in numbers], dtype=torch.long),
        torch.tensor(list(map(len, numbered)), dtype=torch.long),
    )
