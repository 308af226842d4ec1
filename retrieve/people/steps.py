"""Which boxes may follow one another in a tube, and what each such step gains."""

import numpy as np
from numpy.typing import NDArray

from retrieve.overlap import box_iou
from retrieve.people.linking import Boxes, Links, link_score

LONGEST_GAP_SECONDS = 1.0
"""A person may go undetected for this long, and keep their tube."""
_REACH = 2.5
"""Nearness is the IoU of boxes made this much larger, since a diver clears their own box."""
_LEAST_NEARNESS = 0.15
_RIVAL_SHARE = 0.7
_FADING_A_SECOND = 0.6
_STEP_COST = 0.8
_MISS_COST = 0.1
_CHUNK_BOXES = 2048


def plausible_links(boxes: Boxes, frames_per_second: float) -> Links:
    """Steps between boxes that are near, when neither has a much nearer partner.

    Without that second rule, the best path would leave a person who walks out for a neighbour
    who stays. A step gains e(a, b), less a fixed cost and a cost for each frame that it skips.
    """
    most_frames = 1 + round(LONGEST_GAP_SECONDS * frames_per_second)
    a, b, nearness = _near_pairs(boxes, most_frames)
    missed = boxes.frames[b] - boxes.frames[a] - 1
    nearness = nearness * _FADING_A_SECOND ** (missed / frames_per_second)
    kept = _is_unrivalled(a, nearness) & _is_unrivalled(b, nearness)
    a, b, missed = a[kept], b[kept], missed[kept]
    return Links(a, b, link_score(boxes, a, b) - _STEP_COST - _MISS_COST * missed)


def _near_pairs(
    boxes: Boxes, most_frames: int
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.floating]]:
    margins = (_REACH - 1) / 2 * (boxes.corners[:, 2:] - boxes.corners[:, :2])
    reaches = boxes.corners + np.hstack([-margins, margins])
    starts = np.searchsorted(boxes.frames, boxes.frames + 1)
    counts = np.searchsorted(boxes.frames, boxes.frames + most_frames, "right") - starts
    found = []
    for chunk in np.array_split(np.arange(len(starts)), len(starts) // _CHUNK_BOXES + 1):
        rows, offsets = np.nonzero(np.arange(counts[chunk].max(initial=0)) < counts[chunk, None])
        a = chunk[rows]
        b = starts[a] + offsets
        nearness = box_iou(reaches[a], reaches[b])
        near = nearness >= _LEAST_NEARNESS
        found.append((a[near], b[near], nearness[near]))
    a, b, nearness = map(np.concatenate, zip(*found, strict=True))
    return a, b, nearness


def _is_unrivalled(ends: NDArray[np.intp], nearness: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Whether each pair is about the nearest of those that share its box at this end."""
    nearest = np.zeros(ends.max(initial=0) + 1, nearness.dtype)
    np.maximum.at(nearest, ends, nearness)
    return nearness >= _RIVAL_SHARE * nearest[ends]
