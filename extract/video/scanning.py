"""One pass over a video's packets, without decoding: their raw facts, and any damage."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import av
import av.logging
import numpy as np
from av.packet import PacketSideData
from numpy.typing import NDArray

from extract.errors import InputError
from extract.video import bitstream
from extract.video.container import Container

MAX_DURATION_HOURS = 72
MAX_PACKETS = 20_000_000
NO_STAMP = -(2**63)
# In broadcast formats a longer gap is a join between recordings, as the ffmpeg program assumes.
LONGEST_GAP_SECONDS = 10

KEY, OPEN_KEY, HIDDEN, BROKEN, PLACEHOLDER = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class Scan:
    """One entry for each packet, in stored order. Stamps are in the stream's ticks."""

    stamps: NDArray[np.int64]
    decode_stamps: NDArray[np.int64]
    sizes: NDArray[np.int32]
    flags: NDArray[np.uint8]
    last_duration: int
    """What the last frame shown claims."""
    new_headers: dict[int, PacketSideData]
    """Codec headers or palettes that replace the stream's own from a packet on."""


def check_duration(seconds: float) -> None:
    if seconds > MAX_DURATION_HOURS * 3600:
        raise InputError(
            f"it lasts at least {seconds / 3600:,.1f} hours, and the limit is "
            f"{MAX_DURATION_HOURS}. Cut it into parts first"
        )


def scan_packets(container: Container) -> tuple[Scan, str | None]:
    """Read a freshly opened file to its end. Also says how it is damaged, if it is."""
    entries = container.stream.index_entries
    if container.family == "mov" and len(entries):
        ticks = entries[len(entries) - 1].timestamp - max(entries[0].timestamp, 0)
        check_duration(ticks * container.tick_seconds)
    with _demuxer_errors(container.format.name) as errors:
        scan = _read_packets(container)
    damage = _describe_damage(container, scan)
    return scan, damage or (f"the file is damaged ({errors[0]})" if errors else None)


def _read_packets(container: Container) -> Scan:
    stamps, decode_stamps, sizes, all_flags = array("q"), array("q"), array("i"), array("B")
    new_headers = {}
    decoder = container.stream.codec_context
    codec, has_lengths = decoder.name, bitstream.has_length_prefixes(decoder)
    header_kind: Final = "palette" if decoder.pix_fmt == "pal8" else "new_extradata"
    is_vpx = codec in ("vp8", "vp9")
    longest_field_ticks = 0.0
    if bitstream.may_have_fields(decoder) and decoder.framerate and not has_lengths:
        longest_field_ticks = 0.6 / float(decoder.framerate) / container.tick_seconds
    first_stamp, last_stamp, last_duration, awaits_field = None, NO_STAMP, 0, False

    for number, packet in enumerate(container.packets()):
        if number == MAX_PACKETS:
            raise InputError(f"it has over {MAX_PACKETS:,} frames. Cut it into parts first")
        stamp, decode_stamp, duration = packet.pts, packet.dts, packet.duration or 0
        flags = BROKEN if packet.is_corrupt else 0
        is_field = 0 < duration < longest_field_ticks
        if has_lengths and bitstream.has_impossible_length(packet):
            flags = BROKEN | HIDDEN
        elif is_field and awaits_field and not packet.is_keyframe:
            flags |= HIDDEN
        elif bitstream.is_placeholder(packet, codec):
            flags |= PLACEHOLDER
        elif packet.is_keyframe:
            is_open = codec == "h264" and not bitstream.is_h264_idr(packet, has_lengths)
            flags |= KEY | OPEN_KEY if is_open else KEY
            if packet.has_sidedata(header_kind):
                new_headers[number] = packet.get_sidedata(header_kind)
            if stamp is not None and not container.may_restart_clock:
                first_stamp = max(stamp, 0) if first_stamp is None else first_stamp
                check_duration((stamp - first_stamp) * container.tick_seconds)
        awaits_field = is_field and not flags & HIDDEN
        if packet.is_discard or (is_vpx and bitstream.is_invisible_vpx(packet, codec)):
            flags |= HIDDEN
        stamp = NO_STAMP if stamp is None else stamp
        if stamp >= last_stamp and not flags & HIDDEN:
            last_stamp, last_duration = stamp, 2 * duration if is_field else duration
        stamps.append(stamp)
        decode_stamps.append(stamp if decode_stamp is None else decode_stamp)
        sizes.append(packet.size)
        all_flags.append(flags)
    return Scan(
        np.asarray(stamps),
        np.asarray(decode_stamps),
        np.asarray(sizes),
        np.asarray(all_flags),
        last_duration,
        new_headers,
    )


@contextmanager
def _demuxer_errors(format_name: str) -> Iterator[list[str]]:
    """Demuxers step over damage and tell only the log."""
    errors: list[str] = []
    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)
    errors += [message.strip() for _, source, message in log if source == format_name]


def _describe_damage(container: Container, scan: Scan) -> str | None:
    count = len(scan.flags)
    if container.read_error:
        return f"reading stopped after {count:,} frames ({container.read_error})"
    entries = container.stream.index_entries
    if container.family in ("mov", "avi") and len(entries) > count:
        listed = sum(entry.size > 0 for entry in entries)
        if listed > count:
            return f"{listed - count:,} of {listed:,} frames are missing"
    if container.family == "avi" and _is_riff_cut_short(container.path):
        return f"the file is cut short after {count:,} frames"
    broken = np.flatnonzero(scan.flags & BROKEN)
    if container.family == "mpegts" and count > 2:
        if lost := _lost_from_steady_stream(scan.decode_stamps, container.tick_seconds):
            return f"{lost:,} of {count + lost:,} frames are missing"
        # Joining two recordings breaks the stream's counter, just before a keyframe.
        broken = np.array([n for n in broken if not (scan.flags[n + 1 : n + 3] & KEY).any()])
    return f"{len(broken):,} of {count:,} frames are damaged" if len(broken) else None


def _is_riff_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        stated_bytes = int.from_bytes(file.read(8)[4:], "little")
    return path.stat().st_size < stated_bytes < 0xFFFFFFFF  # The largest value means unknown.


def _lost_from_steady_stream(decode_stamps: NDArray[np.int64], tick_seconds: float) -> int:
    """How many frames fit into the holes of a stream whose frames otherwise come evenly."""
    steps = np.diff(decode_stamps[decode_stamps != NO_STAMP])
    usual = np.median(steps) if len(steps) else 0
    if usual <= 0 or np.mean(np.abs(steps - usual) < usual / 4) < 0.98:
        return 0
    holes = steps[(steps > 5 * usual) & (steps * tick_seconds <= LONGEST_GAP_SECONDS)]
    return round(float((holes / usual - 1).sum()))
