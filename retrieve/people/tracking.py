"""From a video's detections to its tubes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d

from retrieve.overlap import box_iou, with_margin
from retrieve.people.detections import Detections
from retrieve.people.linking import Boxes, free_paths, whole_paths
from retrieve.people.options import PeopleOptions
from retrieve.people.shots import find_cuts
from retrieve.people.steps import plausible_links
from retrieve.tubes import Tube

_SAME_PERSON_IOU = 0.6
_SURE_SECONDS = 0.4
"""A tube needs sure detections for this long and in two frames, or for half of a shorter shot."""
_DOUBT_SECONDS = 1.0
_HOLD_SECONDS = 0.2
"""A tube outlasts its detections by this much, since a person half in view is often missed."""
_SMOOTHING_SECONDS = 0.4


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
    cuts = find_cuts(np.asarray(signatures))
    edges_seconds = [0, *(times[cuts - 1] + times[cuts]) / 2, duration_seconds]
    shots = zip(pairwise([0, *cuts, len(times)]), pairwise(edges_seconds), strict=True)
    tubes = [
        tube
        for (first, end), span in shots
        for tube in _tubes_of_shot(times[first:end], detections[first:end], span, options)
    ]
    return sorted(tubes, key=lambda tube: -tube.score)


def _tubes_of_shot(
    times: NDArray[np.float64],
    detections: Sequence[Detections],
    span_seconds: tuple[float, float],
    options: PeopleOptions,
) -> Iterator[Tube]:
    rate = options.frames_per_second
    people = [_without_repeats(each) for each in detections]
    places = np.repeat(np.arange(len(times)), [len(each.scores) for each in people])
    corners = np.concatenate([each.boxes for each in people])
    scores = np.concatenate([each.scores for each in people])
    # Numbered by time, so that frames lost to damage count as a gap.
    frames = np.round(times[places] * rate).astype(np.intp)
    if options.linking == "paper":
        paths = whole_paths(Boxes(places, corners, scores), len(times))
    else:
        paths = free_paths(len(scores), plausible_links(Boxes(frames, corners, scores), rate))
    is_sure = scores >= options.min_confidence
    sure_needed = min(max(_SURE_SECONDS * rate, 2), len(times) / 2)
    beyond_seconds = 0.5 / rate + _HOLD_SECONDS
    for path in paths:
        if is_sure[path].sum() >= sure_needed:
            seen = times[places[path]]
            start = max(seen[0] - beyond_seconds, span_seconds[0])
            # The last frame is the one on screen until the next is due.
            end = min(seen[-1] + max(beyond_seconds, 1 / rate), span_seconds[1])
            boxes = _finished(corners[path], options)
            score = _tube_score(scores[path], frames[path], rate)
            yield Tube(seen, boxes, float(start), float(end), score)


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


def _tube_score(scores: NDArray[np.float32], frames: NDArray[np.intp], rate: float) -> float:
    """The mean confidence over the tube's frames and one more second, with 0 where undetected.

    So a glimpse ranks below a person who is followed, and no length outweighs being unsure.
    """
    return float(scores.sum() / (frames[-1] - frames[0] + 1 + _DOUBT_SECONDS * rate))


def _finished(boxes: NDArray[np.float32], options: PeopleOptions) -> NDArray[np.float32]:
    """With a steady size and a margin. The centres are left alone, to keep up with a jump."""
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    sigma_frames = _SMOOTHING_SECONDS * options.frames_per_second
    halves = gaussian_filter1d(sides, sigma_frames, axis=0, mode="nearest") / 2
    return with_margin(np.hstack([centres - halves, centres + halves]), options.box_margin)
