"""Small results that are slow to compute, kept between runs in the user's cache folder."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")


def user_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "milhead"


def file_version(path: Path) -> list[int]:
    """For a key: it changes whenever the file is written or replaced."""
    file = path.stat()
    return [file.st_size, file.st_ino, file.st_mtime_ns, file.st_ctime_ns]


def remembered(key: object, compute: Callable[[], Value]) -> Value:
    """`compute()`, or what it gave for this key before. Key and value are JSON data.

    The folder only saves time: it may be missing, read-only or deleted at any moment.
    """
    folder = user_cache_folder()
    path = folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = compute()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f"{uuid.uuid4().hex}.tmp"
        unfinished.write_text(json.dumps(value))
        unfinished.replace(path)
    return value
