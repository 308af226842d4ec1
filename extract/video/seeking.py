"""Reading packets by number: by seeking where that is exact, and by reading on elsewhere."""

from collections.abc import Iterator
from itertools import chain, islice

import av

from extract.video.container import Container
from extract.video.packets import PacketTable

# Formats with an index, in which a packet has the same timestamp however it was reached.
INDEXED_FORMATS = frozenset({"mov", "matroska", "avi", "flv", "mxf"})
# Reading on over so few packets costs no more than a seek.
SHORTEST_SEEK_PACKETS = 16
# An open group's first packets also serve the group before it, and are kept to be given again.
KEPT_PACKETS = 24


class PacketCursor:
    """A position in a scanned file."""

    def __init__(self, container: Container, table: PacketTable) -> None:
        self._container = container
        self._table = table
        self._can_seek = container.family in INDEXED_FORMATS
        self._packets: Iterator[av.Packet] = iter(())
        self._next = len(table.sizes)
        self._kept: dict[int, av.Packet] = {}

    def move_to(self, keyframe: int) -> None:
        """Get ready to read from a keyframe. This may replace the container's stream."""
        if keyframe in self._kept and self._next - 1 in self._kept:
            return
        self._kept.clear()
        is_near = 0 <= keyframe - self._next < SHORTEST_SEEK_PACKETS
        if self._can_seek and not is_near:
            self._can_seek = self._seek(keyframe)
        if self._next > keyframe:
            self._container.reopen()
            self._packets, self._next = self._container.packets(), 0
        for _ in islice(self._packets, keyframe - self._next):
            pass
        self._next = keyframe

    def read_from(self, keyframe: int) -> Iterator[tuple[int, av.Packet]]:
        """Numbered packets, from the keyframe that the cursor was moved to."""
        yield from [(number, packet) for number, packet in self._kept.items() if number >= keyframe]
        keyframes, sizes = self._table.keyframes, self._table.sizes
        for packet in self._packets:
            number = self._next
            if number >= len(sizes):
                return  # The file has grown since it was scanned.
            self._next += 1
            if packet.is_keyframe and number > keyframe and number <= keyframes[-1]:
                self._kept = {number: packet}
            elif 0 < len(self._kept) < KEPT_PACKETS:
                self._kept[number] = packet
            yield number, packet

    def _seek(self, keyframe: int) -> bool:
        """Land on a known keyframe at or before this one. If that fails, the place is lost."""
        table = self._table
        place = int(table.keyframes.searchsorted(keyframe))
        nearby = table.keyframes[max(place - 8, 0) : place + 1].tolist()
        for aim in reversed(nearby[-3:]):
            try:
                self._container.seek(int(table.stamps[aim]))
            except av.FFmpegError:
                break
            packets = self._container.packets()
            first = next(packets, None)
            if first is None:
                continue
            landings = [number for number in nearby if table.matches(number, first)]
            if len(landings) == 1:
                self._packets, self._next = chain([first], packets), landings[0]
                return True
        self._next = len(table.sizes)
        return False
