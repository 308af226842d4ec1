"""A strip of frames for each hit, in their true shape, with the tube's box in each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from extract.settings import Geometry, Sampling
from extract.store.fingerprints import file_state, fingerprint
from extract.video.workers import DecodeJob, DecoderPool, Failed, Frames
from milhead.report.encoding import to_webp
from retrieve.searching.hits import Hit

STRIP_FRAMES = 5
MOST_STRIPS = 200
_LONG_SIDE_PIXELS = 320


@dataclass(frozen=True)
class Picture:
    webp_base64: str
    size_pixels: tuple[int, int]
    time_seconds: float
    box: list[float] | None


@dataclass(frozen=True)
class Strip:
    pictures: list[Picture] = field(default_factory=list)
    fault: str | None = None
    """Why there are none."""


def take_strips(hits: Sequence[Hit], workers: int | None) -> list[Strip]:
    """One for each hit."""
    beyond = f"only the first {MOST_STRIPS} hits get pictures"
    faults = [_fault(hit) if at < MOST_STRIPS else beyond for at, hit in enumerate(hits)]
    strips = [Strip(fault=fault) for fault in faults]
    jobs = {at: _job(hits[at]) for at, fault in enumerate(faults) if not fault}
    if not jobs:
        return strips
    places, gathered = list(jobs), defaultdict[int, list[Picture]](list)
    with DecoderPool(workers) as pool:
        for event in pool.decode(jobs.values()):
            at = places[event.job_index]
            if isinstance(event, Frames):
                gathered[at] += _pictures(event, hits[at])
            elif isinstance(event, Failed) or not gathered[at]:
                strips[at] = Strip(fault="the file cannot be decoded")
            else:
                strips[at] = Strip(gathered[at])
    return strips


def _fault(hit: Hit) -> str | None:
    if hit.path is None:
        return "the cache does not say where the file is"
    try:
        is_same = fingerprint(hit.path, file_state(hit.path).size_bytes) == hit.fingerprint
    except OSError:
        return "the file was not found"
    return None if is_same else "the file has changed since its features were made"


def _job(hit: Hit) -> DecodeJob:
    assert hit.path
    geometry = Geometry(_LONG_SIDE_PIXELS, interpolation="bicubic")
    if hit.is_still:
        return DecodeJob(hit.path, Sampling(stills=True), geometry)
    edges = np.linspace(hit.start_seconds, hit.end_seconds, 2 * STRIP_FRAMES + 1)
    times = np.unique(edges[1::2]).tolist()
    return DecodeJob(hit.path, Sampling(), geometry, times_seconds=tuple(times))


def _pictures(frames: Frames, hit: Hit) -> list[Picture]:
    """The decoder squeezes the whole frame into a square, which is undone here."""
    scale = _LONG_SIDE_PIXELS / max(frames.shown_size_pixels)
    width, height = (max(1, round(side * scale)) for side in frames.shown_size_pixels)
    times = frames.times_seconds
    boxes = hit.tube.boxes_at(times) if hit.tube else np.full((len(times), 4), np.nan)
    return [
        Picture(
            to_webp(np.asarray(Image.fromarray(pixels).resize((width, height)))),
            (width, height),
            time,
            box.tolist() if np.isfinite(box).all() else None,
        )
        for pixels, time, box in zip(frames.pixels, times.tolist(), boxes, strict=True)
    ]
