"""R@K and the median rank, from captions to items and back."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extract.store.tables import expand_spans
from retrieve.captions import Captions
from retrieve.items import Items
from retrieve.pairing import described_items
from retrieve.ranking import Hits, ranks_in, recalls, rows_at_once
from retrieve.searching.embedding import Embedded
from retrieve.text.words import split_words


@dataclass(frozen=True)
class Ranks:
    r1: float
    r5: float
    r10: float
    median_rank: float | None
    """None where half the queries or more have no right answer."""

    @classmethod
    def of(cls, ranks: NDArray[np.float64]) -> "Ranks":
        median = float(np.median(ranks))
        return cls(**recalls(ranks), median_rank=median if np.isfinite(median) else None)

    def to_json(self) -> dict[str, float | None]:
        return asdict(self)


@dataclass(frozen=True, eq=False)
class Questions:
    """Captions, the items among which they are looked for, and the right answers."""

    captions: Captions
    items: Items
    s_loc: str | None
    """The kind that decides a hit, or None where no caption has true boxes."""
    hits: Hits
    """(texts, items)"""
    asking_items: NDArray[np.int64]
    """The queries from item to text: the item that best stands for each subject. Rising."""
    lost_count: int
    """Subjects that no item stands for. Each is a miss, both ways."""

    @classmethod
    def of(cls, captions: Captions, items: Items) -> "Questions":
        subjects, s_loc = captions.subjects, None
        if items.tubes is not None and any(subject.track for subject in subjects):
            s_loc = "strict" if any(subject.clip_seconds for subject in subjects) else "span"
            found = [described_items(one, items, strict=s_loc == "strict") for one in subjects]
            answers, counts = np.concatenate(found), np.array(list(map(len, found)))
            firsts = counts.cumsum() - counts
        else:  # All of a video's items, without a loop over a million stills.
            videos = np.array([subject.video for subject in subjects], np.int64)
            answers, firsts = np.arange(len(items)), items.videos.searchsorted(videos)
            counts = items.videos.searchsorted(videos, "right") - firsts
        owners = captions.subject_of
        hits = (
            np.repeat(np.arange(len(owners)), counts[owners]),
            answers[expand_spans(firsts[owners], counts[owners])],
        )
        asking = np.unique(answers[firsts[counts > 0]])
        return cls(captions, items, s_loc, hits, asking, int(np.count_nonzero(counts == 0)))

    @cached_property
    def _first_alike(self) -> NDArray[np.int64]:
        """For each text, the first with the same words."""
        first_of: dict[str, int] = {}
        wordings = (" ".join(split_words(text)) for text in self.captions.texts)
        return np.array([first_of.setdefault(each, at) for at, each in enumerate(wordings)])

    def highest_r1(self) -> float:
        """From text to item. A caption that several subjects share can put only one first."""
        pairs, counts = np.unique(
            np.stack([self._first_alike, self.captions.subject_of]), axis=1, return_counts=True
        )
        starts = np.unique(pairs[0], return_index=True)[1]
        return float(np.maximum.reduceat(counts, starts).sum() / counts.sum())

    def rank(self, texts: Tensor, embedded: Embedded) -> tuple[Ranks, Ranks]:
        """From text to item, and from item to text, given the vectors of both."""
        embedded = replace(embedded, vectors=embedded.vectors.to(texts.device))
        parts = texts.split(rows_at_once(len(embedded.vectors)))
        to_item = ranks_in(map(embedded.scores, parts), self.hits)
        # Another item's copy of an item's own caption is no wrong answer.
        firsts, wordings = np.unique(self._first_alike, return_inverse=True)
        asks = np.isin(self.hits[1], self.asking_items)
        hits = self.asking_items.searchsorted(self.hits[1][asks]), wordings[self.hits[0][asks]]
        to_text = ranks_in(_scores_by_item(texts[firsts], embedded, self.asking_items), hits)
        return Ranks.of(to_item), Ranks.of(np.append(to_text, [np.inf] * self.lost_count))


def _scores_by_item(
    texts: Tensor, embedded: Embedded, items: NDArray[np.int64]
) -> Iterator[Tensor]:
    """[items, texts], a few items at a time."""
    all_counts = np.diff(embedded.offsets)
    for start, stop in pairwise([*range(0, len(items), rows_at_once(len(texts))), len(items)]):
        counts = all_counts[items[start:stop]]
        rows = expand_spans(embedded.offsets[items[start:stop]], counts)
        few = Embedded(
            embedded.vectors[rows], np.append(0, counts.cumsum()), embedded.spans_seconds[rows]
        )
        yield torch.cat([few.scores(part).T for part in texts.split(rows_at_once(len(rows)))], 1)
