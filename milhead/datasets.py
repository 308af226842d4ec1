"""A feature cache with its labels and split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels import Labels, Segment, read_segments, resolve_labels
from milhead.options import LabelOptions, Variant
from milhead.splits import complete_splits, warn_of_divided_groups

logger = logging.getLogger(__name__)

_REFIT_FROM_SHARE = 0.1


@dataclass(frozen=True)
class Dataset:
    """Labelled videos of a cache. Positions count along `labels.videos`."""

    cache: FeatureCache
    labels: Labels
    validation_is_ours: bool = False
    """Whether the val videos were drawn from the training videos, rather than named by the user."""

    @classmethod
    def open(
        cls, cache: FeatureCache, labels: str | Path | None, options: LabelOptions
    ) -> "Dataset":
        """With the splits that the labels give, which may be none."""
        cache.require_frames()
        fingerprints = cache.shared_fingerprints()
        resolved = resolve_labels(
            cache.names, labels, roots=cache.roots, fingerprints=fingerprints, options=options
        )
        dataset = cls(cache, resolved)
        is_empty = cache.frame_counts[dataset.indices] == 0
        if is_empty.any():
            empty = tuple(resolved.videos[at] for at in np.flatnonzero(is_empty))
            kept = resolved.select(np.flatnonzero(~is_empty))
            return cls(cache, replace(kept, missing=resolved.missing + empty))
        return dataset

    def split(self, seed: int) -> "Dataset":
        """With every video in a split, and only the tags that some training video has."""
        warn_of_divided_groups(self.labels)
        labels = complete_splits(self.labels, seed)
        is_training = np.array(labels.splits) == "train"
        is_learnable = labels.targets[is_training].any(0)
        logger.info("%s", labels.describe())
        if not is_learnable.any():
            raise InputError(
                f"{self.labels.source}: no training video has a tag. "
                "Mark some tagged videos as train, or leave the splits out to have them made"
            )
        if labels.targets[is_training].all():
            raise InputError(
                f"{self.labels.source}: every training video has the same tags "
                f"({', '.join(labels.tags[:5])}), so there is nothing to tell apart. "
                "Add videos that lack a tag"
            )
        if not is_learnable.all():
            left_out = [
                tag for tag, kept in zip(labels.tags, is_learnable, strict=True) if not kept
            ]
            logger.warning("Left out, as no training video has them: %s", ", ".join(left_out))
            tags = tuple(labels.tags[at] for at in np.flatnonzero(is_learnable))
            labels = replace(labels, tags=tags, targets=labels.targets[:, is_learnable])
        return Dataset(self.cache, labels, validation_is_ours="val" not in self.labels.splits)

    @cached_property
    def indices(self) -> np.ndarray:
        """Each labelled video's index in the cache."""
        if list(self.labels.videos) == self.cache.names:
            return np.arange(len(self.cache.names), dtype=np.int64)
        index_of = {name: index for index, name in enumerate(self.cache.names)}
        return np.array([index_of[name] for name in self.labels.videos], np.int64)

    def positions(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(np.array(self.labels.splits), splits))

    def names(self, positions: np.ndarray) -> list[str]:
        return [self.labels.videos[at] for at in positions.tolist()]

    @property
    def repays_refit(self) -> bool:
        """Whether to train on the val videos too. Those that the user named are never used so."""
        share = len(self.positions("val")) / len(self.positions("train", "val"))
        return self.validation_is_ours and share >= _REFIT_FROM_SHARE

    def read_segments(self, path: str | Path) -> list[Segment]:
        return read_segments(path, self.cache.names, roots=self.cache.roots, tags=self.labels.tags)

    def require_fit_for(self, variants: Sequence[Variant]) -> None:
        counts = self.labels.targets.sum(1)
        if any(variant.softmax for variant in variants):
            for at in np.flatnonzero(counts != 1)[:1]:
                raise InputError(
                    f'--softmax needs exactly one tag a video, but "{self.labels.videos[at]}" has '
                    f"{counts[at]} in {self.labels.source}. Leave the option out"
                )
