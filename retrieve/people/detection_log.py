"""Each frame's detections, kept on disk until the video is stored."""

import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from extract.pipeline import Rows
from extract.planning import Task
from extract.settings import FeatureSettings
from extract.store.spool import EarlierSpools, Spool, spool_kind
from extract.video.jobs import DecodeJob, Finished
from retrieve.people.detecting import RECORD
from retrieve.people.detections import Detections
from retrieve.people.options import PeopleOptions

SAVE_SECONDS = 4.0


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
        assert settings.people
        identity = settings.people.detector_digest, settings.people.method, str(RECORD)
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
                video.add(packed.view(RECORD)[:, 0])
        self._videos[index], self._kept[source.name] = video, _Kept(source.fingerprint, spool)
        after_seconds = spool.last_seconds if spool else None
        return DecodeJob(source.path, self._options.sampling, self._options.geometry, after_seconds)

    def add(self, rows: Rows) -> None:
        video = self._videos[rows.job_index]
        video.times_seconds += rows.times_seconds.tolist()
        video.add(rows.features.view(RECORD)[:, 0])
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
