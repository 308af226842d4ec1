"""The first pass over videos: each frame's detections, kept on disk until the video is stored."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from extract.pipeline import BATCH_WAIT_SECONDS, FeatureEvent, Rows, with_pauses
from extract.planning import Task
from extract.settings import FeatureSettings
from extract.store.layout import FEATURE_TYPE
from extract.store.spool import EarlierSpools, Spool, spool_kind
from extract.video.jobs import DecodeJob, Event, Finished, Frames
from retrieve.people.detections import Detections
from retrieve.people.options import PeopleOptions
from retrieve.people.shots import frame_signatures

if TYPE_CHECKING:
    from retrieve.people.network import PersonDetector

MOST_PEOPLE = 100
"""In one frame, the best are kept. DETR finds no more."""
SAVE_SECONDS = 4.0


def detect_people(
    decoded: Iterator[Event], detector: "PersonDetector", record: np.dtype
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
                yield from _detect(waiting, detector, record)
                waiting = []
    yield from _detect(waiting, detector, record)


def _detect(
    events: list[Event], detector: "PersonDetector", record: np.dtype
) -> Iterator[FeatureEvent]:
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
            packed = _pack(event, found[at], record)
            facts = event.planned_count, event.damage
            yield Rows(event.job_index, event.times_seconds, packed, *facts)
        else:
            yield event


def _pack(frames: Frames, found: list[Detections], record: np.dtype) -> np.ndarray:
    """One record a frame. Its bytes pass for float16, the only type that a spool takes."""
    records = np.zeros(len(found), record)
    records["shown_size_pixels"] = frames.shown_size_pixels
    records["signature"] = frame_signatures(frames.pixels)
    for row, people in zip(records, found, strict=True):
        kept = np.sort(np.argsort(-people.scores, kind="stable")[:MOST_PEOPLE])
        row["count"] = len(kept)
        row["boxes"][: len(kept)] = people.boxes[kept]
        row["scores"][: len(kept)] = people.scores[kept]
    return records.view(FEATURE_TYPE).reshape(len(found), -1)


@dataclass
class Detected:
    """What is known of one video so far, frame by frame."""

    task: Task
    times_seconds: list[float] = field(default_factory=list)
    detections: list[Detections] = field(default_factory=list)
    signatures: list[np.ndarray] = field(default_factory=list)
    shown_size_pixels: tuple[int, int] = (0, 0)

    def add(self, records: np.ndarray) -> None:
        for row in records:
            if not self.detections:
                self.shown_size_pixels = tuple(row["shown_size_pixels"].tolist())
            boxes, scores = row["boxes"][: row["count"]], row["scores"][: row["count"]]
            self.detections.append(Detections(boxes.copy(), scores.copy()))
            self.signatures.append(row["signature"].copy())


@dataclass
class _Kept:
    fingerprint: str
    spool: Spool | None
    unsaved: list[Rows] = field(default_factory=list)
    is_complete: bool = False


class DetectionLog:
    """Gathers detections by video, and spools them, so that a later run goes on from them."""

    def __init__(self, folder: Path, settings: FeatureSettings, options: PeopleOptions) -> None:
        size = options.size_pixels
        [signature] = frame_signatures(np.zeros((1, size, size, 3), np.uint8))
        self.record = np.dtype(
            [
                ("shown_size_pixels", "<i4", 2),
                ("count", "<i4"),
                ("boxes", "<f4", (MOST_PEOPLE, 4)),
                ("scores", "<f4", MOST_PEOPLE),
                ("signature", signature.dtype, signature.shape),
            ],
            align=True,
        )
        assert settings.people
        identity = settings.people.detector_digest, settings.people.method, str(self.record)
        self._kind = spool_kind(settings, json.dumps(identity, sort_keys=True))
        self._folder, self._options, self._earlier = folder, options, EarlierSpools(folder)
        self._videos: dict[int, Detected] = {}
        self._kept: dict[str, _Kept] = {}
        self._saved_at = time.monotonic()

    def open(self, index: int, task: Task) -> DecodeJob:
        """The job for the frames that no earlier run has seen to."""
        source, video = task.source, Detected(task)
        if spool := self._earlier.resume(source.fingerprint, self._kind):
            video.times_seconds += spool.times_seconds.tolist()
            for packed in spool.features():
                video.add(packed.view(self.record)[:, 0])
        self._videos[index], self._kept[source.name] = video, _Kept(source.fingerprint, spool)
        after_seconds = spool.last_seconds if spool else None
        return DecodeJob(source.path, self._options.sampling, self._options.geometry, after_seconds)

    def add(self, rows: Rows) -> None:
        video = self._videos[rows.job_index]
        video.times_seconds += rows.times_seconds.tolist()
        video.add(rows.features.view(self.record)[:, 0])
        self._kept[video.task.source.name].unsaved.append(rows)

    def take(self, index: int) -> Detected:
        """A video whose job has ended. Its spool stays until `settle`."""
        video = self._videos.pop(index)
        kept = self._kept[video.task.source.name]
        kept.is_complete = True
        if kept.spool:
            self._save(kept)
        return video

    def with_first_damage(self, name: str, ending: Finished) -> Finished:
        spool = self._kept[name].spool
        return replace(ending, damage=spool.first_damage(ending.damage)) if spool else ending

    def settle(self, name: str, *, is_stored: bool) -> None:
        """Forget a video. A failed one keeps its spool: its decoder may only have been killed."""
        kept = self._kept.pop(name)
        if kept.spool and is_stored:
            kept.spool.discard()
        elif kept.spool:
            kept.spool.close()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self._save_all()

    def close(self) -> None:
        """Save all that is not settled, and leave it for a later run."""
        try:
            self._save_all()
        finally:
            for name in list(self._kept):
                self.settle(name, is_stored=False)

    def _save_all(self) -> None:
        for kept in list(self._kept.values()):  # Jobs are opened on another thread.
            self._save(kept)
        self._saved_at = time.monotonic()

    def _save(self, kept: _Kept) -> None:
        unsaved, kept.unsaved = kept.unsaved, []
        if unsaved:
            packed = np.concatenate([rows.features for rows in unsaved])
            if kept.spool is None:
                kept.spool = Spool(self._folder, kept.fingerprint, self._kind, packed.shape[1])
            times = np.concatenate([rows.times_seconds for rows in unsaved])
            kept.spool.append(times, packed, unsaved[-1].damage)
        if kept.spool and kept.is_complete:
            kept.spool.close()  # Hundreds of short videos may be waiting for their shard.
