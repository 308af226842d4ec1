"""Splits for captions that come without them, made as those of labels are."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from extract.store.cache import FeatureCache
from milhead import splits as label_splits
from milhead.labels import Labels
from milhead.labels.groups import joined_groups
from retrieve.captions.captionset import Captions

MAX_VAL_VIDEOS = 1000
LEAST_VAL_ITEMS = 2
"""One alone always ranks first."""


def complete_splits(captions: Captions, cache: FeatureCache, seed: int) -> Captions:
    """Give every subject a split. Given splits are kept, and `source` names those that are made.

    With no split given, 20% of the videos are held out as test. Other subjects without a split
    train. With no val subject, 15% of the training videos, up to about 1,000, are held out as val,
    unless that is only one. A video's subjects, its copies and its group stay together.
    """
    subjects = captions.subjects
    # One video can have clips in several given splits.
    parts = sorted({(subject.video, subject.split) for subject in subjects})
    position = {part: at for at, part in enumerate(parts)}
    part_of = [position[subject.video, subject.split] for subject in subjects]
    shared = cache.shared_fingerprints()
    links = chain(
        ((at, f"content {shared[video] or video}") for at, (video, _) in enumerate(parts)),
        (
            (at, f"group {one.group}")
            for at, one in zip(part_of, subjects, strict=True)
            if one.group
        ),
    )
    given = untagged_labels(
        captions.source,
        [cache.names[video] for video, _ in parts],
        [split for _, split in parts],
        joined_groups(len(parts), links),
    )
    labels = label_splits.complete_splits(given, seed, max_val_videos=MAX_VAL_VIDEOS)
    if "val" not in given.splits and 0 < labels.splits.count("val") < LEAST_VAL_ITEMS:
        note = "" if any(given.splits) else f", with test held out automatically (seed {seed})"
        labels = replace(labels.with_val_as_train(), source=given.source + note)
    return replace(
        captions,
        source=labels.source,
        subjects=[
            subject
            if subject.split == labels.splits[at]
            else replace(subject, split=labels.splits[at])
            for at, subject in zip(part_of, subjects, strict=True)
        ],
    )


def untagged_labels(
    source: str, names: Sequence[str], splits: Sequence[str], groups: Sequence[str]
) -> Labels:
    """Videos in the form that the code for splits and copies takes."""
    targets = np.zeros((len(names), 0), bool)
    return Labels(source, (), tuple(names), targets, tuple(splits), tuple(groups))
