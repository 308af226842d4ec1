"""The times at which a table of boxes was labelled, including those at which it has no row.

A candidate that has a box where the true track has none is marked down, so a track must hold
the times at which its person was looked for and not seen.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.cache import FeatureCache
from retrieve.tubes import Track

MAX_TIMES = 50_000_000
_ROUNDING = 0.02
"""How far a written time may be off the grid: this share of a step, and `_ROUNDING_SECONDS`."""
_ROUNDING_SECONDS = 0.01

Seconds = NDArray[np.float64]


def is_past_the_end(
    times_seconds: Seconds, videos: NDArray[np.int64], cache: FeatureCache
) -> NDArray[np.bool_]:
    """Which times are well beyond their video, if it is cached and was decoded whole."""
    is_known = (videos >= 0) & (cache.catalogue.records["damage"][videos] == 0)
    return is_known & (times_seconds > 1.1 * cache.durations_seconds[videos] + 1)


def whole_tracks(
    given: Sequence[Track], videos: Sequence[int], cache: FeatureCache, source: str
) -> list[Track]:
    """Each track at every step of its video or, with no regular step, at its video's times."""
    step_seconds = regular_step(given)
    if step_seconds is not None:
        durations = cache.durations_seconds[list(videos)].tolist()
        ends = (max(end, one.times_seconds[-1]) for one, end in zip(given, durations, strict=True))
        _check_size(sum(ends) / step_seconds, source)
        timelines = [
            _steps(track.times_seconds, step_seconds, duration_seconds)
            for track, duration_seconds in zip(given, durations, strict=True)
        ]
    else:
        parts: defaultdict[int, list[Seconds]] = defaultdict(list)
        for track, video in zip(given, videos, strict=True):
            parts[video].append(track.times_seconds)
        times_of = {video: np.unique(np.concatenate(times)) for video, times in parts.items()}
        timelines = [times_of[video] for video in videos]
        _check_size(sum(map(len, timelines)), source)
    tracks = []
    for track, times in zip(given, timelines, strict=True):
        boxes = np.full((len(times), 4), np.nan, np.float32)
        boxes[np.searchsorted(times, track.times_seconds)] = track.boxes
        tracks.append(Track(times, boxes))
    return tracks


def regular_step(tracks: Sequence[Track]) -> float | None:
    """The seconds between most of a person's rows, if all other gaps are multiples of them."""
    gaps = np.sort(np.concatenate([np.diff(track.times_seconds) for track in tracks]))
    if len(gaps) < 2:
        return None
    usual = gaps[(len(gaps) - 1) // 2]
    is_single = np.round(gaps / usual) == 1
    step = float(gaps[is_single].mean())
    counts = np.round(gaps / step)
    # The step is itself an estimate, whose error adds up over a long gap.
    spread = np.ptp(gaps[is_single]) / np.sqrt(is_single.sum())
    allowed = min(_ROUNDING * step + _ROUNDING_SECONDS, 0.4 * step) + (counts - 1) * spread
    fits = (counts >= 1) & (np.abs(gaps - counts * step) <= allowed)
    return step if fits.all() and 2 * is_single.sum() > len(gaps) else None


def _steps(given: Seconds, step_seconds: float, duration_seconds: float) -> Seconds:
    """The given times exactly, with steps between them and out to both ends of the video."""
    at_step = np.append(0, np.cumsum(np.round(np.diff(given) / step_seconds)))
    before = np.floor(given[0] / step_seconds + _ROUNDING)
    after = np.ceil((duration_seconds - given[-1]) / step_seconds - _ROUNDING) - 1
    times = np.concatenate(
        [
            given[0] - step_seconds * np.arange(before, 0, -1),
            np.interp(np.arange(at_step[-1] + 1), at_step, given),
            given[-1] + step_seconds * np.arange(1, after + 1),
        ]
    )
    return times.round(6).clip(min=0)


def _check_size(time_count: float, source: str) -> None:
    if time_count > MAX_TIMES:
        raise InputError(
            f"{source}: its people, times the labelled times of their videos, are over the limit "
            f"of {MAX_TIMES:,}. Keep fewer boxes a second, or cut the videos into clips"
        )
