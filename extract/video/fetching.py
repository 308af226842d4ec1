"""Getting given frames out of a video, decoding as little else as possible."""

from bisect import bisect_right
from collections.abc import Iterator

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from extract.video.bitstream import can_skip_frames, may_have_fields
from extract.video.container import Container
from extract.video.packets import PacketTable
from extract.video.seeking import PacketCursor

# How far to go back when a keyframe turns out not to be one.
LONGEST_RETREAT_PACKETS = 600

Decoded = tuple[int, av.VideoFrame]
"""A frame, and the number of the packet whose time it has."""


class FrameFetcher:
    """Decodes each group of pictures afresh, so no frame depends on what was fetched before."""

    def __init__(self, container: Container, table: PacketTable) -> None:
        self._container = container
        self._table = table
        self._cursor = PacketCursor(container, table)
        decoder = container.stream.codec_context
        self._has_fields = may_have_fields(decoder)
        self._can_skip = can_skip_frames(decoder) and not table.is_counted
        self._header_packets = list(table.new_headers)
        self.first_fault: int | None = None
        """The first packet that was found to be damaged."""

    def fetch(self, packets: NDArray[np.intp]) -> Iterator[Decoded | None]:
        """For packets in the order shown, the frame on screen at each one's time, if any."""
        places = self._table.keyframe_for(packets)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(packets)], strict=False):
            yield from self._fetch_group(int(places[start]), packets[start:end].tolist())

    def first_frame(self) -> int | None:
        """The packet of the first frame that comes out of the first keyframe's group."""
        keyframe = int(self._table.keyframes[0])
        wanted = range(keyframe, min(keyframe + 32, len(self._table.sizes)))
        fault = self.first_fault
        first = next(self._decode(keyframe, list(wanted)), None)
        self.first_fault = fault  # Frames that need what came before the file are no damage.
        return first[0] if first else None

    def _fetch_group(self, place: int, wanted: list[int]) -> Iterator[Decoded | None]:
        times = self._table.times_seconds
        upcoming, frames = self._start(place, wanted)
        on_screen = None
        for packet in wanted:
            while upcoming and times[upcoming[0]] <= times[packet]:
                on_screen, upcoming = upcoming, next(frames, None)
            if on_screen is None or on_screen[1].is_corrupt:
                self._note_fault(packet)
            yield on_screen

    def _start(self, place: int, wanted: list[int]) -> tuple[Decoded | None, Iterator[Decoded]]:
        """The first frame and the rest, from the latest keyframe that gives the first wanted.

        Streams with a rolling refresh mark keyframes that give no picture for a while.
        """
        keyframes, times = self._table.keyframes, self._table.times_seconds
        fault, retreat = self.first_fault, 0
        while True:
            start = max(place - retreat, 0)
            frames = self._decode(int(keyframes[start]), wanted)
            first = next(frames, None)
            is_in_time = first and times[first[0]] <= times[wanted[0]]
            is_far = keyframes[place] - keyframes[start] > LONGEST_RETREAT_PACKETS
            if is_in_time or is_far or start == 0:
                return first, frames
            self.first_fault, retreat = fault, max(1, 2 * retreat)

    def _decode(self, keyframe: int, wanted: list[int]) -> Iterator[Decoded]:
        """Frames in the order shown, from a keyframe until all the wanted ones are out."""
        if not self._table.is_counted:
            last = max(wanted)
            if self._has_fields and not self._table.is_shown[last + 1 : last + 2].all():
                last += 1  # The frame's second field.
            for _, frame in self._feed(keyframe, last, set(wanted)):
                if frame.pts is not None and 0 <= frame.pts < len(self._table.sizes):
                    yield frame.pts, frame
            return
        is_h26x = self._container.stream.codec_context.name in ("h264", "hevc")
        number, end = keyframe - 1, len(self._table.sizes) - 1
        for fed, frame in self._feed(keyframe, end, set()):
            # The older codecs hold back exactly one frame, also when they drop leading ones.
            number = number + 1 if is_h26x else max(number + 1, fed - 1)
            while is_h26x and number < end and not self._table.is_shown[number]:
                number += 1  # No frame comes of a second field, or of one that is cut.
            yield min(number, end), frame
            if number >= wanted[-1]:
                return

    def _feed(self, keyframe: int, last: int, wanted: set[int]) -> Iterator[Decoded]:
        """Decode a run of packets. Each frame comes with the number of the last packet fed."""
        self._cursor.move_to(keyframe)
        decoder = self._container.stream.codec_context
        if decoder.is_open:
            decoder.flush_buffers()
        number = keyframe
        for number, packet in self._cursor.read_from(keyframe):
            if number == keyframe:
                self._attach_header(packet, number)
            if self._can_skip:
                decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
            packet.pts = number  # The decoder hands this on to the frame.
            for frame in self._send(decoder, packet, number):
                yield number, frame
            if number >= last:
                break
        for frame in self._send(decoder, None, number):
            yield number + 1, frame

    def _send(
        self, decoder: VideoCodecContext, packet: av.Packet | None, number: int
    ) -> list[av.VideoFrame]:
        try:
            return decoder.decode(packet)
        except av.FFmpegError:
            self._note_fault(number)
            return []

    def _attach_header(self, packet: av.Packet, number: int) -> None:
        """The packet that brought the header in force may have been passed over."""
        if count := bisect_right(self._header_packets, number):
            packet.set_sidedata(self._table.new_headers[self._header_packets[count - 1]])

    def _note_fault(self, number: int) -> None:
        if self.first_fault is None:
            self.first_fault = number
