"""Tubes in the form that a people cache stores. The format is described in docs/cache.md."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extract.store.layout import table_type
from retrieve.tubes import Tube

BLOCKS = ("box", "frame")
SIDES = ("x1", "y1", "x2", "y2")


def build_tables(
    tubes: Sequence[Tube], row_tubes: NDArray[np.integer], shown_size_pixels: tuple[int, int]
) -> dict[str, np.ndarray]:
    """One video's tables, from its tubes (best first) and the tube that each row belongs to.

    A tube with no row, which lost all its frames to damage, is left out.
    """
    numbers, renumbered, row_counts = np.unique(row_tubes, return_inverse=True, return_counts=True)
    kept = [tubes[number] for number in numbers.tolist()]
    boxes = np.empty(sum(len(tube.boxes) for tube in kept), table_type("boxes"))
    boxes["time_seconds"] = np.concatenate([[], *(tube.times_seconds for tube in kept)])
    for at, side in enumerate(SIDES):
        boxes[side] = np.concatenate([[], *(tube.boxes[:, at] for tube in kept)])
    facts = [
        (tube.score, tube.start_seconds, tube.end_seconds, row_count, len(tube.boxes))
        for tube, row_count in zip(kept, row_counts.tolist(), strict=True)
    ]
    return {
        "pictures": np.array([tuple(shown_size_pixels)], table_type("pictures")),
        "tubes": np.array(facts, table_type("tubes")),
        "boxes": boxes,
        "row_tubes": renumbered.astype(table_type("row_tubes")),
    }
