"""The Ray actor: one unbroken pipeline, fed with videos from any number of calls."""

import asyncio
import platform
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from queue import Empty, Full, Queue, SimpleQueue
from typing import TypeVar

import numpy as np

from extract.errors import InputError
from extract.pipeline import Rows, VideoFailure, compute_features
from extract.planning import Task
from extract.recording import Jobs, Outcome, Recorder, Stored, fingerprinted
from extract.settings import ExtractOptions, FeatureSettings
from extract.store import layout
from extract.store.folder import is_written_by, shard_paths
from extract.store.indexes import read_indexes
from extract.store.writing import ShardWriter
from extract.video.jobs import Event, Frames
from extract.video.workers import READ_AHEAD_CHUNKS, DecoderPool

VIDEOS_A_DECODER = 4
"""How many an actor holds, so that its decoders never wait for the next call."""
_POLL_SECONDS = 0.1

Result = TypeVar("Result")


@dataclass(frozen=True)
class Assignment:
    """What an actor must know of the run."""

    out: Path
    options: ExtractOptions
    settings: FeatureSettings
    device: str | None
    workers: int | None
    latest_stamp: int
    checked_shards: list[str]
    """The names of the shards that are known to be compatible."""


class _Stopped(Exception):
    """The driver has ended the run."""


class Extractor:
    """A call ends only once its videos are on the disk, so a call that Ray retries loses none."""

    def __init__(self, assignment: Assignment, writer_mark: str, proof: Path) -> None:
        """`proof` is a file of the driver's in the cache. Ray keeps all three over a restart."""
        self._assignment, self._writer_mark, self._proof = assignment, writer_mark, proof
        self._decoder_count = assignment.workers or 1
        self._inbox: SimpleQueue[tuple[int, Task]] = SimpleQueue()
        self._events: Queue[Event | Exception] = Queue(2 * READ_AHEAD_CHUNKS * self._decoder_count)
        self._numbers = count()
        self._outcomes: dict[str, Outcome | Future[Outcome]] = {}
        self._recorder: Recorder | None = None
        self._accepted_count = 0  # Each counter has one writing thread.
        self._decoded_count = 0
        self._stopping = threading.Event()
        self._started: Future[None] = Future()
        self._ended: Future[None] = Future()
        threading.Thread(target=self._run, name="pipeline", daemon=True).start()

    async def extract(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Store these videos, but for any that an earlier try of this call has seen to."""
        await self._unless_ended(self._started)
        new = [task for task in tasks if task.source.name not in self._outcomes]
        self._outcomes.update({task.source.name: Future() for task in new})
        self._accepted_count += len(new)
        await asyncio.to_thread(self._accept, new)
        outcomes = [self._outcomes[task.source.name] for task in tasks]
        return [await self._unless_ended(o) if isinstance(o, Future) else o for o in outcomes]

    async def wait_for_room(self, fair_share: int) -> None:
        """Return once the actor could use more videos, but never to hold more than its share."""
        await self._unless_ended(self._started)
        most = min(fair_share, VIDEOS_A_DECODER * self._decoder_count)
        while self._accepted_count - self._decoded_count >= most and not self._ended.done():
            await asyncio.sleep(_POLL_SECONDS / 5)

    async def stop(self) -> None:
        """Save what has been computed, as an interrupted local run does."""
        self._stopping.set()
        if self._recorder:
            await asyncio.wait([asyncio.wrap_future(self._ended)])

    async def _unless_ended(self, future: Future[Result]) -> Result:
        if not future.done():
            loop, either = asyncio.get_running_loop(), asyncio.Event()
            future.add_done_callback(lambda _: loop.call_soon_threadsafe(either.set))
            while not (future.done() or self._ended.done()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(either.wait(), 5 * _POLL_SECONDS)
        if not future.done():
            self._ended.result()
        return future.result()

    def _accept(self, tasks: Sequence[Task]) -> None:
        for task in fingerprinted(tasks):
            self._inbox.put((next(self._numbers), task))

    def _run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self._stopping.set()
            self._ended.set_exception(error)

    def _work(self) -> None:
        """Ends only by an exception."""
        assignment, out = self._assignment, self._assignment.out
        if not self._proof.exists():
            raise InputError(
                f"{out} is not the same folder on {platform.node()}. With --ray, the videos and "
                "--out must be on a file system that every machine has at the same path."
            )
        jobs = Jobs(out, assignment.settings)
        with ExitStack() as stack:
            # A pool for each decoder: one that is shared would have to wait for its next job.
            for _ in range(self._decoder_count):
                pool = stack.enter_context(DecoderPool(1))
                threading.Thread(target=self._decode, args=(pool, jobs), daemon=True).start()
            from extract.networks.network import load_network

            network = load_network(assignment.options, assignment.device)
            if differences := assignment.settings.cache_differences(network.settings):
                raise InputError(
                    f"{platform.node()} would make other features ({'; '.join(differences)}). "
                    "Give every machine the same weights and the same release of milhead."
                )
            writer = ShardWriter(
                out,
                network.settings,
                network.feature_dim,
                latest_stamp=assignment.latest_stamp,
                checked_shards=self._recall() or (out / name for name in assignment.checked_shards),
                mark=self._writer_mark,
            )
            self._recorder = recorder = stack.enter_context(Recorder(jobs, writer, self._settle))
            self._started.set_result(None)
            ended_count = 0
            events = stack.enter_context(closing(compute_features(self._decoded(), network)))
            for event in events:
                recorder.add(event)
                if not isinstance(event, Rows):
                    ended_count += 1
                    if ended_count == self._accepted_count:
                        recorder.save_now()
                if self._stopping.is_set():
                    raise _Stopped

    def _recall(self) -> list[Path]:
        """Note what this actor stored before a restart. Gives the cache's shards if it did."""
        paths = shard_paths(self._assignment.out)
        own = [path for path in paths if is_written_by(path, self._writer_mark)]
        for index in read_indexes(own, on_damage=lambda _: None):
            entries = layout.table_rows(index.tables["entries"])
            frame_counts = np.diff(index.offsets).tolist()
            for name, frame_count, entry in zip(index.names, frame_counts, entries, strict=True):
                stored = Stored(
                    name, frame_count, entry["duration_seconds"], entry["damage"] or None
                )
                self._outcomes[name] = stored
        return paths if own else []

    def _decode(self, pool: DecoderPool, jobs: Jobs) -> None:
        try:
            while True:
                number, task = self._inbox.get()
                for event in pool.decode([jobs.open(number, task)]):
                    self._pass_on(replace(event, job_index=number))
        except Exception as error:
            with suppress(_Stopped):
                self._pass_on(error)

    def _pass_on(self, event: Event | Exception) -> None:
        while not self._stopping.is_set():
            with suppress(Full):
                return self._events.put(event, timeout=_POLL_SECONDS)
        raise _Stopped

    def _decoded(self) -> Iterator[Event]:
        while not self._stopping.is_set():
            try:
                event = self._events.get(timeout=_POLL_SECONDS)
            except Empty:
                if self._recorder:
                    self._recorder.check()
                continue
            if isinstance(event, Exception):
                raise event
            self._decoded_count += not isinstance(event, Frames)
            yield event
        raise _Stopped

    def _settle(self, outcome: Outcome) -> None:
        name = outcome.file.name if isinstance(outcome, VideoFailure) else outcome.name
        future, self._outcomes[name] = self._outcomes[name], outcome  # A future is far larger.
        assert isinstance(future, Future)
        future.set_result(outcome)
