"""One video file opened by FFmpeg, which may read that file and nothing else."""

import io
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from extract.errors import InputError

MAX_PIXELS = 8192 * 8192
MAX_SIDE_PIXELS = 16384
# FFmpeg draws text files as if they were video.
TEXT_FORMATS = frozenset({"tty", "bin", "xbin", "adf", "idf"})
PLAYLIST_MARKS = (b"#EXTM3U", b"ffconcat", b"<MPD", b"v=0")


class Container:
    """The picture stream of one file. `on_progress` is called whenever reading moves on."""

    def __init__(self, path: Path, on_progress: Callable[[], None]) -> None:
        self.path = path
        self.on_progress = on_progress
        self.read_error: str | None = None
        self._open()

    def _open(self) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(open_file(self.path, self.on_progress))
            self._input = stack.enter_context(_open_input(file))
            self.format = self._input.format
            self.family = self.format.name.split(",")[0]
            self.stream = _picture_stream(self._input)
            self.tick_seconds = float(self.stream.time_base or 0) or 1 / 90_000
            self.may_restart_clock = bool(self.format.flags & av.format.Flags.ts_discont.value)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def reopen(self) -> None:
        """Go back to the first packet, in the one way that works in every format."""
        self.close()
        self._open()

    def seek(self, timestamp: int) -> None:
        self._input.seek(timestamp, stream=self.stream)

    def packets(self) -> Iterator[av.Packet]:
        """The picture's packets from here on. A read error ends them, and is kept."""
        on_progress = self.on_progress
        try:
            for packet in self._input.demux(self.stream):
                on_progress()
                if packet.size:
                    yield packet
        except (av.FFmpegError, OSError) as error:
            self.read_error = error.strerror or str(error)


def check_picture_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PIXELS:
        raise InputError(
            f"its picture is {width}x{height}, and the limit is {MAX_PIXELS:,} pixels "
            f"(8192x8192) and {MAX_SIDE_PIXELS:,} a side. Scale it down first"
        )


class _File(io.FileIO):
    """A file whose name tells FFmpeg only the suffix, so it is never a URL or a pattern."""

    def __init__(self, path: Path, on_progress: Callable[[], None]) -> None:
        super().__init__(path)
        suffix = path.suffix[1:]
        self.name = f"video.{suffix}" if suffix.isascii() and suffix.isalnum() else "video"
        self._on_progress = on_progress
        self._unread_bytes = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        # Reading a large index is progress, but going round in circles is not.
        if self._unread_bytes > 0:
            self._unread_bytes -= len(data)
            self._on_progress()
        return data

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1  # FFmpeg tries impossible positions, and expects a code in return.


def open_file(path: Path, on_progress: Callable[[], None] = lambda: None) -> _File:
    """Raises InputError unless it is an ordinary file, readable and not empty."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is a folder, a pipe or a device, not a file")
        if not status.st_size:
            raise InputError("the file is empty")
        return _File(path, on_progress)
    except FileNotFoundError as error:
        raise InputError("the file is missing") from error
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from error


def _open_input(file: _File) -> InputContainer:
    # FFmpeg gets an open file and no protocol, so it cannot follow a playlist or a reference.
    options = {"protocol_whitelist": "none"}
    try:
        return av.open(file, "r", options=options, buffer_size=1 << 17)
    except (av.FFmpegError, OSError) as error:
        file.seek(0)
        start = file.read(256)
        if start.isascii() and any(mark in start for mark in PLAYLIST_MARKS):
            raise InputError("it is a playlist, not a video. Give the videos themselves") from error
        raise InputError(
            f"it is not a video, or its header is damaged or missing ({error.strerror})"
        ) from error


def _picture_stream(container: InputContainer) -> VideoStream:
    """The default picture stream or else the largest. All others are left unread."""
    if container.format.name in TEXT_FORMATS:
        raise InputError("it is text, not a video")
    covers = Disposition.attached_pic | Disposition.timed_thumbnails
    pictures = [each for each in container.streams.video if not each.disposition & covers]
    if not pictures:
        raise InputError(
            "it is audio only, with no video (cover art does not count)"
            if container.streams.audio
            else "it holds no video"
        )
    decoders = [(each, each.codec_context) for each in pictures if each.codec_context]
    if not decoders:
        raise InputError("FFmpeg has no decoder for its video. Convert it to H.264 first")
    chosen, decoder = max(
        decoders,
        key=lambda pair: (
            bool(pair[0].disposition & Disposition.default),
            pair[1].width * pair[1].height,
        ),
    )
    check_picture_size(decoder.width, decoder.height)
    for stream in container.streams:
        if stream.index != chosen.index:
            stream.discard = Discard.all
    decoder.thread_count = 1  # Videos are decoded side by side, which scales better.
    decoder.options = {"max_pixels": str(2 * MAX_PIXELS)}  # In case it grows in mid-stream.
    return chosen
