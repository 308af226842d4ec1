"""Reading the sampled frames of one video."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from extract.container import Container, check_picture_size
from extract.errors import InputError
from extract.fetching import FrameFetcher
from extract.packets import read_packet_table
from extract.picture import PictureConverter
from extract.sampling import Selection, select_frames
from extract.settings import Geometry, Sampling


class VideoReader:
    """An open video. Its errors are `InputError`s that give the reason; the caller names the file.

    `on_progress` is called all the while that reading moves on, even when no frame comes of it.
    """

    def __init__(self, path: str | Path, on_progress: Callable[[], None] = lambda: None) -> None:
        self._container = Container(Path(path), on_progress)
        try:
            stream = self._container.stream
            stated, coded = stream.sample_aspect_ratio, stream.codec_context.sample_aspect_ratio
            self._container_aspect = stated if stated != coded else None
            self._table = read_packet_table(self._container)
            self._fetcher = FrameFetcher(self._container, self._table)
            self.timeline, self._packets = self._table.timeline()
            self._drop_undecodable_start()
        except BaseException:
            self.close()
            raise
        self._origin_seconds = self._table.times_seconds[self._packets[0]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._container.close()

    @property
    def duration_seconds(self) -> float:
        """From the start of the first frame shown to the end of the last."""
        return self.timeline.duration_seconds

    @property
    def damage(self) -> str | None:
        """Why the video is partial, as far as it has been read."""
        fault = self._fetcher.first_fault
        if self._table.damage or fault is None:
            return self._table.damage
        return f"the picture is damaged near {max(self._time_of(fault), 0):.1f} s"

    def frames(
        self, sampling: Sampling, geometry: Geometry, after_seconds: float | None = None
    ) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """The sampled frames later than `after_seconds`: a time, and RGB [size, size, 3]."""
        return self.read(select_frames(self.timeline, sampling), geometry, after_seconds)

    def read(
        self, selection: Selection, geometry: Geometry, after_seconds: float | None = None
    ) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """Any selection from `timeline`. Frames that are lost to damage are left out."""
        last_seconds = -np.inf if after_seconds is None else after_seconds
        first = selection.times_seconds.searchsorted(last_seconds, "right")
        frames, times = selection.frames[first:], selection.times_seconds[first:]
        starts = np.flatnonzero(np.diff(frames, prepend=-1))
        ends = np.append(starts[1:], len(frames))
        convert = PictureConverter(geometry)
        fetched = self._fetcher.fetch(self._packets[frames[starts]])
        for start, end, decoded in zip(starts, ends, fetched, strict=False):
            if decoded is None:
                continue
            packet, frame = decoded
            stands_for = times[start:end].tolist() if selection.is_grid else [self._time_of(packet)]
            if stands_for[0] > last_seconds and stands_for[0] >= 0:
                pixels = self._convert(convert, frame)
                for last_seconds in stands_for:
                    yield last_seconds, pixels
        if last_seconds == -np.inf and len(frames):
            raise InputError("none of its frames can be decoded: it is damaged or encrypted")

    def _convert(self, convert: PictureConverter, frame: av.VideoFrame) -> NDArray[np.uint8]:
        check_picture_size(frame.width, frame.height)
        aspect = self._container_aspect or self._container.stream.codec_context.sample_aspect_ratio
        try:
            return convert(frame, float(aspect or 1))
        except av.FFmpegError as error:
            raise InputError(
                f"its {frame.format.name} picture cannot be converted to RGB ({error.strerror})"
            ) from error

    def _time_of(self, packet: int) -> float:
        return float((self._table.times_seconds[packet] - self._origin_seconds).round(9))

    def _drop_undecodable_start(self) -> None:
        """Frames shown before the first keyframe may need a part that was cut off."""
        if self._packets[0] == self._table.keyframes[0]:
            return
        first = self._fetcher.first_frame()
        if first is not None and first != self._packets[0] and self._table.is_shown[first]:
            self.timeline, self._packets = self._table.timeline(self._table.times_seconds[first])
