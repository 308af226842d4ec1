"""A video's true frames and keyframes, found by reading its packets without decoding them."""

import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import av
import av.logging
import numpy as np
from av.packet import PacketSideData
from numpy.typing import NDArray

from extract.container import Container
from extract.errors import InputError
from extract.sampling import Timeline

MAX_DURATION_HOURS = 72
MAX_PACKETS = 20_000_000
NO_STAMP = -(2**63)
# In broadcast formats a longer gap is a join between recordings, as the ffmpeg program assumes.
LONGEST_GAP_SECONDS = 10
# Where timestamps do not tell, so many B-frames after a keyframe may need the group before it.
MOST_LEADING_FRAMES = 4

_KEY, _HIDDEN, _BROKEN = 1, 2, 4


@dataclass(frozen=True)
class PacketTable:
    """The picture's packets. A packet's number is its place in the file, from 0."""

    stamps: NDArray[np.int64]
    """As the container gives them: the presentation timestamp, or else the decoding one."""
    sizes: NDArray[np.int32]
    times_seconds: NDArray[np.float64]
    """When each packet's frame is shown, from any origin."""
    is_shown: NDArray[np.bool_]
    keyframes: NDArray[np.intp]
    """The packets at which decoding can start."""
    keyframe_times_seconds: NDArray[np.float64]
    """From when each of them gives whole frames. Never falling."""
    is_counted: bool
    """Timestamps do not give the order shown, so the n-th frame out takes packet n's time."""
    last_frame_seconds: float
    tick_seconds: float
    new_headers: dict[int, PacketSideData]
    """Codec headers that replace the stream's own from a packet on."""
    damage: str | None

    def matches(self, number: int, packet: av.Packet) -> bool:
        """Whether a packet that was reached by seeking is the one with this number."""
        stamp = packet.dts if packet.pts is None else packet.pts
        return bool(self.sizes[number] == packet.size and self.stamps[number] == stamp)

    def keyframe_for(self, packets: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each packet, the place in `keyframes` from which its frame can be decoded."""
        by_time = self.keyframe_times_seconds.searchsorted(self.times_seconds[packets], "right")
        by_place = self.keyframes.searchsorted(packets, "right")
        return np.maximum(np.minimum(by_time, by_place) - 1, 0)

    def timeline(self, start_seconds: float = -np.inf) -> tuple[Timeline, NDArray[np.intp]]:
        """The frames shown from a time on, and the packet of each."""
        packets = np.flatnonzero(self.is_shown & (self.times_seconds >= start_seconds))
        times, firsts = np.unique(self.times_seconds[packets], return_index=True)
        packets = packets[firsts]
        times = (times - times[0]).round(9)
        duration_seconds = round(float(times[-1]) + self.last_frame_seconds, 9)
        check_duration(duration_seconds)
        costs = (packets - self.keyframes[self.keyframe_for(packets)]).astype(np.int32)
        return Timeline(times, costs, duration_seconds, min(self.tick_seconds, 1e-3) / 2), packets


def check_duration(seconds: float) -> None:
    if seconds > MAX_DURATION_HOURS * 3600:
        raise InputError(
            f"it lasts at least {seconds / 3600:,.1f} hours, and the limit is "
            f"{MAX_DURATION_HOURS}. Cut it into parts first"
        )


def scan_packets(container: Container) -> PacketTable:
    """Read a freshly opened file to its end."""
    stream, decoder = container.stream, container.stream.codec_context
    tick_seconds = float(stream.time_base or 0) or 1 / 90_000
    _check_index(container, tick_seconds)
    with _demuxer_errors(container.format.name) as errors:
        scan = _Scan(container)
    stamps, decode_stamps = np.asarray(scan.stamps), np.asarray(scan.decode_stamps)
    flags = np.asarray(scan.flags)
    keyframes = np.flatnonzero(flags & _KEY)
    if not len(keyframes):
        keyframes = np.zeros(1, np.intp)
    is_shown = flags & _HIDDEN == 0
    is_shown[: keyframes[0]] = False
    if not is_shown.any():
        raise InputError("its video holds no frame that can be read")

    is_counted = decoder.reorder_depth > 0 and not _stamps_give_order(container, stamps)
    frame_seconds = 1 / float(stream.guessed_rate or stream.average_rate or 25)
    if is_counted or (stamps == NO_STAMP).any():
        times = _fill_gaps(decode_stamps, tick_seconds, frame_seconds)
    else:
        times = (stamps - stamps[0]) * tick_seconds
    if av.format.Flags.ts_discont.value & container.format.flags:
        _close_joins(times, _fill_gaps(decode_stamps, tick_seconds, frame_seconds), frame_seconds)

    usable_from = keyframes
    if is_counted and decoder.name == "hevc":
        keyframes = usable_from = keyframes[:1]  # Its open groups hide how many frames they drop.
    elif is_counted and decoder.name != "h264":
        usable_from = np.minimum(keyframes + MOST_LEADING_FRAMES, len(times) - 1)
    return PacketTable(
        stamps=np.where(stamps == NO_STAMP, decode_stamps, stamps),
        sizes=np.asarray(scan.sizes),
        times_seconds=times,
        is_shown=is_shown,
        keyframes=keyframes,
        keyframe_times_seconds=np.maximum.accumulate(times[usable_from]),
        is_counted=is_counted,
        last_frame_seconds=_last_frame_seconds(
            times[is_shown], scan.last_duration * tick_seconds, frame_seconds
        ),
        tick_seconds=tick_seconds,
        new_headers=scan.new_headers,
        damage=_describe_damage(container, flags, errors),
    )


class _Scan:
    """The raw facts of every packet, in arrays of a few bytes each."""

    def __init__(self, container: Container) -> None:
        self.stamps, self.decode_stamps = array("q"), array("q")
        self.sizes, self.flags = array("i"), array("B")
        self.new_headers: dict[int, PacketSideData] = {}
        self.last_duration = 0
        codec = container.stream.codec_context.name
        has_lengths = _has_length_prefixes(container)
        is_vpx = codec in ("vp8", "vp9")
        last_stamp = NO_STAMP
        for number, packet in enumerate(container.packets()):
            if number == MAX_PACKETS:
                raise InputError(f"it has over {MAX_PACKETS:,} frames. Cut it into parts first")
            stamp, decode_stamp, size = packet.pts, packet.dts, packet.size
            stamp = NO_STAMP if stamp is None else stamp
            flags = _KEY if packet.is_keyframe else 0
            if flags and packet.has_sidedata("new_extradata"):
                self.new_headers[number] = packet.get_sidedata("new_extradata")
            if has_lengths and not (size > 4 and 0 < _read_length(packet)[0] <= size - 4):
                flags = _BROKEN | _HIDDEN
            elif packet.is_discard or (is_vpx and _is_invisible(codec, memoryview(packet))):
                flags |= _HIDDEN
            elif stamp >= last_stamp:
                last_stamp, self.last_duration = stamp, packet.duration or 0
            self.stamps.append(stamp)
            self.decode_stamps.append(stamp if decode_stamp is None else decode_stamp)
            self.sizes.append(size)
            self.flags.append(flags | _BROKEN if packet.is_corrupt else flags)


_read_length = struct.Struct(">I").unpack_from


def _has_length_prefixes(container: Container) -> bool:
    """Whether each packet starts with a four-byte length, which overwritten data gives away."""
    decoder = container.stream.codec_context
    header = decoder.extradata or b""
    place = {"h264": 4, "hevc": 21}.get(decoder.name, len(header))
    return place < len(header) and header[0] == 1 and header[place] & 3 == 3


def _is_invisible(codec: str, data: memoryview) -> bool:
    """Whether a VP8 or VP9 packet holds only a reference picture that is never shown."""
    if codec == "vp8":
        return not data[0] & 0x10
    is_superframe = data[-1] & 0xE0 == 0xC0
    header = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # Profile 3 has a spare bit.
    return not is_superframe and not header & 0x0A  # show_existing_frame, show_frame


def _check_index(container: Container, tick_seconds: float) -> None:
    """Refuse an overlong video before reading it, where its index shows that."""
    entries = container.stream.index_entries
    if len(entries) > 1:
        check_duration((entries[len(entries) - 1].timestamp - entries[0].timestamp) * tick_seconds)


@contextmanager
def _demuxer_errors(format_name: str) -> Iterator[list[str]]:
    """Demuxers step over damage and tell only the log."""
    errors: list[str] = []
    level = av.logging.get_level()
    skips_repeats = av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)
    errors += [message.strip() for _, source, message in log if source == format_name]


def _describe_damage(
    container: Container, flags: NDArray[np.uint8], errors: list[str]
) -> str | None:
    if container.read_error:
        return f"reading stopped after {len(flags):,} frames ({container.read_error})"
    if "mp4" in container.format.name:
        entries = container.stream.index_entries
        if len(entries) > len(flags):
            last = entries[len(entries) - 1]
            if last.pos + last.size > container.path.stat().st_size:
                return f"the file is cut short, after {len(flags):,} of {len(entries):,} frames"
    if broken := np.count_nonzero(flags & _BROKEN):
        return f"{broken:,} of {len(flags):,} frames are damaged"
    return f"the file is damaged ({errors[0]})" if errors else None


def _stamps_give_order(container: Container, stamps: NDArray[np.int64]) -> bool:
    """Whether the timestamps of a stream that may reorder frames can be believed."""
    if container.format.name == "avi" or (stamps == NO_STAMP).any():
        return False
    # A bare stream that was wrapped without parsing is stamped in stored order.
    is_h26x = container.stream.codec_context.name in ("h264", "hevc")
    return not is_h26x or bool((stamps[1:] < stamps[:-1]).any())


def _fill_gaps(
    stamps: NDArray[np.int64], tick_seconds: float, frame_seconds: float
) -> NDArray[np.float64]:
    """Seconds for every packet. One with no stamp comes one frame after the one before it."""
    numbers = np.arange(len(stamps))
    known = np.flatnonzero(stamps != NO_STAMP)
    if not len(known):
        return numbers * frame_seconds
    before = known[np.maximum(known.searchsorted(numbers, "right") - 1, 0)]
    return (stamps[before] - stamps[known[0]]) * tick_seconds + (numbers - before) * frame_seconds


def _close_joins(
    times: NDArray[np.float64], decode_times: NDArray[np.float64], frame_seconds: float
) -> None:
    """Make recordings whose clocks start anew follow one another, in place."""
    steps = np.diff(decode_times)
    longest_step = max(LONGEST_GAP_SECONDS, 2 * frame_seconds)
    joins = np.flatnonzero((steps < -frame_seconds) | (steps > longest_step)) + 1
    parts = np.split(times, joins)
    for before, part in pairwise(parts):
        part += before.max() + frame_seconds - part.min()


def _last_frame_seconds(
    times: NDArray[np.float64], claimed_seconds: float, frame_seconds: float
) -> float:
    """How long the last frame stays: as long as it claims, if that is like the other frames."""
    gaps = np.diff(np.unique(times))
    if not len(gaps):
        return claimed_seconds if 0 < claimed_seconds <= LONGEST_GAP_SECONDS else frame_seconds
    if gaps.min() / 2 <= claimed_seconds <= max(gaps.max(), LONGEST_GAP_SECONDS):
        return claimed_seconds
    return float(np.sort(gaps)[len(gaps) // 2])
