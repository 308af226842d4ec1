"""From a video's detections to its tubes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retrieve.overlap import box_iou
from retrieve.people.detections import Detections
from retrieve.people.linking import Boxes, free_paths, whole_paths
from retrieve.people.options import PeopleOptions
from retrieve.people.shots import find_cuts
from retrieve.people.steps import plausible_links
from retrieve.tubes import Tube

_SAME_PERSON_IOU = 0.6
_SURE_SECONDS = 0.4
"""A tube needs sure detections for this long, or for half of a shorter shot."""
_DOUBT_SECONDS = 1.0
_MARGIN = 0.05
"""Added on each side, as a share of the box's width or height."""


def find_tubes(
    times_seconds: ArrayLike,
    detections: Sequence[Detections],
    signatures: NDArray[np.uint8] | Sequence[NDArray[np.uint8]],
    duration_seconds: float,
    options: PeopleOptions,
) -> list[Tube]:
    """The tubes of one video, best first, from a time, detections and a signature a frame."""
    times = np.asarray(times_seconds, np.float64)
    if not len(times):
        return []
    # A frame stands for half a step each way, so for none of a stretch that was lost to damage.
    half_step = 0.5 / options.frames_per_second
    starts, ends = np.maximum(times - half_step, 0), times + half_step
    if duration_seconds > times[-1] and duration_seconds - times[-1] < 3 * half_step:
        ends[-1] = duration_seconds
    ticks = np.round(times * options.frames_per_second).astype(np.intp)
    tubes = []
    for first, end in pairwise([0, *find_cuts(np.asarray(signatures)), len(times)]):
        people = [_without_repeats(each) for each in detections[first:end]]
        places = np.repeat(np.arange(first, end), [len(each.scores) for each in people])
        corners = np.concatenate([each.boxes for each in people])
        scores = np.concatenate([each.scores for each in people])
        if options.linking == "paper":
            paths = whole_paths(Boxes(places - first, corners, scores), end - first)
        else:
            links = plausible_links(
                Boxes(ticks[places], corners, scores), options.frames_per_second
            )
            paths = free_paths(len(scores), links)
        for path in _sure_paths(paths, scores, end - first, options):
            frames = places[path]
            span = float(starts[frames[0]]), float(ends[frames[-1]])
            score = _tube_score(scores[path], ticks[frames], options.frames_per_second)
            tubes.append(Tube(times[frames], _with_margin(corners[path]), *span, score))
    return sorted(tubes, key=lambda tube: -tube.score)


def _without_repeats(people: Detections) -> Detections:
    """Of boxes that are one person's, the surest."""
    order = np.argsort(-people.scores, kind="stable")
    boxes = people.boxes[order]
    repeats = np.triu(box_iou(boxes[:, None], boxes) > _SAME_PERSON_IOU, 1)
    kept = np.ones(len(order), np.bool_)
    for place in np.flatnonzero(repeats.any(axis=1)):
        if kept[place]:
            kept &= ~repeats[place]
    return Detections(boxes[kept], people.scores[order[kept]])


def _sure_paths(
    paths: Iterator[list[int]],
    scores: NDArray[np.float32],
    shot_frames: int,
    options: PeopleOptions,
) -> Iterator[list[int]]:
    is_sure = scores >= options.min_confidence
    needed = min(_SURE_SECONDS * options.frames_per_second, shot_frames / 2)
    return (path for path in paths if is_sure[path].sum() >= needed)


def _tube_score(scores: NDArray[np.float32], ticks: NDArray[np.intp], rate: float) -> float:
    """The mean confidence over the tube's frames and one more second, with 0 where undetected.

    So a glimpse ranks below a person who is followed, and no length outweighs being unsure.
    """
    return float(scores.sum() / (ticks[-1] - ticks[0] + 1 + _DOUBT_SECONDS * rate))


def _with_margin(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    margins = np.float32(_MARGIN) * (boxes[:, 2:] - boxes[:, :2])
    return (boxes + np.hstack([-margins, margins])).clip(0, 1)
