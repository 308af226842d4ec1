"""A video's true frames, times and keyframes, worked out from a scan of its packets."""

from dataclasses import dataclass
from itertools import pairwise

import av
import numpy as np
from av.packet import PacketSideData
from numpy.typing import NDArray

from extract.errors import InputError
from extract.video.container import Container
from extract.video.sampling import Timeline
from extract.video.scanning import (
    HIDDEN,
    KEY,
    LONGEST_GAP_SECONDS,
    NO_STAMP,
    OPEN_KEY,
    PLACEHOLDER,
    Scan,
    check_duration,
    scan_packets,
)

# Where timestamps do not tell, so many B-frames after a keyframe may need the group before it.
MOST_LEADING_FRAMES = 4
# MPEG program streams stamp blocks, not frames, so a stamp may land on a neighbouring frame.
STAMP_SLIP_FRAMES = 3.5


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
    """Codec headers or palettes that replace the stream's own from a packet on."""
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


def read_packet_table(container: Container) -> PacketTable:
    """Scan a freshly opened file."""
    scan, damage = scan_packets(container)
    decoder = container.stream.codec_context
    keyframes = np.flatnonzero(scan.flags & KEY)
    if not len(keyframes):
        keyframes = np.zeros(1, np.intp)
    is_shown = scan.flags & HIDDEN == 0
    is_shown[: keyframes[0]] = False
    if not is_shown.any():
        raise InputError("its video holds no frame that can be read")

    is_counted = decoder.reorder_depth > 0 and not _stamps_give_order(container, scan)
    frame_seconds = _usual_frame_seconds(container)
    times = _packet_times(container, scan, is_counted, frame_seconds)
    usable_from = keyframes
    if is_counted and decoder.name in ("h264", "hevc"):
        # An open group drops an unknown number of frames, so counting cannot start at it.
        is_closed = (scan.flags[keyframes] & OPEN_KEY == 0) & (decoder.name == "h264")
        is_closed[0] = True
        keyframes = usable_from = keyframes[is_closed]
    elif is_counted:
        usable_from = np.minimum(keyframes + MOST_LEADING_FRAMES, len(times) - 1)
    claimed_seconds = scan.last_duration * container.tick_seconds
    return PacketTable(
        stamps=np.where(scan.stamps == NO_STAMP, scan.decode_stamps, scan.stamps),
        sizes=scan.sizes,
        times_seconds=times,
        is_shown=is_shown,
        keyframes=keyframes,
        keyframe_times_seconds=np.maximum.accumulate(times[usable_from]),
        is_counted=is_counted,
        last_frame_seconds=_last_frame_seconds(times[is_shown], claimed_seconds, frame_seconds),
        tick_seconds=container.tick_seconds,
        new_headers=scan.new_headers,
        damage=damage,
    )


def _stamps_give_order(container: Container, scan: Scan) -> bool:
    """Whether the timestamps of a stream that may reorder frames can be believed."""
    stamps = scan.stamps[scan.flags & HIDDEN == 0]
    if container.family == "avi" or (stamps == NO_STAMP).any():
        return False
    if (scan.flags & PLACEHOLDER).any():
        return False
    if container.family == "mpeg" and (np.diff(scan.decode_stamps) <= 0).any():
        return False
    if container.stream.codec_context.name not in ("h264", "hevc", "mpeg4"):
        return True
    # A stream that was wrapped without parsing is stamped in stored order.
    return bool((np.diff(scan.stamps[scan.stamps != NO_STAMP]) < 0).any())


def _usual_frame_seconds(container: Container) -> float:
    """For where stamps are missing. A rate of 1,000 or more is the clock's, not the frames'."""
    stream = container.stream
    rates = (stream.codec_context.framerate, stream.guessed_rate, stream.average_rate)
    return 1 / next((float(rate) for rate in rates if rate and 0 < float(rate) < 1000), 25)


def _packet_times(
    container: Container, scan: Scan, is_counted: bool, frame_seconds: float
) -> NDArray[np.float64]:
    tick_seconds = container.tick_seconds
    is_unstamped = (scan.stamps == NO_STAMP) & (scan.flags & HIDDEN == 0)
    uses_stored_order = is_counted or is_unstamped.any()
    stamps = scan.decode_stamps if uses_stored_order else scan.stamps
    times = _fill_gaps(stamps, tick_seconds, frame_seconds)
    if container.family == "mpeg" and uses_stored_order:
        steady = times[0] + np.arange(len(times)) * frame_seconds
        if np.abs(times - steady).max() < STAMP_SLIP_FRAMES * frame_seconds:
            return steady.astype(np.float64)
    if container.may_restart_clock:
        decode_times = _fill_gaps(scan.decode_stamps, tick_seconds, frame_seconds)
        _close_joins(times, decode_times, frame_seconds)
    return times


def _fill_gaps(
    stamps: NDArray[np.int64], tick_seconds: float, frame_seconds: float
) -> NDArray[np.float64]:
    """Seconds for every packet. One with no stamp comes one frame after the one before it."""
    if (stamps != NO_STAMP).all():
        return (stamps - stamps[0]).astype(np.float64) * tick_seconds
    numbers, known = np.arange(len(stamps)), np.flatnonzero(stamps != NO_STAMP)
    if not len(known):
        return numbers.astype(np.float64) * frame_seconds
    before = known[np.maximum(known.searchsorted(numbers, "right") - 1, 0)]
    return (stamps[before] - stamps[known[0]]) * tick_seconds + (numbers - before) * frame_seconds


def _close_joins(
    times: NDArray[np.float64], decode_times: NDArray[np.float64], frame_seconds: float
) -> None:
    """Make recordings whose clocks start anew follow one another, in place."""
    steps = np.diff(decode_times)
    longest_step = max(LONGEST_GAP_SECONDS, 2 * frame_seconds)
    joins = (
        np.flatnonzero((steps < -STAMP_SLIP_FRAMES * frame_seconds) | (steps > longest_step)) + 1
    )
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
