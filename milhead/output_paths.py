"""Where results go: inside the folder that was named, and never over a file of the user's."""

import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from extract.errors import InputError

_LONGEST_NAME_BYTES = 180  # File systems allow 255, and callers add times and a suffix.
# What some file system refuses, hides or takes for a step up or a device.
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f\ud800-\udfff<>:"/\\|?*]|^\.|[. ]$|^$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))',
    re.IGNORECASE,
)


def safe_name(text: str) -> str:
    """`text` as the name of one file. Where it has to change, a digest keeps it distinct."""
    name = _UNSAFE.sub("_", text).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    if name == text:
        return name
    return f"{name}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:8]}"


def mirrored(folder: Path, video: str, ending: str) -> Path:
    """The video's own folders and whole name under `folder`, so that no two videos share a path."""
    *parents, name = map(safe_name, video.split("/"))
    return folder.joinpath(*parents, name + ending)


def require_writable_folder(folder: Path) -> None:
    """Fail before the work, not after it. Nothing is created."""
    with writing_to(folder):
        try_writing_in(folder)


def is_empty_or_marked(path: Path, mark: bytes) -> bool:
    """Whether it is a file that may be replaced: empty, or with `mark` near its start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or mark in start


def try_writing_in(folder: Path) -> None:
    """Raise the OSError that making a file in `folder` would, even if it is yet to be made."""
    places = folder, *folder.absolute().parents
    tempfile.TemporaryFile(dir=next(filter(os.path.lexists, places))).close()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Make room, or name another place"
        ) from error


def write_beside_others(
    path: Path, write: Callable[[Path], object], may_replace: Callable[[Path, Path], bool]
) -> Path:
    """Let `write` make a file, whole or not at all, and give its path.

    That is `path`, or else the first of `path (2)`, `path (3)`, ... which is free or for which
    `may_replace(old, new)` holds.
    """
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial_beside(path) as partial:
            write(partial)
            target, number = path, 1
            while os.path.lexists(target) and not (
                target.is_file() and may_replace(target, partial)
            ):
                number += 1
                target = path.with_stem(f"{path.stem} ({number})")
            return partial.replace(target)


def write_whole(path: Path, data: bytes) -> None:
    with partial_beside(path) as partial:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """A hidden name to write under and then rename. Whatever still has it afterwards is removed."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)
