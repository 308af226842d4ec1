"""Which true tubes show which class, from a table of boxes and the videos' labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels import LabelOptions, resolve_labels
from milhead.labels.wording import counted, first_few
from retrieve.captions import Subject
from retrieve.evaluation.held_out import Past

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActionTruth:
    source: str
    subjects: list[Subject]
    """The true tubes, and the videos that have neither boxes nor a tag."""
    people_by_class: dict[str, list[Subject]]
    """A true tube has all the tags of its video."""

    @property
    def video_count(self) -> int:
        return len({subject.video for subject in self.subjects})


def read_action_truth(
    path: str | Path,
    options: LabelOptions,
    people: Sequence[Subject],
    cache: FeatureCache,
    past: Past,
    split: str | None,
) -> ActionTruth:
    """A tagged video without boxes is left out: its people would count as wrong, right or not."""
    labels = resolve_labels(
        cache.names, path, roots=cache.roots, fingerprints=cache.fingerprints, options=options
    )
    logger.info("%s", labels.describe())
    video_of = {name: video for video, name in enumerate(cache.names)}
    row_of = {video_of[name]: row for row, name in enumerate(labels.videos)}
    unboxed = sorted(row_of.keys() - {person.video for person in people})
    empty = [Subject(video) for video in unboxed if not labels.targets[row_of[video]].any()]
    subjects = [
        replace(one, split=one.split or labels.splits[row_of[one.video]])
        for one in (*people, *empty)
        if one.video in row_of
    ]
    subjects = [one for one in subjects if split in (None, one.split)]
    learned = [past.learned_from(one, split or "test") for one in subjects]
    if videos := {one.video for one, used in zip(subjects, learned, strict=True) if used}:
        logger.info("Left out of action AP: %s used in training", counted(len(videos), "video"))
    subjects = [one for one, used in zip(subjects, learned, strict=True) if not used]
    past.warn_of_namesakes(subjects)

    by_class: dict[str, list[Subject]] = {tag: [] for tag in labels.tags}
    for person in subjects:
        for column in np.flatnonzero(labels.targets[row_of[person.video]]).tolist():
            by_class[labels.tags[column]].append(person)
    if not any(by_class.values()):
        raise InputError(
            f"{labels.source} tags no {f'{split} ' if split else ''}video that has true boxes and "
            "that the retriever was not trained on. Give labels and boxes of such videos"
        )
    if lacking := [tag for tag, members in by_class.items() if not members]:
        logger.info("No AP, for want of a true tube: %s", first_few(lacking))
    return ActionTruth(
        labels.source + (f", its {split} split" if split else ""),
        subjects,
        {tag: members for tag, members in by_class.items() if members},
    )
