"""Tells files apart by content, without reading the whole of a large one."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

# Stored fingerprints depend on these two numbers.
BLOCK_BYTES = 64 << 10
BLOCK_COUNT = 32
WHOLE_FILE_BYTES = BLOCK_BYTES * BLOCK_COUNT

_READERS = 8


@dataclass(frozen=True, slots=True)
class FileState:
    """What `stat` says. While it stays the same, the file need not be read again."""

    size_bytes: int
    modified_ns: int
    changed_ns: int
    """The inode's change time, which also shows swapped files and a restored `modified_ns`."""


@dataclass(frozen=True, slots=True)
class Source:
    """A video's file: its name in the cache, where it is and what it holds."""

    name: str
    root: Path
    path: Path
    state: FileState
    fingerprint: str = ""
    """Empty until the file has been read."""


def file_state(path: Path) -> FileState:
    """Raises OSError."""
    status = path.stat()
    # Archives leave times that do not fit the stored 64 bits.
    modified_ns, changed_ns = (
        max(-(2**63), min(time_ns, 2**63 - 1))
        for time_ns in (status.st_mtime_ns, status.st_ctime_ns)
    )
    return FileState(status.st_size, modified_ns, changed_ns)


def fingerprint(path: Path, size_bytes: int) -> str:
    """A digest of the size and of 2 MiB spread evenly from first byte to last. Raises OSError."""
    digest = hashlib.sha256(size_bytes.to_bytes(8, "little"))
    if size_bytes:  # A pipe has no size, and opening it would block.
        with path.open("rb") as file:
            if size_bytes <= WHOLE_FILE_BYTES:
                digest.update(file.read(size_bytes))
            else:
                for block in range(BLOCK_COUNT):
                    file.seek(block * (size_bytes - BLOCK_BYTES) // (BLOCK_COUNT - 1))
                    digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:32]


def with_fingerprints(sources: Iterable[Source]) -> Iterator[Source]:
    """The sources in order, fingerprinted a few ahead, which hides a network disk's delays.

    A file that cannot be read is left without a fingerprint.
    """
    readers = ThreadPoolExecutor(_READERS, thread_name_prefix="fingerprint")
    ahead: deque[Future[Source]] = deque()
    try:
        for source in sources:
            ahead.append(readers.submit(_with_fingerprint, source))
            if len(ahead) > 2 * _READERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        readers.shutdown(wait=False, cancel_futures=True)


def _with_fingerprint(source: Source) -> Source:
    if source.fingerprint:
        return source
    try:
        return replace(source, fingerprint=fingerprint(source.path, source.state.size_bytes))
    except OSError:
        return source
