"""From a video's detections to its tubes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retrieve.people.detections import Detections
from retrieve.people.linking import Boxes, whole_paths
from retrieve.people.options import PeopleOptions
from retrieve.people.shots import find_cuts
from retrieve.tubes import Tube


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
    edges = np.concatenate([times[:1], (times[:-1] + times[1:]) / 2, [duration_seconds]])
    tubes = []
    for first, end in pairwise([0, *find_cuts(np.asarray(signatures)), len(times)]):
        shot = detections[first:end]
        boxes = Boxes(
            np.repeat(np.arange(len(shot)), [len(each.scores) for each in shot]),
            np.concatenate([each.boxes for each in shot]),
            np.concatenate([each.scores for each in shot]),
        )
        for path in whole_paths(boxes, len(shot)):
            score = float(boxes.scores[path].mean())
            tubes.append(
                Tube(times[first:end], boxes.corners[path], edges[first], edges[end], score)
            )
    return sorted(tubes, key=lambda tube: -tube.score)
