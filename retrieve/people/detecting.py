"""The first pass over videos: from decoded frames to a record of the people in each."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from extract.pipeline import BATCH_WAIT_SECONDS, FeatureEvent, Rows, with_pauses
from extract.store.layout import FEATURE_TYPE
from extract.video.jobs import Event, Frames
from retrieve.people.detections import Detections
from retrieve.people.shots import SIGNATURE_SHAPE, frame_signatures

if TYPE_CHECKING:
    from retrieve.people.network import PersonDetector

MOST_PEOPLE = 100
"""In one frame, the best are kept. DETR finds no more."""
RECORD = np.dtype(
    [
        ("shown_size_pixels", "<i4", 2),
        ("count", "<i4"),
        ("boxes", "<f4", (MOST_PEOPLE, 4)),
        ("scores", "<f4", MOST_PEOPLE),
        ("signature", "u1", SIGNATURE_SHAPE),
    ],
    align=True,
)


def detect_people(
    decoded: Iterator[Event], detector: "PersonDetector"
) -> Generator[FeatureEvent | None, None, None]:
    """For each job `Rows` of packed records and then its ending, with a None at every pause."""
    waiting: list[Event] = []
    started = 0.0
    with closing(with_pauses(decoded)) as events:
        for event in events:
            if event is None:
                yield None
            else:
                started = started if waiting else time.monotonic()
                waiting.append(event)
            count = sum(len(each.pixels) for each in waiting if isinstance(each, Frames))
            is_overdue = time.monotonic() - started > BATCH_WAIT_SECONDS
            if not 0 < count < detector.batch_frames or is_overdue:
                yield from _detect(waiting, detector)
                waiting = []
    yield from _detect(waiting, detector)


def _detect(events: list[Event], detector: "PersonDetector") -> Iterator[FeatureEvent]:
    """The frames of all videos of one shape make one call."""
    chunks = [(at, event) for at, event in enumerate(events) if isinstance(event, Frames)]

    def aspect_of(chunk: tuple[int, Frames]) -> float:
        width, height = chunk[1].shown_size_pixels
        return width / height

    found: dict[int, list[Detections]] = {}
    for aspect, group in groupby(sorted(chunks, key=aspect_of), aspect_of):
        alike = dict(group)
        results = iter(detector(np.concatenate([each.pixels for each in alike.values()]), aspect))
        found |= {at: [next(results) for _ in each.pixels] for at, each in alike.items()}
    for at, event in enumerate(events):
        if isinstance(event, Frames):
            packed = _pack(event, found[at])
            facts = event.planned_count, event.damage
            yield Rows(event.job_index, event.times_seconds, packed, *facts)
        else:
            yield event


def _pack(frames: Frames, found: list[Detections]) -> np.ndarray:
    """One record a frame. Its bytes pass for float16, the only type that a spool takes."""
    records = np.zeros(len(found), RECORD)
    records["shown_size_pixels"] = frames.shown_size_pixels
    records["signature"] = frame_signatures(frames.pixels)
    for row, people in zip(records, found, strict=True):
        kept = np.sort(np.argsort(-people.scores, kind="stable")[:MOST_PEOPLE])
        row["count"] = len(kept)
        row["boxes"][: len(kept)] = people.boxes[kept]
        row["scores"][: len(kept)] = people.scores[kept]
    return records.view(FEATURE_TYPE).reshape(len(found), -1)
