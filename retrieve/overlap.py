"""How well boxes, and tubes of boxes, coincide. A box is x1, y1, x2, y2."""

import numpy as np
from numpy.typing import NDArray

from retrieve.tubes import Track, Tube

_MARGIN_BASE = 0.25
"""Added to a box's size in working out its margin, so that a far person gets some context too."""


def box_area(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    """[..., 4] to [...]. A box whose corners are the wrong way round has none."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def box_iou(a: NDArray[np.floating], b: NDArray[np.floating]) -> NDArray[np.floating]:
    """Intersection over union of boxes [..., 4], which broadcast. An empty or NaN box gives 0."""
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    shared = box_area(np.concatenate(corners, axis=-1))
    union = box_area(a) + box_area(b) - shared
    return np.divide(shared, union, out=np.zeros_like(union), where=union > 0)


def with_margin(boxes: NDArray[np.float32], margin: float) -> NDArray[np.float32]:
    """Boxes [n, 4] with each side moved out by margin × (√area + 0.25), within the picture."""
    widths = margin * (np.sqrt(box_area(boxes))[:, None] + _MARGIN_BASE)
    return np.hstack([boxes[:, :2] - widths, boxes[:, 2:] + widths]).clip(0, 1)


def s_loc(tube: Tube, track: Track, *, strict: bool) -> float:
    """The mean IoU over the track's labelled times. A time with only one box scores 0.

    Strict is the paper's: the times at which either has a box. Otherwise only those at which the
    track has one count, which suits labels that cover a person for part of their time on screen.
    """
    found = tube.boxes_at(track.times_seconds)
    judged = ~np.isnan(track.boxes).any(axis=1)
    if strict:
        judged |= ~np.isnan(found).any(axis=1)
    return float(box_iou(found, track.boxes)[judged].mean()) if judged.any() else 0.0
