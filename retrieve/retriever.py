"""A trained retriever: sentences and items in, vectors out. A score is their dot product."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from extract.errors import InputError
from extract.settings import FeatureSettings
from retrieve.branches import Branches
from retrieve.fitting import Check
from retrieve.hubs import HubBank
from retrieve.inputs import SENTENCES_AT_ONCE, fixed_features, item_inputs, text_inputs
from retrieve.items import Items, Kind
from retrieve.recipes import Architecture
from retrieve.text.features import TextFeatures
from retrieve.text.sentences import SentenceEncoder


@dataclass(frozen=True)
class TrainingRecord:
    recipe: str
    """In words."""
    seed: int
    captions_source: str
    caption_counts: dict[str, int]
    item_counts: dict[str, int]
    """Of train and val."""
    history: list[Check]
    kept: Check
    longest_seconds: float | None = None
    """Of the whole videos that it was trained and validated on."""


@dataclass(frozen=True)
class KnownVideos:
    """The captioned videos at the time of training, so that no test is run on what it has seen."""

    names: list[str]
    fingerprints: list[str]
    """Empty texts for features that other software made."""
    splits: list[str]
    """A video that has clips in several splits has a row for each."""
    clips: list[tuple[int, float, float]] = field(default_factory=list)
    """A row, and a clip's first and last second. A row with no clip stands for the whole video."""


@dataclass(frozen=True, eq=False)
class Retriever:
    architecture: Architecture
    branches: Branches
    encoders: dict[str, TextFeatures]
    """The fixed text features, in the order of `architecture.text`."""
    words: list[str]
    """Of the training captions."""
    hubs: HubBank | None
    kind: Kind
    """What it was trained on."""
    block_dims: dict[str, int]
    settings: FeatureSettings | None
    """None for features that other software made."""
    training: TrainingRecord
    folder: Path | None = None
    digest: str = ""
    """Of a stored retriever's weights: equal where the items' vectors are."""

    @property
    def dim(self) -> int:
        return self.architecture.embedding_dim + (self.hubs is not None)

    @cached_property
    def word_numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def knows(self, word: str) -> bool:
        """Whether a word from `split_words` means anything to it."""
        if word in self.word_numbers:  # Having seen it helps only a feature that can take it in.
            sentence = self.encoders.get("sentence")
            if {"words", "gru"} & set(self.architecture.text) or (
                isinstance(sentence, SentenceEncoder) and sentence.readable_share(word)
            ):
                return True
        return any(encoder.knows(word) for encoder in self.encoders.values())

    def embed_texts(self, sentences: Sequence[str]) -> Tensor:
        """float32 [sentences, dim], on the retriever's device."""
        # In parts, since the text features may be far wider than the vectors.
        starts = range(0, max(len(sentences), 1), SENTENCES_AT_ONCE)
        return torch.cat([self._embed(sentences[at : at + SENTENCES_AT_ONCE]) for at in starts])

    def _embed(self, sentences: Sequence[str]) -> Tensor:
        fixed = [fixed_features(encoder, sentences) for encoder in self.encoders.values()]
        embedded = self.branches.text.embed(text_inputs(sentences, fixed, self.word_numbers))
        return self.hubs.extend_texts(embedded) if self.hubs else embedded

    def embed_rows(
        self, features: np.ndarray, offsets: np.ndarray, columns: Sequence[slice]
    ) -> Tensor:
        """float32 [items, dim], where item i is rows `offsets[i]:offsets[i + 1]` of `features`.

        The last value is the hub correction, if there is one. `columns` come from `columns_in`.
        """
        inputs = item_inputs(features, offsets, columns, self.architecture.aggregation)
        embedded = self.branches.item.embed(inputs)
        return self.hubs.extend_items(embedded) if self.hubs else embedded

    def columns_in(self, items: Items) -> list[slice]:
        """Which features of these items it reads. InputError if they are not of its kind.

        One that was trained on whole pictures takes a tube's box as the picture.
        """
        name, path = self.folder or "The retriever", items.cache.path
        if differences := _differences(items.cache.settings, self.settings):
            way_out = "Give --features shards that were made as its own were"
            if own := self.settings:
                way_out = f"Extract with --backbone {own.backbone}, and its weights and layer"
            raise InputError(
                f"{path} holds other features than {name} was trained on "
                f"({'; '.join(differences)}). {way_out}, or train a retriever on this cache"
            )
        wanted = list(self.block_dims)
        if len(wanted) == 1 and (self.kind == "tubes") != (items.kind == "tubes"):
            wanted = ["box" if items.kind == "tubes" else "frame"]
        if not set(wanted) <= set(items.blocks):
            raise InputError(
                f"{name} reads the {'+'.join(wanted)} features of tubes, which {path} does not "
                "have. Give --features a cache that `milhead find-people` made"
            )
        columns = [items.blocks[block] for block in wanted]
        widths = [block.stop - block.start for block in columns]
        if widths != list(self.block_dims.values()):
            raise InputError(
                f"{path} has {sum(widths)} features a row, and {name} was trained on "
                f"{sum(self.block_dims.values())}. Give --features a cache of the same network"
            )
        return columns


def _differences(found: FeatureSettings | None, wanted: FeatureSettings | None) -> list[str]:
    """The crop may differ: stills, frames and boxes are all just pictures to the network."""
    if found is None or wanted is None:
        return [] if found is wanted else ["only one of the two has features from other software"]
    same_crop = replace(found.preprocessing, geometry=wanted.preprocessing.geometry)
    return replace(found, preprocessing=same_crop).differences(wanted)
