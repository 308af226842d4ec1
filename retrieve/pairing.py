"""Which items each caption describes."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from milhead.labels.wording import counted, first_few, quoted
from retrieve.captions import Captions, Subject
from retrieve.items import Items
from retrieve.overlap import s_loc, with_margin

logger = logging.getLogger(__name__)

HIT_S_LOC = 0.5
"""A tube is the described person if their S_loc is above this."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Items, each with at least one text."""

    items: Items
    texts: list[str]
    owners: NDArray[np.int64]
    """For each text its item, never decreasing."""


def items_of_video(items: Items, video: int) -> NDArray[np.int64]:
    """Positions in `items`, which are in order of video."""
    return np.arange(*items.videos.searchsorted([video, video + 1]))


def described_items(subject: Subject, items: Items, *, strict: bool) -> NDArray[np.int64]:
    """The items that count as this subject, best first. `strict` chooses the kind of S_loc.

    Without true boxes, that is any tube of the video, the surest first.
    """
    if items.tubes is None or subject.track is None:
        return items_of_video(items, subject.video)
    tubes, overlaps = overlapping_tubes(subject, items, strict=strict)
    return tubes[overlaps > HIT_S_LOC]


def standing_for(subject: Subject, items: Items) -> int:
    """The item to learn this subject from, or -1.

    Tubes have a margin and true boxes may be drawn tight, so those are tried with the margin too.
    """
    if subject.track is None or items.tubes is None:
        return next(iter(items_of_video(items, subject.video)), -1)
    fits = [
        (overlap, tube)
        for each in (subject, as_loose_as_tubes(subject, items))
        for tube, overlap in zip(*overlapping_tubes(each, items, strict=False), strict=True)
    ]
    overlap, tube = max(fits, key=lambda fit: fit[0], default=(0, -1))
    return int(tube) if overlap > HIT_S_LOC else -1


def as_loose_as_tubes(subject: Subject, items: Items) -> Subject:
    """With the margin that `find-people` gave the tubes around the true boxes."""
    assert subject.track and items.cache.people
    margin = items.cache.people.method.get("box_margin", 0)
    boxes = with_margin(subject.track.boxes, margin)
    return replace(subject, track=replace(subject.track, boxes=boxes))


def overlapping_tubes(
    subject: Subject, items: Items, *, strict: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The tubes on screen while the subject's track is, and their S_loc, best first."""
    tubes, track = items.tubes, subject.track
    if tubes is None or track is None:
        return np.empty(0, np.int64), np.empty(0)
    seen_seconds = track.times_seconds[~np.isnan(track.boxes).any(axis=1)]
    found = items_of_video(items, subject.video)
    edges = seen_seconds.searchsorted([tubes.start_seconds[found], tubes.end_seconds[found]])
    found = found[edges[1] > edges[0]]
    overlaps = np.array([s_loc(tubes.tube(at), track, strict=strict) for at in found.tolist()])
    order = np.argsort(-overlaps, kind="stable")
    return found[order], overlaps[order]


def require_telling_people_apart(captions: Captions, items: Items) -> None:
    """Names alone do not say which tube is whose."""
    if items.tubes is None:
        return
    unplaced = Counter(one.video for one in captions.subjects if one.person and one.track is None)
    for video, count in unplaced.most_common(1):
        if count > 1:
            raise InputError(
                f"{captions.source} describes {count} people in "
                f"{quoted(items.cache.names[video])}, but not where they are. "
                "Give their boxes with --boxes"
            )


def pair_up(captions: Captions, items: Items, split: str) -> Pairs:
    """Each caption of the split with the one item that best stands for its subject."""
    captions = captions.in_split(split)
    if items.tubes is None:  # The same as below, but quick for a million stills.
        videos = np.array([subject.video for subject in captions.subjects], np.int64)
        best = np.where(np.isin(videos, items.videos), items.videos.searchsorted(videos), -1)
    else:
        best = np.array([standing_for(subject, items) for subject in captions.subjects], np.int64)
    if len(lost := np.flatnonzero(best < 0)):
        logger.warning(
            "Left out of %s for want of %s: %s of %s, in %s",
            split,
            "frames" if items.tubes is None else "a tube that fits",
            f"{len(lost):,}",
            counted(len(best), "subject"),
            first_few([items.cache.names[captions.subjects[at].video] for at in lost.tolist()]),
        )
    item_of_text = best[captions.subject_of]
    order = np.argsort(item_of_text, kind="stable")[np.count_nonzero(item_of_text < 0) :]
    used, owners = np.unique(item_of_text[order], return_inverse=True)
    return Pairs(items.select(used), [captions.texts[at] for at in order.tolist()], owners)
