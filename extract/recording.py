"""Turns the pipeline's events into shards, on a thread, so that the network does not wait."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Literal, Self

import numpy as np

from extract.pipeline import FeatureEvent, Rows, VideoFailure
from extract.planning import Task
from extract.settings import FeatureSettings
from extract.store.fingerprints import with_fingerprints
from extract.store.layout import rows_checksum
from extract.store.spool import EarlierSpools, Spool, spool_kind
from extract.store.writing import SHARD_BYTES, Entry, ShardWriter
from extract.video.discovery import VideoFile
from extract.video.jobs import DecodeJob, Failed

SAVE_SECONDS = 8.0
"""With the batch that was in flight, a kill then costs about ten seconds."""


class _Stopped(Exception):
    """The run was interrupted while a long video was being copied into its shard."""


@dataclass
class OpenVideo:
    """A video between its job's start and its shard."""

    task: Task
    spool_kind: str
    spool: Spool | None = None
    tables: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None
    """Gives the tables that go with rows of these times."""
    unsaved: list[Rows] = field(default_factory=list)
    first_row_at: float | None = None
    duration_seconds: float = 0.0
    damage: str | None = None


@dataclass(frozen=True, slots=True)
class Stored:
    """A video that is now in a shard."""

    name: str
    frame_count: int
    duration_seconds: float
    damage: str | None


Outcome = Stored | VideoFailure


def fingerprinted(tasks: Sequence[Task]) -> Iterator[Task]:
    """The tasks, ready for `Jobs`."""
    sources = with_fingerprints(task.source for task in tasks)
    return (replace(task, source=source) for task, source in zip(tasks, sources, strict=True))


class Jobs:
    """Makes decode jobs that each start where an earlier run left off."""

    def __init__(self, folder: Path, settings: FeatureSettings) -> None:
        self.open_videos: dict[int, OpenVideo] = {}
        """By job index; a video is here before its job is handed out."""
        self._settings = settings
        self._spools = EarlierSpools(folder)

    def open(self, index: int, task: Task, variant: str = "") -> DecodeJob:
        """Earlier rows are taken up only if they were made with the same `variant`."""
        kind = spool_kind(self._settings, variant)
        spool = self._spools.resume(task.source.fingerprint, kind)
        self.open_videos[index] = OpenVideo(task, kind, spool)
        geometry, sampling = self._settings.preprocessing.geometry, self._settings.sampling
        return DecodeJob(
            task.source.path, sampling, geometry, spool.last_seconds if spool else None
        )


class Recorder:
    """Saves what it is given within `SAVE_SECONDS`, and on leaving for whatever reason.

    Finished videos go into a shard, and the rows of the others into their spools.
    `on_outcome` is told of each video, on the writing thread, once it has failed or is on disk.
    """

    def __init__(
        self, jobs: Jobs, writer: ShardWriter, on_outcome: Callable[[Outcome], None]
    ) -> None:
        self._jobs, self._writer, self._on_outcome = jobs, writer, on_outcome
        self._events: SimpleQueue[FeatureEvent | Literal["save"] | None] = SimpleQueue()
        self._receiving: dict[int, OpenVideo] = {}
        self._finished: list[OpenVideo] = []
        # Each counter has one writing thread, so an interrupt can leave no lock held.
        self._added_bytes = self._taken_bytes = 0
        self._is_interrupted = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="shards", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_interrupted = kind is not None
        self._events.put(None)
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self._is_interrupted = True
            self._thread.join()
            raise
        self.check()

    def check(self) -> None:
        """Raise what writing has raised."""
        if self._error:
            raise self._error

    def save_now(self) -> None:
        """Do not hold back what has been added: no more is coming for the present."""
        self._events.put("save")

    def add(self, event: FeatureEvent) -> None:
        """Waits only if the disk is slower than the network. Raises what writing has raised."""
        while self._added_bytes - self._taken_bytes > SHARD_BYTES and not self._error:
            time.sleep(0.01)
        self.check()
        if isinstance(event, Rows):
            self._added_bytes += event.features.nbytes
        self._events.put(event)

    def _run(self) -> None:
        try:
            while self._gather():
                self._save(is_last=False)
            self._save(is_last=True)
        except Exception as error:
            self._error = error
        finally:
            for video in [*list(self._jobs.open_videos.values()), *self._finished]:
                if video.spool:
                    video.spool.close()

    def _gather(self) -> bool:
        """Take events until it is time to save. False once there will be no more."""
        full_bytes = self._taken_bytes + SHARD_BYTES
        deadline = time.monotonic() + SAVE_SECONDS
        while self._taken_bytes < full_bytes and (wait := deadline - time.monotonic()) > 0:
            try:
                event = self._events.get(timeout=wait)
            except Empty:
                break
            if event is None:
                return False
            if isinstance(event, str):
                break
            self._take(event)
        return True

    def _take(self, event: FeatureEvent) -> None:
        if isinstance(event, Rows):
            video = self._receiving[event.job_index] = self._jobs.open_videos[event.job_index]
            video.unsaved.append(event)
            video.first_row_at = video.first_row_at or time.monotonic()
            self._taken_bytes += event.features.nbytes
            return
        video = self._jobs.open_videos.pop(event.job_index)
        self._receiving.pop(event.job_index, None)
        if isinstance(event, Failed):
            if video.spool:
                video.spool.close()  # The decoder may only have been killed.
            source = video.task.source
            self._on_outcome(VideoFailure(VideoFile(source.path, source.name), event.reason))
            return
        video.duration_seconds = event.duration_seconds
        video.damage = video.spool.first_damage(event.damage) if video.spool else event.damage
        self._finished.append(video)

    def _save(self, *, is_last: bool) -> None:
        long = [video for video in self._finished if _is_long(video)]
        self._write([video for video in self._finished if not _is_long(video)])
        for video in [*long, *self._receiving.values()]:
            # Most videos that have only just begun will be finished by the next save.
            is_new = time.monotonic() - (video.first_row_at or 0) < SAVE_SECONDS / 8
            is_small = sum(rows.features.nbytes for rows in video.unsaved) < SHARD_BYTES / 128
            if video.unsaved and (is_last or not (is_new and is_small)):
                self._spool(video)
        for video in long:
            try:
                self._write([video])
            except _Stopped:
                return
        self._finished = []

    def _spool(self, video: OpenVideo) -> None:
        folder, fingerprint = self._writer.folder, video.task.source.fingerprint
        if video.spool is None:
            video.spool = Spool(folder, fingerprint, video.spool_kind, self._writer.feature_dim)
        video.spool.append(
            np.concatenate([rows.times_seconds for rows in video.unsaved]),
            np.concatenate([rows.features for rows in video.unsaved]),
            video.unsaved[-1].damage,
        )
        video.unsaved = []

    def _write(self, videos: list[OpenVideo]) -> None:
        entries = [self._entry(video) for video in videos]
        if entries:
            self._writer.write(entries)
        for video, entry in zip(videos, entries, strict=True):
            if video.spool:
                video.spool.discard()
            name, frame_count = entry.source.name, len(entry.times_seconds)
            self._on_outcome(Stored(name, frame_count, entry.duration_seconds, entry.damage))

    def _entry(self, video: OpenVideo) -> Entry:
        def features() -> Iterator[np.ndarray]:
            for block in video.spool.features() if video.spool else ():
                if self._is_interrupted and _is_long(video):
                    raise _Stopped
                yield block
            yield from (np.ascontiguousarray(rows.features) for rows in video.unsaved)

        spooled = video.spool.times_seconds if video.spool else np.empty(0)
        times = np.concatenate([spooled, *(rows.times_seconds for rows in video.unsaved)])
        checksum = rows_checksum(features(), times)
        source, retires = video.task.source, video.task.retires
        facts = video.duration_seconds, video.damage, retires
        tables = video.tables(times) if video.tables else {}
        return Entry(source, times, features, checksum, *facts, tables)


def _is_long(video: OpenVideo) -> bool:
    """Whether copying it into a shard could hold up an interrupt. Its spool keeps it safe."""
    return video.spool is not None and video.spool.size_bytes > SHARD_BYTES / 4
