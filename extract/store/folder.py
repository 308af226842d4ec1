"""The files of a cache folder: their names, whose they are, and which may be cleared away."""

import contextlib
import os
import platform
import re
import secrets
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from extract.errors import InputError
from extract.store import layout

ABANDONED_AFTER_SECONDS = 3600

_SHARD_NAME = re.compile(r"milhead-(?P<stamp>\d{19})-(?P<writer>[0-9a-f]{8})\.h5")
_WORKING_NAME = re.compile(r"\.milhead-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\..+")
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_MADE_BY_SYSTEMS = {"lost+found", "Thumbs.db", "desktop.ini"}


def shard_paths(folder: Path) -> list[Path]:
    """The finished shards, ours last and oldest first. Hidden files, such as `._*.h5`, are none."""
    names = (name for name in _names(folder) if name.endswith(".h5") and name[0] != ".")
    return [folder / name for name in sorted(names, key=shard_order)]


def shard_order(name: str) -> tuple[int, str]:
    """The stamp in a shard's file name, or -1 if it has been given another name, and that name."""
    parts = _SHARD_NAME.fullmatch(name)
    return int(parts["stamp"]) if parts else -1, name


def new_writer_mark() -> str:
    """What sets one writer's shards apart, here or in a cache that is merged in later."""
    return secrets.token_hex(4)


def new_shard_path(folder: Path, stamp: int, writer_mark: str) -> Path:
    return folder / f"milhead-{stamp:019d}-{writer_mark}.h5"


def is_written_by(shard: Path, writer_mark: str) -> bool:
    parts = _SHARD_NAME.fullmatch(shard.name)
    return parts is not None and parts["writer"] == writer_mark


def is_our_shard(path: Path) -> bool:
    """Whether milhead wrote this file, judged without HDF5, which may no longer open it."""
    if _SHARD_NAME.fullmatch(path.name):
        return True
    with contextlib.suppress(OSError), path.open("rb") as file:
        return layout.FORMAT.encode() in file.read(4096)
    return False


def suspect_flag(shard: Path) -> Path:
    """The empty file by which a reader tells the next extraction to check this shard."""
    return shard.with_name(f".{shard.name}.suspect")


def flagged_shards(folder: Path) -> set[str]:
    """The names of the shards that have a `suspect_flag`."""
    flags = (name for name in _names(folder) if name[0] == "." and name.endswith(".h5.suspect"))
    return {name[1:].removesuffix(".suspect") for name in flags}


def new_working_path(folder: Path, suffix: str) -> Path:
    """A hidden name that says which process of which machine is writing it."""
    return folder / f".milhead-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}{suffix}"


def working_paths(folder: Path, suffix: str) -> list[Path]:
    """Every writer's working files with this suffix."""
    names = filter(_WORKING_NAME.fullmatch, _names(folder))
    return [folder / name for name in names if name.endswith(suffix)]


def is_abandoned(working_path: Path) -> bool:
    """Whether its writer is known to be dead, or has not touched it for an hour."""
    owner = _WORKING_NAME.fullmatch(working_path.name)
    if owner and owner["host"] == _HOST and os.name == "posix":
        try:
            os.kill(int(owner["pid"]), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # Alive, and another user's.
    return time.time() - working_path.stat().st_mtime > ABANDONED_AFTER_SECONDS


def remove_abandoned_temporaries(folder: Path) -> None:
    """Clear away the half-written shards of killed runs."""
    for path in working_paths(folder, ".tmp"):
        with contextlib.suppress(OSError):
            if is_abandoned(path):
                path.unlink()


def require_cache_or_empty(folder: Path) -> None:
    """Refuse an output folder that holds other things and no trace of a cache."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"--out {folder} is not a folder. Give a new or empty one, or a cache.")
    names = _names(folder)
    others = sorted(name for name in names if name[0] != "." and name not in _MADE_BY_SYSTEMS)
    if others and not any(
        _SHARD_NAME.match(name) or (name.endswith(".h5") and is_our_shard(folder / name))
        for name in others
    ):
        raise InputError(
            f"--out {folder} is not a cache made by milhead: it holds {others[0]}. "
            "Give a new or empty folder."
        )


def require_writable(folder: Path) -> None:
    """Make the folder, and fail before the work rather than after it."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        probe = new_working_path(folder, ".tmp")
        probe.touch()
        probe.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into the user's error."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Finished shards are intact. "
            "Free some space or make the folder writable, then run the same command to go on."
        ) from error


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (no Path object for each of thousands)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
