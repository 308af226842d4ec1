"""From planned steps to augmented pixels, ahead of the network."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path

import numpy as np

from extract.settings import Geometry, Sampling
from extract.video.jobs import DecodeJob, Event, Failed, Finished, Frames
from extract.video.workers import DecoderPool
from milhead.finetuning.planning import Draw, Step

_STEPS_AHEAD = 3

Augment = Callable[[np.ndarray, np.random.Generator], np.ndarray]
OnFailure = Callable[[int, str], None]
"""Gets a video and the reason."""


@dataclass(frozen=True)
class Bag:
    video: int
    pixels: np.ndarray
    """uint8 [frames, size, size, 3]"""
    dropout_seed: int


@dataclass
class _Window:
    """Steps in a row, for all of which each video is decoded just once.

    Most of a random frame's cost is that of decoding the frames before it, so a video's frames for
    several epochs cost little more than those for one.
    """

    steps: list[Step] = field(default_factory=list)
    draws: dict[int, list[Draw]] = field(default_factory=lambda: defaultdict(list))
    """By video, in the order of first use."""


def read_durations(
    paths: Mapping[int, Path], workers: int | None, on_failure: OnFailure
) -> dict[int, float]:
    """The length in seconds of each video that gives a frame."""
    videos, durations_seconds = list(paths), {}
    with DecoderPool(workers) as pool:
        jobs = (DecodeJob(paths[video], Sampling(frame_count=1), Geometry(16)) for video in videos)
        for event in pool.decode(jobs):
            if isinstance(event, Finished):
                durations_seconds[videos[event.job_index]] = event.duration_seconds
            elif isinstance(event, Failed):
                on_failure(videos[event.job_index], event.reason)
    return durations_seconds


@dataclass(frozen=True)
class Feeder:
    paths: Mapping[int, Path]
    geometry: Geometry
    augment: Augment
    budget_bytes: int
    """For frames that are decoded before their epoch."""
    workers: int | None
    on_failure: OnFailure

    @contextmanager
    def feed(self, steps: Iterable[Step]) -> Iterator[Iterator[tuple[Step, list[Bag]]]]:
        """Each step with its bags, less any whose video has failed. Leaving stops the decoders."""
        pool = DecoderPool(self.workers)
        with ThreadPoolExecutor(pool.size) as painters, ThreadPoolExecutor(1) as thread, pool:
            ready = (
                (step, list(painters.map(self._bag, pictures)))
                for step, pictures in self._decode(steps, pool)
            )

            def ahead() -> Iterator[tuple[Step, list[Bag]]]:
                coming = deque(thread.submit(next, ready, None) for _ in range(_STEPS_AHEAD))
                while item := coming.popleft().result():
                    coming.append(thread.submit(next, ready, None))
                    yield item

            yield ahead()

    def _bag(self, decoded: tuple[Draw, list[np.ndarray]]) -> Bag:
        draw, pictures = decoded
        random = np.random.default_rng(draw.looks_seed)
        pixels = np.stack([self.augment(picture, random) for picture in pictures])
        return Bag(draw.video, pixels, int(random.integers(2**63)))

    def _decode(
        self, steps: Iterable[Step], pool: DecoderPool
    ) -> Iterator[tuple[Step, list[tuple[Draw, list[np.ndarray]]]]]:
        to_decode, to_use = tee(self._windows(steps))
        jobs = (self._job(draws) for window in to_decode for draws in window.draws.values())
        results = _in_order(pool.decode(jobs))
        for window in to_use:
            held: dict[int, dict[float, np.ndarray]] = {}
            for step in window.steps:
                decoded = []
                for draw in step.draws:
                    if draw.video not in held:
                        held[draw.video], ending = next(results)
                        if isinstance(ending, Failed):
                            self.on_failure(draw.video, ending.reason)
                    frames, times = held[draw.video], draw.times_seconds.tolist()
                    if pictures := [frames[time] for time in times if time in frames]:
                        decoded.append((draw, pictures))
                    if draw is window.draws[draw.video][-1]:
                        del held[draw.video]
                yield step, decoded

    def _job(self, draws: list[Draw]) -> DecodeJob:
        times = tuple(np.unique(np.concatenate([draw.times_seconds for draw in draws])).tolist())
        return DecodeJob(self.paths[draws[0].video], Sampling(), self.geometry, times_seconds=times)

    def _windows(self, steps: Iterable[Step]) -> Iterator[_Window]:
        window, frame_count = _Window(), 0
        for step in steps:
            window.steps.append(step)
            for draw in step.draws:
                window.draws[draw.video].append(draw)
                frame_count += len(draw.times_seconds)
            if frame_count * 3 * self.geometry.size_pixels**2 >= self.budget_bytes:
                yield window
                window, frame_count = _Window(), 0
        yield window


def _in_order(events: Iterator[Event]) -> Iterator[tuple[dict[float, np.ndarray], Event]]:
    """For each job in turn, its frames by time and how it ended."""
    frames: dict[int, dict[float, np.ndarray]] = defaultdict(dict)
    endings: dict[int, Event] = {}
    job = 0
    for event in events:
        if isinstance(event, Frames):
            frames[event.job_index].update(zip(event.times_seconds, event.pixels, strict=True))
        else:
            endings[event.job_index] = event
        while job in endings:
            yield frames.pop(job, {}), endings.pop(job)
            job += 1
