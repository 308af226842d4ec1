"""Reading the sampled frames of one video."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.settings import Geometry, Sampling
from extract.video.container import Container, check_picture_size
from extract.video.cropping import WHOLE_PICTURE, Box
from extract.video.fetching import FrameFetcher
from extract.video.lanes import interleave
from extract.video.packets import read_packet_table
from extract.video.picture import PictureConverter
from extract.video.sampling import Selection, select_frames
from extract.video.seeking import INDEXED_FORMATS

_MOST_INDEXED_PACKETS = 2_000_000  # Each thread holds the file's index, at about 50 bytes a packet.

_Picture = tuple[int, list[NDArray[np.uint8]], tuple[int, int]]
"""The number of the packet whose time a frame has, its converted boxes, and its size as shown."""
_Boxes = dict[int, Sequence[Box]]
"""By packet. Of any other packet, the whole picture is taken."""


class VideoReader:
    """An open video. Its errors are `InputError`s that give the reason; the caller names the file.

    `on_progress` is called all the while that reading moves on, even when no frame comes of it.
    Up to `threads` decode a group of pictures each, and any of them may call it.
    """

    def __init__(
        self, path: str | Path, on_progress: Callable[[], None] = lambda: None, threads: int = 1
    ) -> None:
        self.shown_size_pixels = (0, 0)
        """Width and height of the frame last given, after rotation and pixel aspect."""
        self._threads = threads
        self._container = Container(Path(path), on_progress)
        try:
            stream = self._container.stream
            stated, coded = stream.sample_aspect_ratio, stream.codec_context.sample_aspect_ratio
            self._container_aspect = stated if stated != coded else None
            self._table = read_packet_table(self._container)
            self._fetcher = FrameFetcher(self._container, self._table)
            self._fetchers = [self._fetcher]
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
        faults = (each.first_fault for each in self._fetchers if each.first_fault is not None)
        fault = min(faults, default=None)
        if self._table.damage or fault is None:
            return self._table.damage
        return f"the picture is damaged near {max(self._time_of(fault), 0):.1f} s"

    def frames(
        self, sampling: Sampling, geometry: Geometry, after_seconds: float | None = None
    ) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """The sampled frames later than `after_seconds`: a time, and RGB [size, size, 3]."""
        return self.read(select_frames(self.timeline, sampling), geometry, after_seconds)

    def read(
        self,
        selection: Selection,
        geometry: Geometry,
        after_seconds: float | None = None,
        boxes: Sequence[Box] | None = None,
    ) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """Any selection from `timeline`. Frames that are lost to damage are left out.

        With `boxes`, one for each time of a grid, those parts take the place of whole pictures.
        """
        last_seconds = -np.inf if after_seconds is None else after_seconds
        first = selection.times_seconds.searchsorted(last_seconds, "right")
        frames, times = selection.frames[first:], selection.times_seconds[first:]
        starts = np.flatnonzero(np.diff(frames, prepend=-1))
        ends = np.append(starts[1:], len(frames))
        packets, wanted = self._packets[frames[starts]], {}
        if boxes is not None:
            spans = zip(packets.tolist(), starts + first, ends + first, strict=False)
            wanted = {packet: boxes[start:end] for packet, start, end in spans}
        fetched = self._fetch(packets, geometry, wanted)
        for start, end, decoded in zip(starts, ends, fetched, strict=False):
            if decoded is None:
                continue
            packet, parts, self.shown_size_pixels = decoded
            stands_for = times[start:end].tolist() if selection.is_grid else [self._time_of(packet)]
            if stands_for[0] > last_seconds and stands_for[0] >= 0:
                for at, last_seconds in enumerate(stands_for):
                    yield last_seconds, parts[0 if boxes is None else at]
        if last_seconds == -np.inf and len(frames):
            raise InputError("none of its frames can be decoded: it is damaged or encrypted")

    def _fetch(
        self, packets: NDArray[np.intp], geometry: Geometry, boxes: _Boxes
    ) -> Iterator[_Picture | None]:
        """The groups of pictures are dealt out in turn, where the format lets threads seek."""
        table = self._table
        places, groups = np.unique(table.keyframe_for(packets), return_inverse=True)
        count = min(self._threads, len(places), _MOST_INDEXED_PACKETS // len(table.sizes))
        is_quick = np.array_equal(packets, table.keyframes[places])
        if count < 2 or is_quick or self._container.family not in INDEXED_FORMATS:
            yield from self._pictures(self._container, self._fetcher, packets, geometry, boxes)
            return
        turns = groups % count
        with ExitStack() as stack:
            shares = (np.append(packets[0], packets[turns == n]) for n in range(count))
            lanes = [
                stack.enter_context(closing(self._lane(share, geometry, boxes))) for share in shares
            ]
            yield from interleave(lanes, turns.tolist())

    def _lane(
        self, packets: NDArray[np.intp], geometry: Geometry, boxes: _Boxes
    ) -> Generator[_Picture | None, None, None]:
        """Some of the pictures, from the file opened again.

        Every lane starts at the same frame, which may be alone in giving headers or orientation.
        """
        with closing(Container(self._container.path, self._container.on_progress)) as container:
            fetcher = FrameFetcher(container, self._table)
            self._fetchers.append(fetcher)
            pictures = self._pictures(container, fetcher, packets, geometry, boxes)
            next(pictures)
            yield from pictures

    def _pictures(
        self,
        container: Container,
        fetcher: FrameFetcher,
        packets: NDArray[np.intp],
        geometry: Geometry,
        boxes: _Boxes,
    ) -> Iterator[_Picture | None]:
        convert = PictureConverter(geometry)
        for decoded, asked in zip(fetcher.fetch(packets), packets, strict=False):
            wanted = boxes.get(asked, [WHOLE_PICTURE])
            yield decoded and (decoded[0], *self._convert(container, convert, decoded[1], wanted))

    def _convert(
        self,
        container: Container,
        convert: PictureConverter,
        frame: av.VideoFrame,
        boxes: Sequence[Box],
    ) -> tuple[list[NDArray[np.uint8]], tuple[int, int]]:
        check_picture_size(frame.width, frame.height)
        aspect = self._container_aspect or container.stream.codec_context.sample_aspect_ratio
        try:
            parts = convert.regions(frame, float(aspect or 1), boxes)
        except av.FFmpegError as error:
            raise InputError(
                f"its {frame.format.name} picture cannot be converted to RGB ({error.strerror})"
            ) from error
        return parts, convert.shown_size_pixels(frame, float(aspect or 1))

    def _time_of(self, packet: int) -> float:
        return float((self._table.times_seconds[packet] - self._origin_seconds).round(9))

    def _drop_undecodable_start(self) -> None:
        """Frames shown before the first keyframe may need a part that was cut off."""
        if self._packets[0] == self._table.keyframes[0]:
            return
        first = self._fetcher.first_frame()
        if first is not None and first != self._packets[0] and self._table.is_shown[first]:
            self.timeline, self._packets = self._table.timeline(self._table.times_seconds[first])
