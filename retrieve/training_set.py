"""Captioned items, ready for any recipe. What several recipes need is computed once."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels.wording import counted, quoted
from milhead.memory import feature_budget_bytes
from retrieve.captions import Captions, complete_splits, read_captions
from retrieve.captions.splits import LEAST_VAL_ITEMS
from retrieve.fitting import Examples
from retrieve.inputs import (
    MOST_STEPS,
    Inputs,
    common_words,
    fixed_features,
    item_inputs,
    text_inputs,
)
from retrieve.items import Items, open_items
from retrieve.options import RetrievalOptions, concatenated
from retrieve.pairing import Pairs, pair_up, require_telling_people_apart
from retrieve.recipes import Recipe, choose_recipe
from retrieve.retriever import KnownVideos
from retrieve.text.features import TextFeatures
from retrieve.text.fisher import FisherText
from retrieve.text.sentences import DEFAULT_ENCODER, SentenceEncoder
from retrieve.text.words import split_words

logger = logging.getLogger(__name__)

_SAMPLED_CAPTIONS = 200


def captions_of(items: Items, path: str | Path, boxes: str | Path | None) -> Captions:
    """The captions in a user's file, matched to the cache of these items."""
    shown_size = None if items.tubes is None else items.tubes.shown_size_pixels
    captions = read_captions(
        path, items.cache, boxes=None if boxes is None else Path(boxes), shown_size=shown_size
    )
    require_telling_people_apart(captions, items)
    return captions


class TrainingSet:
    """Only train and val are ever read."""

    def __init__(
        self,
        cache: FeatureCache,
        captions: str | Path,
        boxes: str | Path | None,
        options: RetrievalOptions,
        device: torch.device,
    ) -> None:
        self.items, self.device, self._options = open_items(cache), device, options
        blocks = self.items.blocks
        names = concatenated("--blocks", options.blocks or "+".join(blocks), tuple(blocks))
        self._columns = [blocks[name] for name in names]
        self.block_dims = {name: blocks[name].stop - blocks[name].start for name in names}
        self.captions = complete_splits(
            captions_of(self.items, captions, boxes), cache, options.seed
        )
        logger.info("%s", self.captions.describe())
        self._require_whole_videos()
        train, others = pair_up(self.captions, self.items, "train"), self.items
        if (tubes := train.items.tubes) is not None:  # One can run on into a validation clip.
            taken = others.videos.searchsorted(tubes.videos) + tubes.numbers
            others = others.select(np.delete(np.arange(len(others)), taken))
        self.pairs = {"train": train, "val": pair_up(self.captions, others, "val")}
        if (count := len(train.items)) < 2:
            raise InputError(
                f"{self.captions.source} leaves {counted(count, 'item')} to train on, and a "
                "retriever learns by telling items apart. Caption more, and mark them as train"
            )
        if len(self.pairs["val"].items) < LEAST_VAL_ITEMS:
            del self.pairs["val"]
        first = split_words(train.texts[0])
        if all(split_words(text) == first for text in train.texts):
            raise InputError(
                f"{self.captions.source}: every training caption is {quoted(train.texts[0])}. "
                "Give captions that tell the items apart"
            )
        self.words = common_words(train.texts)
        self._encoded: dict[str, tuple[TextFeatures, dict[str, Tensor]]] = {}

    def known_videos(self) -> KnownVideos:
        cache, has_tubes = self.items.cache, self.items.tubes is not None
        uses = {
            ((subject.video, subject.split), subject.clip_seconds if has_tubes else None)
            for subject in self.captions.subjects
        }
        known = {part: row for row, part in enumerate(sorted({part for part, _ in uses}))}
        return KnownVideos(
            [cache.names[video] for video, _ in known],
            [cache.fingerprints[video] for video, _ in known],
            [split for _, split in known],
            sorted(
                (known[part], *clip) for part, clip in uses if clip and (part, None) not in uses
            ),
        )

    def longest_seconds(self) -> float | None:
        """Of the videos that train or validate. None for stills and tubes."""
        if self.items.kind != "videos":
            return None
        durations = self.items.cache.durations_seconds
        return float(max(durations[pairs.items.videos].max() for pairs in self.pairs.values()))

    def suited_options(self) -> RetrievalOptions:
        """The options, less a sentence encoder that cannot read the captions' script.

        It would give every caption nearly the same features, and their noise would be scaled up.
        """
        options, texts = self._options, self.pairs["train"].texts
        if "sentence" not in choose_recipe(options, self.items.kind).architecture.text:
            return options
        sample = texts[:: -(-len(texts) // _SAMPLED_CAPTIONS)]
        encoder = self._sentence_encoder
        if np.mean([encoder.readable_share(text) for text in sample]) >= 0.5:
            return options
        finding = f"{encoder.name} cannot read captions such as {quoted(texts[0])}"
        if options.text or options.sentence_model:
            raise InputError(
                f"{finding}. Give --sentence-model one for their language, or use --text words"
            )
        logger.warning(
            "%s, so only word vectors are learned. A --sentence-model for their language would "
            "know more words",
            finding,
        )
        return replace(options, text="words")

    @cached_property
    def _sentence_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self._options.sentence_model or DEFAULT_ENCODER, self.device)

    def prepare(self, recipe: Recipe) -> tuple[dict[str, TextFeatures], dict[str, Examples]]:
        """The recipe's fixed text features, and its examples by split."""
        self._require_memory(recipe)
        names = [name for name in recipe.architecture.text if name in ("sentence", "fv")]
        for name in names:
            if name not in self._encoded:
                encoder = self._make_encoder(name, recipe.fisher_dim)
                features = {
                    split: fixed_features(encoder, pairs.texts)
                    for split, pairs in self.pairs.items()
                }
                self._encoded[name] = encoder, features
        numbers = {word: number for number, word in enumerate(self.words)}
        examples = {
            split: Examples(
                self._item_inputs(pairs, recipe),
                text_inputs(pairs.texts, [self._encoded[n][1][split] for n in names], numbers),
                torch.from_numpy(pairs.owners),
            )
            for split, pairs in self.pairs.items()
        }
        self._require_unlike(examples["train"].items)
        return {name: self._encoded[name][0] for name in names}, examples

    def _make_encoder(self, name: str, fisher_dim: int) -> TextFeatures:
        options, texts = self._options, self.pairs["train"].texts
        if name == "sentence":
            logger.info("Encoding the captions with %s", self._sentence_encoder.name)
            return self._sentence_encoder
        logger.info("Fitting Fisher vectors to %s", counted(len(texts), "caption"))
        return FisherText.fit(
            texts,
            vectors=options.word_vectors,
            dim=fisher_dim,
            seed=options.seed,
            device=self.device,
        )

    def _item_inputs(self, pairs: Pairs, recipe: Recipe) -> Inputs:
        aggregation = recipe.architecture.aggregation
        return Inputs.join(
            [
                item_inputs(part.features, part.offsets, self._columns, aggregation)
                for part in pairs.items.read_in_parts()
            ]
        )

    def _require_unlike(self, items: Inputs) -> None:
        parts = [part for part in (items.fixed, items.steps) if part.numel()]
        if all(torch.equal(part, part[:1].expand_as(part)) for part in parts):
            raise InputError(
                f"{self.items.cache.path}: all the training {self.items.kind} have the same "
                "features, once each row is scaled to unit length. Give features whose direction "
                "tells them apart"
            )

    def _require_whole_videos(self) -> None:
        """Clips of one video may lie in different splits only where the items are tubes."""
        if self.items.tubes is not None:
            return
        splits: dict[int, str] = {}
        for subject in self.captions.subjects:
            if (first := splits.setdefault(subject.video, subject.split)) != subject.split:
                raise InputError(
                    f"{self.captions.source} puts parts of "
                    f"{quoted(self.items.cache.names[subject.video])} in {first} and in "
                    f"{subject.split}, but {self.items.cache.path} holds whole videos. "
                    "Give --features a cache that `milhead find-people` made"
                )

    def _require_memory(self, recipe: Recipe) -> None:
        built, row_dim = recipe.architecture, sum(self.block_dims.values())
        text_dim = 1024 * ("sentence" in built.text) + recipe.fisher_dim * ("fv" in built.text)
        value_count = 0
        for pairs in self.pairs.values():
            row_count = len(pairs.items) * len(set(built.aggregation) - {"gru"})
            if "gru" in built.aggregation:
                row_count += int(np.minimum(pairs.items.row_counts, MOST_STEPS).sum())
            # Items are held twice for a moment, as their parts are joined.
            value_count += 2 * row_count * row_dim + len(pairs.texts) * text_dim
        needed_bytes, free_bytes = 2 * value_count, feature_budget_bytes(torch.device("cpu"))
        if needed_bytes > free_bytes:
            raise InputError(
                f"With {recipe.describe()}, the inputs take about {needed_bytes / 1e9:.1f} GB of "
                f"memory, and {free_bytes / 1e9:.1f} GB can be had. Use fewer captions, or "
                "--text words --aggregation mean, which take the least"
            )
