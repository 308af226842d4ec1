"""Linking boxes into paths with Viterbi's algorithm.

The paper links boxes a and b of adjacent frames with

    e(a, b) = score(a) + score(b) + λ IoU(a, b),

takes the path with the largest Σe, deletes its boxes, and repeats. `whole_paths` is just that.
`free_paths` lets a path start and end at any frame, and use only the links that it is offered.

Boxes are numbered through all the frames in order, and a path is a list of those numbers.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from retrieve.overlap import box_iou

IOU_WEIGHT = 1.0
"""λ."""


@dataclass(frozen=True)
class Boxes:
    """The detections of a run of frames, in the order of their frames."""

    frames: NDArray[np.intp]
    """[boxes]"""
    corners: NDArray[np.float32]
    """[boxes, 4]"""
    scores: NDArray[np.float32]
    """[boxes]"""


@dataclass(frozen=True)
class Links:
    """The steps that a path may take, each from a box to one of a later frame."""

    earlier: NDArray[np.intp]
    later: NDArray[np.intp]
    gains: NDArray[np.floating]


def link_score(boxes: Boxes, a: NDArray[np.intp], b: NDArray[np.intp]) -> NDArray[np.floating]:
    """e(a, b), for box numbers that broadcast."""
    overlap = box_iou(boxes.corners[a], boxes.corners[b])
    return boxes.scores[a] + boxes.scores[b] + IOU_WEIGHT * overlap


def whole_paths(boxes: Boxes, frame_count: int) -> Iterator[list[int]]:
    """The paths through every frame, best first, until some frame has no box left."""
    bounds = np.searchsorted(boxes.frames, np.arange(frame_count + 1))
    left = [np.arange(start, end) for start, end in pairwise(bounds)]
    while left and all(map(len, left)):
        # total(b) = max over a of total(a) + e(a, b)
        totals, choices = np.zeros(len(left[0])), []
        for a, b in pairwise(left):
            through = totals[:, None] + link_score(boxes, a[:, None], b)
            choices.append(through.argmax(axis=0))
            totals = through.max(axis=0)
        places = [totals.argmax()]
        for choice in reversed(choices):
            places.append(choice[places[-1]])
        places.reverse()
        yield [int(frame[place]) for frame, place in zip(left, places, strict=True)]
        left = [np.delete(frame, place) for frame, place in zip(left, places, strict=True)]


def free_paths(box_count: int, links: Links) -> Iterator[list[int]]:
    """The paths with the largest sum of gains, best first, until every box is in one.

    total(b) = max(0, max over links a → b of total(a) + gain), where 0 starts a path at b.
    After a path is deleted, only the totals that went through it are worked out again.
    """
    sources: list[list[tuple[int, float]]] = [[] for _ in range(box_count)]
    targets: list[list[int]] = [[] for _ in range(box_count)]
    for a, b, gain in zip(
        links.earlier.tolist(), links.later.tolist(), links.gains.tolist(), strict=True
    ):
        sources[b].append((a, gain))
        targets[a].append(b)
    totals, previous = [0.0] * box_count, [-1] * box_count

    def choose(b: int) -> None:
        totals[b], previous[b] = 0.0, -1
        for a, gain in sources[b]:
            if totals[a] + gain > totals[b]:
                totals[b], previous[b] = totals[a] + gain, a

    def followers(path: list[int]) -> list[int]:
        """The other boxes whose best path goes through this one, in order."""
        found = list(path)
        for a in found:
            found += [b for b in targets[a] if previous[b] == a and totals[b] >= 0]
        return sorted(found[len(path) :])

    for box in range(box_count):
        choose(box)
    # Totals only fall, so an entry is an upper bound, and is renewed when it comes to the top.
    ends = [(-total, box) for box, total in enumerate(totals)]
    heapq.heapify(ends)
    while ends:
        bound, end = heapq.heappop(ends)
        if totals[end] < -bound:
            if totals[end] >= 0:
                heapq.heappush(ends, (-totals[end], end))
            continue
        path = [end]
        while previous[path[-1]] >= 0:
            path.append(previous[path[-1]])
        yield path[::-1]
        for box in path:
            totals[box] = -np.inf
        for box in followers(path):
            choose(box)
