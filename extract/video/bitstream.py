"""The few facts that a packet's first bytes tell without decoding it."""

import re
import struct

import av
from av.video.codeccontext import VideoCodecContext

_read_length = struct.Struct(">I").unpack_from
_H264_SLICE_AFTER_START_CODE = re.compile(rb"\x00\x00\x01([\x01\x21\x41\x61\x25\x45\x65])")
_H264_IDR = 5
_LARGEST_PLACEHOLDER_BYTES = 19  # FFmpeg's MAX_NVOP_SIZE
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # AV_FIELD_UNKNOWN, AV_FIELD_PROGRESSIVE


def has_length_prefixes(decoder: VideoCodecContext) -> bool:
    """Whether packets are made of units that each start with a four-byte length."""
    header = decoder.extradata or b""
    place = {"h264": 4, "hevc": 21}.get(decoder.name, len(header))
    return place < len(header) and header[0] == 1 and header[place] & 3 == 3


def has_impossible_length(packet: av.Packet) -> bool:
    """Whether a packet with length prefixes has been overwritten."""
    return not (packet.size > 4 and 0 < _read_length(memoryview(packet))[0] <= packet.size - 4)


def is_h264_idr(packet: av.Packet, has_lengths: bool) -> bool:
    """Whether an H.264 keyframe closes its group: no later frame refers to an earlier one."""
    data = memoryview(packet)
    if not has_lengths:
        found = _H264_SLICE_AFTER_START_CODE.search(data)
        return found is not None and found[1][0] & 31 == _H264_IDR
    place = 0
    while place + 4 < len(data):
        if data[place + 4] & 31 == _H264_IDR:
            return True
        place += 4 + _read_length(data, place)[0]
    return False


def is_invisible_vpx(packet: av.Packet, codec: str) -> bool:
    """Whether a VP8 or VP9 packet holds only a reference picture that is never shown."""
    data = memoryview(packet)
    if codec == "vp8":
        return not data[0] & 0x10
    is_superframe = data[-1] & 0xE0 == 0xC0
    header = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # Profile 3 has a spare bit.
    return not is_superframe and not header & 0x0A  # show_existing_frame, show_frame


def is_placeholder(packet: av.Packet, codec: str) -> bool:
    """Whether this is the stub that DivX and Xvid leave for a packed frame."""
    return codec == "mpeg4" and packet.size <= _LARGEST_PLACEHOLDER_BYTES


def may_have_fields(decoder: VideoCodecContext) -> bool:
    """Whether one frame may be two packets, as it is in interlaced H.264."""
    return decoder.name == "h264" and decoder.field_order not in _PROGRESSIVE_FIELD_ORDERS


def can_skip_frames(decoder: VideoCodecContext) -> bool:
    """Whether the frames that FFmpeg calls non-reference are really needed by no other."""
    if decoder.name == "hevc":
        # With temporal layers, a higher layer may refer to them. The hvcC header has the count.
        header = decoder.extradata or b""
        return len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1
    is_known = decoder.name in ("h264", "mpeg1video", "mpeg2video", "mpeg4")
    return is_known and not may_have_fields(decoder)
