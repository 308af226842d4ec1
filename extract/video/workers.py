"""A pool of decoder processes, in which a crash or a hang costs one video.

Each process has a thread here that hands it jobs and reads its events, so decoding goes on while
the caller is busy with the network.
"""

import math
import pickle
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import Empty, SimpleQueue
from typing import IO, Self, cast

from extract.cores import usable_cores
from extract.errors import InputError
from extract.video.jobs import DecodeJob, Event, Failed, Finished, Frames
from extract.video.worker_launch import CANNOT_IMPORT, start_process

__all__ = ["DecodeJob", "DecoderPool", "Failed", "Finished", "Frames"]

HANG_SECONDS = 30.0
START_SECONDS = 60.0
"""How much longer a new process may be silent: imports from a network disk can be slow."""
READ_AHEAD_CHUNKS = 8
"""For each process: how many `Frames` may wait for the caller."""
READ_AHEAD_JOBS = 12
"""For each process: enough short clips to fill those chunks."""
READ_AHEAD_STILLS = 64
"""For each process, in place of both: as many pictures as those chunks hold."""
_TICK_SECONDS = 0.1


@dataclass
class _Run:
    """One call of `decode`. Each event comes with the read-ahead room that it takes up."""

    events: SimpleQueue[tuple[Event | Exception, threading.Semaphore | None]] = field(
        default_factory=SimpleQueue
    )
    is_abandoned: bool = False
    threads_per_job: int = 1
    read_ahead_chunks: int = 0


_Task = tuple[_Run, int, DecodeJob]


class DecoderPool:
    """Up to `workers` processes, by default one a core.

    One starts on entry, to be warm for the first job, and the others when there are jobs for them.
    """

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"--workers is {workers}. Give 1 or more.")
        self.size = workers or usable_cores()
        self._workers: list[_Worker] = []
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._grow(1)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        for worker in self._workers:
            worker.kill()
            self._tasks.put(None)
        for worker in self._workers:
            worker.thread.join(timeout=1)  # A process stuck on a dead disk cannot be waited for.

    @property
    def process_ids(self) -> list[int]:
        """The processes that are running now."""
        processes = [worker.process for worker in self._workers]
        return [process.pid for process in processes if process and process.poll() is None]

    def decode(self, jobs: Iterable[DecodeJob]) -> Iterator[Event]:
        """Start on the jobs now, and give their events.

        Jobs interleave. Each gives its `Frames` in order, and then one `Finished` or `Failed`.
        `jobs` is read a few ahead, and only in the caller's thread.
        """
        run, numbered = _Run(read_ahead_chunks=READ_AHEAD_CHUNKS), enumerate(jobs)
        first_jobs = list(islice(numbered, self.size * READ_AHEAD_JOBS))
        if all(job.sampling.stills and not job.geometry.ten_crops for _, job in first_jobs):
            run.read_ahead_chunks = READ_AHEAD_STILLS
            first_jobs += islice(numbered, self.size * READ_AHEAD_STILLS - len(first_jobs))
        if first_jobs:  # With fewer videos than workers, the spare cores help as threads.
            run.threads_per_job = math.ceil(self.size / len(first_jobs))
        open_count = self._submit(run, iter(first_jobs), len(first_jobs))
        self._grow(min(self.size, open_count))
        return self._events(run, numbered, open_count)

    def _events(
        self, run: _Run, jobs: Iterator[tuple[int, DecodeJob]], open_count: int
    ) -> Iterator[Event]:
        try:
            while open_count:
                if self._closed.is_set():
                    raise RuntimeError("The decoder pool is closed.")
                try:
                    event, room = run.events.get(
                        timeout=_TICK_SECONDS
                    )  # Lets Ctrl-C in on Windows.
                except Empty:
                    continue
                if isinstance(event, Exception):
                    raise event
                if room:
                    room.release()
                yield event
                if not isinstance(event, Frames):
                    open_count += self._submit(run, jobs, 1) - 1
        finally:
            run.is_abandoned = True

    def _submit(self, run: _Run, jobs: Iterator[tuple[int, DecodeJob]], most: int) -> int:
        taken = list(islice(jobs, most))
        for index, job in taken:
            self._tasks.put((run, index, job))
        return len(taken)

    def _grow(self, count: int) -> None:
        while len(self._workers) < count:
            self._workers.append(_Worker(self._tasks, self._closed))

    def _watch(self) -> None:
        # Ticks are counted, not read off a clock, so a suspended program wakes to no false hang.
        while not self._closed.wait(_TICK_SECONDS):
            for worker in self._workers:
                worker.tick()


class _Worker:
    """A thread and its process, which it replaces when that dies."""

    def __init__(self, tasks: SimpleQueue[_Task | None], closed: threading.Event) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._tasks = tasks
        self._closed = closed
        self._has_answered = False
        self._is_waiting = False
        self._silent_seconds = 0.0
        self._run: _Run | None = None
        self._room = threading.Semaphore()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def kill(self) -> None:
        if process := self.process:
            process.kill()

    def tick(self) -> None:
        if self._is_waiting:
            self._silent_seconds += _TICK_SECONDS
            if self._silent_seconds > HANG_SECONDS:
                self.kill()

    def _work(self) -> None:
        # Linux ends a process with the thread that started it, so only this thread starts one.
        with suppress(OSError):  # The first job tries again, and reports it.
            self._ensure_process()
        while not self._closed.is_set() and (task := self._tasks.get()):
            run, index, job = task
            try:
                if not run.is_abandoned and not self._closed.is_set():
                    self._do(run, index, job)
            except Exception as error:
                run.events.put((error, None))
        self._end_process()

    def _do(self, run: _Run, index: int, job: DecodeJob) -> None:
        if run is not self._run:
            self._run, self._room = run, threading.Semaphore(run.read_ahead_chunks)
        requests, answers = self._ensure_process()
        try:
            pickle.dump((index, job, run.threads_per_job), requests)
            requests.flush()
            while not isinstance(event := self._receive(answers), Finished | Failed):
                if run.is_abandoned or self._closed.is_set():
                    self._end_process()
                    return
                if event and self._wait_for_room(run):
                    run.events.put((event, self._room))
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._end_process()
            if status == CANNOT_IMPORT:
                raise InputError(
                    "The decoder cannot be loaded, for the reason shown above. "
                    "Install it again with: pip install --force-reinstall av"
                ) from None
            event = Failed(index, self._describe_death(status))
        run.events.put((event, None))

    def _receive(self, answers: IO[bytes]) -> Event | None:
        self._silent_seconds = 0.0 if self._has_answered else -START_SECONDS
        self._is_waiting = True
        try:
            event: Event | None = pickle.load(answers)
        finally:
            self._is_waiting = False
        self._has_answered = True
        return event

    def _wait_for_room(self, run: _Run) -> bool:
        while not (run.is_abandoned or self._closed.is_set()):
            if self._room.acquire(timeout=_TICK_SECONDS):
                return True
        return False

    def _describe_death(self, status: int) -> str:
        if self._silent_seconds > HANG_SECONDS:
            return f"the decoder hung on it, with no progress for {HANG_SECONDS:g} s"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the decoder crashed on it ({cause})"

    def _ensure_process(self) -> tuple[IO[bytes], IO[bytes]]:
        if self.process is None or self.process.poll() is not None:
            self._end_process()
            self.process, self._has_answered = start_process(), False
            if self._closed.is_set():
                self.kill()
        return cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def _end_process(self) -> int:
        process, self.process = self.process, None
        if process is None:
            return 0
        with suppress(OSError), process:  # Leaving closes the pipes and waits.
            process.kill()
        return process.wait()
