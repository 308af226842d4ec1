"""Frames for the examples: a strip across each video, and the frame most relevant to the tag."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from extract.settings import Geometry, Sampling
from extract.video.discovery import STILL_SUFFIXES
from extract.video.workers import DecodeJob, DecoderPool, Failed, Frames
from milhead.labels.wording import counted
from milhead.report.encoding import to_json, to_webp
from milhead.report.examples import Example
from milhead.report.figures import Json
from milhead.report.sources import Sources

logger = logging.getLogger(__name__)

STRIP_FRAMES = 8
_TILE_PIXELS = 80
_BEST_PIXELS = 160


@dataclass
class Gallery:
    pictures: dict[str, Json] = field(default_factory=dict)
    """A strip under its video's number, and a best frame under "video-tag"."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a video lacks pictures."""

    def notes(self) -> list[str]:
        counts = Counter(self.faults.values())
        return [f"No pictures of {counted(n, 'video')}: {why}." for why, n in counts.items()]


@dataclass(frozen=True)
class _Request:
    job: DecodeJob
    example: Example
    is_strip: bool


def take_pictures(
    examples: Sequence[Example],
    sources: Sources,
    geometry: Geometry | None,
    budget_bytes: int,
    workers: int | None,
) -> Gallery:
    """Pictures for these examples, in order, until the budget is spent.

    They are cropped by the network's `geometry`. Without one, no video is known to match.
    """
    gallery = Gallery()
    requests = list(_requests(examples, sources, geometry, gallery)) if geometry else []
    if not requests:
        return gallery
    logger.info("Taking pictures of %s", counted(sum(r.is_strip for r in requests), "video"))
    gathered: dict[int, list[Frames]] = defaultdict(list)
    with DecoderPool(workers) as pool:
        for event in pool.decode(request.job for request in requests):
            request = requests[event.job_index]
            if isinstance(event, Frames):
                gathered[event.job_index].append(event)
                continue
            example, parts = request.example, gathered.pop(event.job_index, [])
            if isinstance(event, Failed):
                if request.is_strip:
                    gallery.faults[example.video] = "cannot be decoded"
            elif parts:
                picture = _picture(request, parts, event.duration_seconds)
                key = f"{example.video}" if request.is_strip else f"{example.video}-{example.tag}"
                budget_bytes -= len(to_json({key: picture}))
                if budget_bytes < 0:
                    break
                gallery.pictures[key] = picture
    return gallery


def _requests(
    examples: Sequence[Example], sources: Sources, geometry: Geometry, gallery: Gallery
) -> Iterator[_Request]:
    found: dict[int, Path | str] = {}
    for example in examples:
        if is_new := example.video not in found:
            found[example.video] = sources.find(example.video)
        path = found[example.video]
        if isinstance(path, str):
            gallery.faults[example.video] = path
            continue
        is_still = path.suffix.lower() in STILL_SUFFIXES
        spans = Sampling(stills=True) if is_still else Sampling(frame_count=STRIP_FRAMES)
        if is_new:
            yield _Request(DecodeJob(path, spans, _scaled(geometry, _TILE_PIXELS)), example, True)
        large, peak = _scaled(geometry, _BEST_PIXELS), (example.peak_seconds,)
        yield _Request(DecodeJob(path, spans, large, times_seconds=peak), example, False)


def _scaled(geometry: Geometry, size_pixels: int) -> Geometry:
    short_side = geometry.short_side_pixels
    scaled_side = short_side and round(short_side * size_pixels / geometry.size_pixels)
    return Geometry(size_pixels, scaled_side, geometry.interpolation)


def _picture(request: _Request, parts: list[Frames], duration_seconds: float) -> Json:
    if not request.is_strip:
        return {"image": to_webp(parts[0].pixels[0])}
    times = np.concatenate([part.times_seconds for part in parts])
    # A short or damaged video gives fewer frames, and each must still stand under its own time.
    slots = np.arange(STRIP_FRAMES)
    if len(times) < STRIP_FRAMES:
        spans = times / max(duration_seconds, 1e-9) * STRIP_FRAMES
        slots = spans.astype(int).clip(0, STRIP_FRAMES - 1)
    tiles = np.full((STRIP_FRAMES, _TILE_PIXELS, _TILE_PIXELS, 3), 128, np.uint8)
    tiles[slots] = np.concatenate([part.pixels for part in parts])
    times_of_slots = dict(zip(slots.tolist(), times.round(2).tolist(), strict=True))
    return {
        "image": to_webp(np.hstack(list(tiles))),
        "times": [times_of_slots.get(slot) for slot in range(STRIP_FRAMES)],
    }
