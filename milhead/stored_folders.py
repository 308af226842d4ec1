"""The folder of a model or a retriever: a JSON index, and parts that are named by their content.

Replacing the index switches all parts at once, so an earlier one stays whole until the new one is.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from extract.errors import InputError
from milhead.output_paths import try_writing_in, write_whole

_PART = re.compile(r"[a-z]+-(?P<digest>[0-9a-f]{16})\.(safetensors|json)")


@dataclass(frozen=True)
class FolderKind:
    """What is stored: its index is `NOUN.json`, and `milhead COMMAND` makes it."""

    noun: str
    command: str
    newest_version: int

    @property
    def format(self) -> str:
        return f"milhead-{self.noun}"

    def index_path(self, folder: Path) -> Path:
        return folder / f"{self.noun}.json"

    def is_in(self, folder: Path) -> bool:
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            index = json.loads(self.index_path(folder).read_bytes())
            return bool(index.get("format") == self.format)
        return False

    def require_room(self, folder: Path) -> None:
        """Fail before training, not after, where one must not or cannot be written."""
        with self._writing(folder):
            if folder.exists() and not self.is_in(folder):
                is_folder = folder.is_dir()
                for name in sorted(p.name for p in (folder.iterdir() if is_folder else [folder])):
                    if not (is_folder and (name.startswith(".") or _PART.fullmatch(name))):
                        raise InputError(
                            f'{folder} is not a {self.noun}: "{name}" is in the way. '
                            f"Give --out a new or empty folder, or an earlier {self.noun}"
                        )
            try_writing_in(folder)

    def write(
        self,
        folder: Path,
        contents: Mapping[str, bytes],
        make_index: Callable[[dict[str, str]], dict[str, Any]],
    ) -> dict[str, str]:
        """Write parts such as "head-{}.safetensors", and the index made from their file names."""
        self.require_room(folder)
        parts = {name.format(_digest(data)): data for name, data in contents.items()}
        files = {name.partition("-")[0]: name for name in parts}
        with self._writing(folder):
            earlier = self.read_index(folder).get("files", {}) if self.is_in(folder) else {}
            folder.mkdir(parents=True, exist_ok=True)
            index = {"format": self.format, **make_index(files)}
            for name, data in parts.items():
                write_whole(folder / name, data)
            text = json.dumps(index, indent=1, allow_nan=False)
            write_whole(self.index_path(folder), text.encode())
            for name in set(earlier.values()) - set(parts):
                if _PART.fullmatch(name):
                    (folder / name).unlink(missing_ok=True)
        return files

    def read_index(self, folder: Path) -> dict[str, Any]:
        path = self.index_path(folder)
        if not path.is_file():
            other = "".join(
                f", but a {kind.noun}" for kind in (MODEL, RETRIEVER) if kind.is_in(folder)
            )
            raise InputError(
                f"There is no {self.noun} at {folder}{other}. "
                f"Make one with `milhead {self.command}`, or give its folder with --model"
            )
        with self.reading(folder):
            index: dict[str, Any] = json.loads(path.read_bytes())
            if index.get("format") != self.format:
                raise InputError(
                    f"{path} was not written by milhead. "
                    f"Give --model a folder that `milhead {self.command}` made"
                )
            if index["version"] > self.newest_version:
                raise InputError(
                    f"{folder} is a {self.noun} of format version {index['version']}, and this "
                    f"milhead reads up to version {self.newest_version}. Upgrade milhead"
                )
        return index

    @contextmanager
    def reading(self, folder: Path) -> Iterator[None]:
        """Report whatever is wrong with the stored values as damage."""
        faults = OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError
        try:
            yield
        except (*faults, SafetensorError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"The {self.noun} in {folder} cannot be read: {reason}. "
                "Copy it again, or train it again"
            ) from error

    @contextmanager
    def _writing(self, folder: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write a {self.noun} to {folder}: {error.strerror}. Any {self.noun} there "
                "is unchanged. Make room, or give another --out"
            ) from error


MODEL = FolderKind("model", "train-head", newest_version=2)
RETRIEVER = FolderKind("retriever", "train-retrieval", newest_version=1)


def read_part(folder: Path, name: str) -> bytes:
    if not (match := _PART.fullmatch(name)):
        raise ValueError(f'"{name}" is not the name of a part')
    data = (folder / name).read_bytes()
    if _digest(data) != match["digest"]:
        raise ValueError(f"{name} fails its checksum")
    return data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
