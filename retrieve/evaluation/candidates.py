"""The items among which some subjects are looked for, and how well tubes cover true tubes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extract.store.cache import FeatureCache
from retrieve.captions import Subject
from retrieve.captions.captionset import Clip
from retrieve.evaluation.s_loc_kinds import S_LOC_KINDS
from retrieve.items import Items, open_items
from retrieve.pairing import (
    HIT_S_LOC,
    as_loose_as_tubes,
    described_items,
    items_of_video,
    overlapping_tubes,
    standing_for,
)
from retrieve.people.stored import StoredTubes

logger = logging.getLogger(__name__)


def search_space(
    cache: FeatureCache, subjects: Sequence[Subject], learned: Sequence[Subject] = ()
) -> Items:
    """The items of the subjects' videos. Of a video labelled in clips, the tubes in those.

    A tube can run on from another clip. If it stood for a `learned` person there, it is left out,
    as is every tube of a learned clip whose people are not known.
    """
    items = open_items(cache, [subject.video for subject in subjects])
    if items.tubes is None:
        return items
    clips: defaultdict[int, set[Clip]] = defaultdict(set)
    for subject in subjects:
        if subject.clip_seconds:
            clips[subject.video].add(subject.clip_seconds)
    is_kept = np.ones(len(items), bool)
    for video, spans in clips.items():
        own = items_of_video(items, video)
        is_kept[own] = _meets(items.tubes, own, list(spans))
    for subject in (one for one in learned if one.video in clips):
        if subject.clip_seconds and not subject.track:
            own = items_of_video(items, subject.video)
            is_kept[own] &= ~_meets(items.tubes, own, [subject.clip_seconds])
        elif (tube := standing_for(subject, items)) >= 0:
            is_kept[tube] = False
    return items.select(np.flatnonzero(is_kept))


def _meets(tubes: StoredTubes, asked: NDArray[np.int64], clips: list[Clip]) -> NDArray[np.bool_]:
    """Which of these tubes are on screen during any of the clips."""
    firsts, lasts = np.array(clips).T
    starts, ends = tubes.start_seconds[asked, None], tubes.end_seconds[asked, None]
    return np.logical_or.reduce((starts <= lasts) & (ends > firsts), axis=1)


@dataclass(frozen=True, eq=False)
class Coverage:
    """How well the candidates cover the true tubes, by one kind of S_loc."""

    mean_best_s_loc: float
    recall: float
    needed_counts: NDArray[np.float64]
    """For each true tube, the least N_c that recalls it, or infinity. Rising."""

    def recall_at(self, keep_counts: Sequence[int] | NDArray[np.int64]) -> NDArray[np.float64]:
        return self.needed_counts.searchsorted(keep_counts, "right") / len(self.needed_counts)


@dataclass(frozen=True)
class TubeRecall:
    true_count: int
    video_count: int
    found_count: int
    """All tubes of the search space, over which the curve runs."""
    candidate_count: int
    """Those that N_c keeps."""
    by_kind: dict[str, Coverage]

    def curve_points(self) -> list[int]:
        """N_c = 1, 2, 5, 10, ... and all."""
        steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
        return [*(count for count in steps if count < self.found_count), self.found_count]

    def to_json(self) -> dict[str, Any]:
        points = self.curve_points()
        return {
            "true_tubes": self.true_count,
            "videos": self.video_count,
            "candidates": self.candidate_count,
            **{
                kind: {
                    "mean_best_s_loc": coverage.mean_best_s_loc,
                    "recall": coverage.recall,
                    "curve": [
                        {"keep_tubes": count, "recall": float(recall)}
                        for count, recall in zip(points, coverage.recall_at(points), strict=True)
                    ],
                }
                for kind, coverage in self.by_kind.items()
            },
        }


def tube_recall(subjects: Sequence[Subject], items: Items, keep: int | None) -> TubeRecall:
    """Of the subjects that have tracks. `items` are the search space before N_c is applied."""
    people = [subject for subject in subjects if subject.track]
    places, kept_count = _places(items), min(len(items), keep or len(items))
    by_kind = {}
    for kind in S_LOC_KINDS:
        best, needed = np.zeros(len(people)), np.zeros(len(people))
        for at, person in enumerate(people):
            tubes, overlaps = overlapping_tubes(person, items, strict=kind == "strict")
            best[at] = overlaps[places[tubes] <= kept_count].max(initial=0)
            needed[at] = places[tubes[overlaps > HIT_S_LOC]].min(initial=np.inf)
        recall = float(np.mean(needed <= kept_count))
        by_kind[kind] = Coverage(float(best.mean()), recall, np.sort(needed))
    _warn_of_tight_truth(people, items, float(np.isfinite(by_kind["span"].needed_counts).mean()))
    video_count = len({subject.video for subject in subjects})
    return TubeRecall(len(people), video_count, len(items), kept_count, by_kind)


def _warn_of_tight_truth(people: Sequence[Subject], items: Items, recall: float) -> None:
    loose = (as_loose_as_tubes(person, items) for person in people)
    loose_recall = np.mean([len(described_items(one, items, strict=False)) > 0 for one in loose])
    if loose_recall > recall + 0.05:
        logger.warning(
            "The true boxes are tighter than the tubes, which have a margin: with that margin "
            "around them too, recall would be %.2f, not %.2f. To score against such boxes, run "
            "find-people with --box-margin 0",
            loose_recall,
            recall,
        )


def _places(items: Items) -> NDArray[np.float64]:
    """Each tube's place, from 1, by falling score."""
    assert items.tubes is not None
    return np.argsort(np.argsort(-items.tubes.scores, kind="stable")).astype(np.float64) + 1
