"""From folders, videos and lists of paths to named video files. No video is opened here."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from extract.errors import InputError


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


VIDEO_SUFFIXES = _suffixes(
    "264 265 3g2 3gp 3gpp asf av1 avi dav divx dv f4v flv gif h264 h265 hevc ivf m1v m2t m2ts m2v "
    "m4v mjpeg mjpg mkv mov mp4 mpe mpeg mpg mts mxf nut ogg ogm ogv qt rm rmvb tod ts vob webm "
    "wmv wtv xvid y4m"
)
AUDIO_SUFFIXES = _suffixes("aac ac3 aif aiff amr flac m4a m4b mka mp2 mp3 oga opus wav wma")
STILL_SUFFIXES = _suffixes("avif bmp heic heif jfif jp2 jpeg jpg pgm png ppm tif tiff webp")
PICTURE_SUFFIXES = STILL_SUFFIXES | {".gif"}
"""What a search for stills takes. A GIF is a video or a picture, as it is asked for."""
# A file with one of these may hold a whole stream of pictures, which FFmpeg reads as a video.
_STREAM_SUFFIXES = _suffixes("jfif jp2 pgm ppm")
LIST_SUFFIXES = _suffixes("csv list lst text txt")
# Previews and deleted files that storage systems keep beside the real ones.
SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


@dataclass(frozen=True)
class VideoFile:
    """One video: where it is and what the cache calls it."""

    path: Path
    """Absolute, as found: links are not resolved."""
    name: str
    """Relative to the root, with "/". Bytes that are not UTF-8 are written as `\\xNN`."""


@dataclass(frozen=True)
class VideoSet:
    """The videos that were found, sorted by name."""

    root: Path
    files: list[VideoFile]
    passed_over: list[str] = field(default_factory=list)
    """What the user should hear of in searched folders: audio files or, beside stills, videos."""


def find_videos(sources: Sequence[Path], *, stills: bool = False) -> VideoSet:
    """The videos in folders (searched recursively), in text files of paths, and given directly.

    A listed file that is missing or is no video is kept, so that it fails by name when read.
    With `stills`, pictures are looked for instead.
    """
    suffixes = PICTURE_SUFFIXES if stills else VIDEO_SUFFIXES
    folders: list[str] = []
    files: list[str] = []
    for source in sources:
        try:
            for path in _expand(_absolute(source), stills):
                # A listed video is not looked at: each task of a job array reads the whole list.
                is_listed = _suffix(str(source)) in LIST_SUFFIXES and _suffix(path) in suffixes
                is_folder = not is_listed and os.path.isdir(path)  # noqa: PTH112
                (folders if is_folder else files).append(path)
        except OSError as error:
            raise InputError(f"{_printable(source)}: {error.strerror}. Check the path.") from error
    sought = suffixes | (VIDEO_SUFFIXES if stills else AUDIO_SUFFIXES)
    found = [path for folder in folders for path in _search(folder, sought)]
    others = [path for path in found if _suffix(path) not in suffixes]
    videos = {*files, *(path for path in found if _suffix(path) in suffixes)}
    if not videos:
        raise _nothing_found(sources, folders, stills, bool(others))
    root = _common_folder({*folders, *(path.rpartition(os.sep)[0] + os.sep for path in files)})
    prefix_length = len(root.rstrip(os.sep)) + 1

    def name_of(path: str) -> str:
        return _printable(path[prefix_length:].replace(os.sep, "/"))

    named = sorted((name_of(path), path) for path in videos)
    return VideoSet(
        Path(root),
        [VideoFile(Path(path), name) for name, path in named],
        sorted({name_of(path) for path in others if path not in videos}),
    )


def _nothing_found(
    sources: Sequence[Path], folders: list[str], stills: bool, has_others: bool
) -> InputError:
    places = ", ".join(map(_printable, sources)) or "an empty list of paths"
    if stills:
        noun, usual = "picture", ".jpg, .png, .webp, .tif"
        note = " (only videos, which are for --videos)" if has_others else ""
    else:
        noun, usual = "video", ".mp4, .mov, .mkv, .avi, .webm"
        note = " (only audio, which has no picture)" if has_others else ""
        if any(any(_search(folder, STILL_SUFFIXES)) for folder in folders):
            note = " (only still pictures, which are for `extract --images`)"
    return InputError(
        f"No {noun}s in {places}{note}. "
        f"Folders are searched for {usual} and other {noun} suffixes; "
        "give any other file by its own path, or in a .txt file with one path a line."
    )


def _expand(source: str, stills: bool) -> list[str]:
    """The paths that one source stands for."""
    path = Path(source)
    path.stat()
    if path.is_dir():
        return [source]
    if not path.is_file():
        raise InputError(f"{_printable(source)} is a pipe or a device. Save it as a file first.")
    if _suffix(source) in STILL_SUFFIXES - _STREAM_SUFFIXES and not stills:
        raise InputError(
            f"{_printable(source)} is a still picture. Give a video or a folder; "
            "pictures are for `extract --images`."
        )
    return _read_list(path) if _suffix(source) in LIST_SUFFIXES else [source]


def _read_list(path: Path) -> list[str]:
    """One path a line, relative to the list's folder or, failing that, to the current one."""
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise InputError(f"{_printable(path)} is not UTF-8 text. Save it so, one path a line.")
    folder = str(path.parent)
    paths = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        places = [_absolute(folder, line), _absolute(line)]
        if places[0] == places[1] and not line.startswith("#"):
            paths.append(places[0])
            continue
        existing = next(filter(os.path.lexists, places), None)
        if existing or not line.startswith("#"):
            paths.append(existing or places[0])
    if paths and not any(map(os.path.lexists, paths)):
        raise InputError(
            f"{_printable(path)}: none of its lines is an existing path; the first gives "
            f"{_printable(paths[0])[:300]!r}. Write one file's path on each line."
        )
    return paths


def _search(top: str, suffixes: frozenset[str]) -> Iterator[str]:
    """Such files below a folder. A link to a folder above itself is not followed."""
    waiting: deque[tuple[str, frozenset[str]]] = deque([(top, frozenset())])
    while waiting:
        folder, above = waiting.popleft()
        real = os.path.realpath(folder)
        if any(f"{each}{os.sep}".startswith(real.rstrip(os.sep) + os.sep) for each in above):
            continue
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            raise InputError(
                f"Cannot search {_printable(folder)}: {error.strerror}. "
                "Make it readable, or give the other folders."
            ) from error
        for entry in entries:
            # Unlike the entry's own test, this one takes a link to itself for no folder.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if entry.name not in SYSTEM_FOLDERS:
                    waiting.append((entry.path, above | {real}))
            elif _suffix(entry.name) in suffixes and (entry.is_symlink() or entry.is_file()):
                yield entry.path  # A broken link is kept, to fail by name.


def _common_folder(folders: set[str]) -> str:
    try:
        return os.path.commonpath(list(folders))
    except ValueError as error:
        raise InputError("The videos are on several drives. Give one drive at a time.") from error


# Paths are plain strings in this module, because pathlib is several times slower.
def _absolute(*parts: str | Path) -> str:
    return os.path.abspath(os.path.join(*parts))  # noqa: PTH100, PTH118


def _suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode("utf-8", "backslashreplace")
