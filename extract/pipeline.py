"""From files to features: decoder processes feed the network batches that span videos."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, Full, Queue
from typing import TYPE_CHECKING

import numpy as np

from extract.errors import InputError
from extract.networks.backbones import resolve_settings
from extract.settings import ExtractOptions, FeatureSettings
from extract.store.layout import all_finite
from extract.video.discovery import VideoFile
from extract.video.jobs import DecodeJob, Event, Failed, Finished, Frames
from extract.video.workers import DecoderPool

if TYPE_CHECKING:
    from extract.networks.network import FeatureNetwork

BATCH_WAIT_SECONDS = 1.0
"""How long frames wait for a slow decoder to fill their batch."""
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Rows:
    """The features of some of a job's frames."""

    job_index: int
    times_seconds: np.ndarray
    features: np.ndarray
    planned_count: int
    damage: str | None
    """The damage met so far."""


FeatureEvent = Rows | Finished | Failed


@dataclass(frozen=True)
class VideoFeatures:
    """A whole video's features, float16 [frames, dim]."""

    file: VideoFile
    features: np.ndarray
    times_seconds: np.ndarray
    duration_seconds: float
    damage: str | None
    """Why only a part of the video could be decoded."""


@dataclass(frozen=True)
class VideoFailure:
    """A video that gave no features."""

    file: VideoFile
    reason: str


@dataclass(frozen=True)
class Progress:
    """How far a run has come. Failed videos count as done."""

    videos_done: int
    video_count: int
    frames_done: int
    frames_expected: int = 0
    """The run's total, estimated from the videos opened so far."""


def stream_features(
    files: Sequence[VideoFile],
    options: ExtractOptions,
    *,
    expected: FeatureSettings | None = None,
    device: str | None = None,
    workers: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Generator[VideoFeatures | VideoFailure, None, None]:
    """Each file's features or its failure, in order of completion. Nothing is stored.

    Raises InputError if the features would not be compatible with `expected`.
    """
    settings = resolve_settings(options)
    if expected and (differences := expected.differences(settings)):
        raise InputError(
            f"Other features are needed than these options give ({'; '.join(differences)}). "
            "Give the weights that the features were made with, through --weights."
        )
    if not files:
        return
    geometry = settings.preprocessing.geometry
    jobs = (DecodeJob(file.path, options.sampling, geometry) for file in files)
    gathered: dict[int, list[Rows]] = defaultdict(list)
    with run_pipeline(jobs, options, device, workers) as (network, events):
        for event in report_progress(events, len(files), on_progress):
            if isinstance(event, Rows):
                gathered[event.job_index].append(event)
                continue
            file, parts = files[event.job_index], gathered.pop(event.job_index, [])
            if isinstance(event, Failed):
                yield VideoFailure(file, event.reason)
                continue
            no_rows = np.empty((0, network.feature_dim), np.float16)
            features = np.concatenate([no_rows, *(part.features for part in parts)])
            times = np.concatenate([[], *(part.times_seconds for part in parts)])
            yield VideoFeatures(file, features, times, event.duration_seconds, event.damage)


@contextmanager
def run_pipeline(
    jobs: Iterable[DecodeJob], options: ExtractOptions, device: str | None, workers: int | None
) -> Iterator[tuple["FeatureNetwork", Iterator[FeatureEvent]]]:
    """Start the decoders, load the network meanwhile, and stop every process on leaving."""
    with DecoderPool(workers) as pool:
        decoded = pool.decode(jobs)
        from extract.networks.network import load_network

        network = load_network(options, device)
        with closing(compute_features(decoded, network)) as events:
            yield network, events


def compute_features(
    decoded: Iterator[Event], network: "FeatureNetwork"
) -> Generator[FeatureEvent, None, None]:
    """For each job its `Rows` in order, and then one `Finished` or `Failed`."""
    batch = _Batch(network)
    with closing(with_pauses(decoded)) as events:
        for event in events:
            if isinstance(event, Frames):
                yield from batch.add(event)
            elif event is not None:
                yield from batch.end_job(event)
            if batch.is_overdue:
                yield from batch.run()
    yield from batch.run()


def report_progress(
    events: Iterable[FeatureEvent], video_count: int, on_progress: Callable[[Progress], None] | None
) -> Iterator[FeatureEvent]:
    """Pass the events on, and tell `on_progress` after each."""
    if on_progress is None:
        yield from events
        return
    videos_done = frames_done = 0
    counts: dict[int, tuple[int, int]] = {}  # Frames done and planned, of each open job.
    on_progress(Progress(0, video_count, 0))
    for event in events:
        yield event
        done, _ = counts.pop(event.job_index, (0, 0))
        if isinstance(event, Rows):
            frames_done += len(event.features)
            counts[event.job_index] = done + len(event.features), event.planned_count
        else:
            videos_done += 1
        known = frames_done + sum(max(planned - done, 0) for done, planned in counts.values())
        expected = round(known * video_count / (videos_done + len(counts)))
        on_progress(Progress(videos_done, video_count, frames_done, expected))


@dataclass(frozen=True)
class _Share:
    """One job's frames in a batch."""

    job_index: int
    times_seconds: np.ndarray
    planned_count: int
    damage: str | None
    rows: slice


class _Batch:
    """Collects frames of any jobs, and keeps each job's ending behind its frames."""

    def __init__(self, network: "FeatureNetwork") -> None:
        geometry = network.settings.preprocessing.geometry
        self._network = network
        self._shape = (geometry.size_pixels, geometry.size_pixels, 3)
        self._crop_count = geometry.crop_count
        frame_count = max(network.batch_frames // self._crop_count, 1)
        crops = (self._crop_count,) if geometry.ten_crops else ()
        self._pixels = np.empty((frame_count, *crops, *self._shape), np.uint8)
        self._count = 0
        self._started = 0.0
        self._waiting: list[_Share | Finished | Failed] = []
        self._rejected: dict[int, str] = {}

    @property
    def is_overdue(self) -> bool:
        return self._count > 0 and time.monotonic() - self._started > BATCH_WAIT_SECONDS

    def add(self, frames: Frames) -> Iterator[FeatureEvent]:
        taken = 0
        while taken < len(frames.pixels) and frames.job_index not in self._rejected:
            if not self._count:
                self._started = time.monotonic()
            count = min(len(frames.pixels) - taken, len(self._pixels) - self._count)
            part, rows = slice(taken, taken + count), slice(self._count, self._count + count)
            self._pixels[rows] = frames.pixels[part]
            times = frames.times_seconds[part]
            share = _Share(frames.job_index, times, frames.planned_count, frames.damage, rows)
            self._waiting.append(share)
            taken += count
            self._count += count
            if self._count == len(self._pixels):
                yield from self.run()

    def end_job(self, ending: Finished | Failed) -> Iterator[FeatureEvent]:
        self._waiting.append(ending)
        if not self._count:
            yield from self.run()

    def run(self) -> Iterator[FeatureEvent]:
        features = self._features() if self._count else np.empty(0)
        waiting, self._waiting, self._count = self._waiting, [], 0
        for item in waiting:
            job_index = item.job_index
            if not isinstance(item, _Share):
                reason = self._rejected.pop(job_index, None)
                yield Failed(job_index, reason) if reason else item
            elif not all_finite(features[item.rows]):
                self._rejected[job_index] = (
                    "its features are not finite (NaN, or beyond float16's 65504); "
                    "try --precision fp32, or check --weights"
                )
            elif job_index not in self._rejected:
                rows = features[item.rows]
                yield Rows(job_index, item.times_seconds, rows, item.planned_count, item.damage)

    def _features(self) -> np.ndarray:
        features = self._network(self._pixels[: self._count].reshape(-1, *self._shape))
        if self._crop_count == 1:
            return features
        with np.errstate(invalid="ignore"):  # Infinities are refused afterwards.
            crops = features.reshape(self._count, self._crop_count, -1)
            return crops.mean(1, np.float32).astype(np.float16)


def with_pauses(events: Iterator[Event]) -> Generator[Event | None, None, None]:
    """The events, fetched by a thread, with a None whenever none has come for a moment."""
    queue: Queue[Event | Exception] = Queue(maxsize=2)
    closed = threading.Event()

    def put(item: Event | Exception) -> bool:
        while not closed.is_set():
            with suppress(Full):
                queue.put(item, timeout=_POLL_SECONDS)
                return True
        return False

    def fetch() -> None:
        try:
            while put(next(events)):
                pass
        except Exception as error:  # StopIteration too.
            put(error)

    threading.Thread(target=fetch, name="frames", daemon=True).start()
    try:
        while True:
            try:
                item = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        closed.set()
