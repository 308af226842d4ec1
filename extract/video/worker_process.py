"""The program that a decoder process runs: pickled jobs in, pickled events out."""

import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from extract.errors import InputError
from extract.video.decoding import VideoReader
from extract.video.jobs import DecodeJob, Event, Failed, Finished, Frames
from extract.video.sampling import frames_at, select_frames

CHUNK_FRAMES = 8
CHUNK_PIXELS = CHUNK_FRAMES * 384 * 384
"""Larger pictures come in smaller chunks, which bounds the memory of the read-ahead."""
HEARTBEAT_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


def serve() -> None:
    """Decode jobs until the parent goes. `None` is sent as a sign of progress."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Works even when a decoder hangs with the interpreter locked.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # A library's print must not reach the pipe.
    jobs: SimpleQueue[tuple[int, DecodeJob, int]] = SimpleQueue()
    threading.Thread(target=_receive, args=(jobs,), daemon=True).start()
    last_sent = time.monotonic()
    sending = threading.Lock()

    def send(event: Event | None) -> None:
        nonlocal last_sent
        try:
            with sending:
                pickle.dump(event, output, protocol=5)
                output.flush()
        except OSError:
            os._exit(0)
        last_sent = time.monotonic()

    def on_progress() -> None:
        if time.monotonic() - last_sent > HEARTBEAT_SECONDS:
            send(None)

    gc.freeze()
    send(None)
    while True:
        index, job, threads = jobs.get()
        for event in _decode(index, job, threads, on_progress):
            send(event)
        if not job.sampling.stills:
            gc.collect()  # PyAV's objects form cycles, which hold on to whole pictures.


def _receive(jobs: SimpleQueue[tuple[int, DecodeJob, int]]) -> None:
    """The pipe closes when the parent ends, however it ends, and so does this process."""
    with suppress(Exception):
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    os._exit(0)


def _decode(
    index: int, job: DecodeJob, threads: int, on_progress: Callable[[], None]
) -> Iterator[Event]:
    try:
        if job.sampling.stills:
            yield from _decode_still(index, job)
        else:
            yield from _decode_video(index, job, threads, on_progress)
    except InputError as error:
        yield Failed(index, str(error))
    except Exception as error:
        yield Failed(index, f"the decoder failed on it ({type(error).__name__}: {error})")


def _decode_still(index: int, job: DecodeJob) -> Iterator[Event]:
    from extract.video.stills import STILL_SECONDS, read_still  # Videos have no need of Pillow.

    pixels, shown_size_pixels = read_still(Path(job.path), job.geometry)
    yield Frames(index, np.zeros(1), pixels[None], 1, None, shown_size_pixels)
    yield Finished(index, STILL_SECONDS, None)


def _decode_video(
    index: int, job: DecodeJob, threads: int, on_progress: Callable[[], None]
) -> Iterator[Event]:
    with VideoReader(job.path, on_progress, threads) as video:
        if job.times_seconds is None:
            selection = select_frames(video.timeline, job.sampling)
        else:
            selection = frames_at(video.timeline, np.array(job.times_seconds))
        after_seconds = -np.inf if job.after_seconds is None else job.after_seconds
        planned_count = int(np.count_nonzero(selection.times_seconds > after_seconds))
        frames = video.read(selection, job.geometry, job.after_seconds, job.boxes)
        fitting = CHUNK_PIXELS // (job.geometry.crop_count * job.geometry.size_pixels**2)
        for shown_size_pixels, alike in groupby(frames, lambda _: video.shown_size_pixels):
            while chunk := list(islice(alike, min(max(fitting, 1), CHUNK_FRAMES))):
                times, pixels = zip(*chunk, strict=True)
                facts = planned_count, video.damage, shown_size_pixels
                yield Frames(index, np.array(times), np.stack(pixels), *facts)
    yield Finished(index, video.duration_seconds, video.damage)
