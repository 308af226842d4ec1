"""Which frames to take: pure functions over a video's timestamps."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.settings import Sampling

FEWEST_SPANS = 5
MOST_SPANS = 41
LONGEST_SPAN_SECONDS = 10
MAX_GRID_TIMES = 20_000_000


@dataclass(frozen=True)
class Timeline:
    """The frames that a player shows, in the order shown."""

    times_seconds: NDArray[np.float64]
    """Strictly rising, from 0."""
    costs: NDArray[np.int32]
    """How many packets come between each frame and its keyframe: 0 for a keyframe."""
    duration_seconds: float
    rounding_seconds: float = 0.0
    """How far the container's clock may have moved a timestamp."""


@dataclass(frozen=True)
class Selection:
    """Positions in a timeline, never falling, and the time that each one stands for."""

    frames: NDArray[np.intp]
    times_seconds: NDArray[np.float64]
    is_grid: bool = False
    """A grid keeps its own times and may repeat a frame. Otherwise times are the frames' own."""


def select_frames(timeline: Timeline, sampling: Sampling) -> Selection:
    """The frames that a sampling asks for."""
    if sampling.frames_per_second is not None:
        return frames_on_grid(timeline, sampling.frames_per_second)
    span_count = sampling.frame_count or default_span_count(timeline.duration_seconds)
    frames = cheapest_of_spans(timeline, span_count)
    return Selection(frames, timeline.times_seconds[frames])


def default_span_count(duration_seconds: float) -> int:
    """About one a second, held to 5 to 41, but never sparser than one in 10 s."""
    held = min(max(round(duration_seconds), FEWEST_SPANS), MOST_SPANS)
    return max(held, math.ceil(duration_seconds / LONGEST_SPAN_SECONDS - 1e-6))


def frames_on_grid(timeline: Timeline, frames_per_second: float) -> Selection:
    """The frame on screen at 0, 1/F, 2/F, ... seconds, up to the video's end."""
    slack_seconds = timeline.rounding_seconds + 1e-9
    count = (timeline.duration_seconds - 2 * slack_seconds) * frames_per_second
    if count > MAX_GRID_TIMES:
        raise InputError(
            f"--fps {frames_per_second:g} asks for {count:,.0f} frames, and the limit is "
            f"{MAX_GRID_TIMES:,} a video. Give a lower rate"
        )
    grid = np.arange(max(1, math.ceil(count)), dtype=np.float64) / frames_per_second
    return frames_at(timeline, grid)


def frames_at(timeline: Timeline, times_seconds: NDArray[np.float64]) -> Selection:
    """The frame on screen at each of these rising times."""
    latest_seconds = times_seconds + (timeline.rounding_seconds + 1e-9)
    frames = np.searchsorted(timeline.times_seconds, latest_seconds, side="right") - 1
    return Selection(frames, times_seconds, is_grid=True)


def cheapest_of_spans(timeline: Timeline, span_count: int) -> NDArray[np.intp]:
    """The cheapest frame of each of so many equal spans, and the earliest of equals."""
    frame_count = len(timeline.times_seconds)
    if frame_count <= span_count:
        return np.arange(frame_count)
    starts_seconds = np.arange(span_count) * timeline.duration_seconds / span_count
    starts = np.searchsorted(timeline.times_seconds, starts_seconds - 1e-9)
    ends = np.append(starts[1:], frame_count)
    spans = [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
    frames = np.array([start + timeline.costs[start:end].argmin() for start, end in spans])
    if lacking := span_count - len(frames):
        # A picture that stands still leaves spans empty. The other frames make up the number.
        others = np.delete(np.arange(frame_count), frames)
        evenly = (2 * np.arange(lacking) + 1) * len(others) // (2 * lacking)
        frames = np.union1d(frames, others[evenly])
    return frames
