"""Keeps an unfinished video's rows on disk, so that a later run can go on from them.

A spool belongs to one process, which only appends. A run that resumes copies it, because it
cannot know that the owner, perhaps on another machine, is dead.
"""

import contextlib
import hashlib
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import IO

import numpy as np

from extract.settings import FeatureSettings
from extract.store.folder import is_abandoned, new_working_path, working_paths, writing_to
from extract.store.layout import FEATURE_TYPE, TIME_TYPE
from extract.store.rows import block_rows

KEPT_SECONDS = 30 * 24 * 3600

_NAME = re.compile(r".*\.(?P<content>\w{32})-(?P<kind>\w{16})-(?P<dim>[1-9]\d{0,5})\.spool")


class Spool:
    """The rows so far of one video, each with its own checksum."""

    def __init__(self, folder: Path, fingerprint: str, kind: str, feature_dim: int) -> None:
        content = fingerprint or "0" * 32
        self._path = new_working_path(folder, f".{content}-{kind}-{feature_dim}.spool")
        self._feature_dim = feature_dim
        self._row = np.dtype(
            [
                ("time", TIME_TYPE),
                ("features", FEATURE_TYPE, (feature_dim,)),
                ("damage", "S64"),
                ("checksum", "<u4"),
            ]
        )
        self.damage: str | None = None
        """The first damage that was met in making these rows, cut to 64 bytes."""
        self._times: list[np.ndarray] = []
        self._copied: dict[Path, int] = {}
        with writing_to(folder):
            self._file = self._path.open("x+b")

    @classmethod
    def resume(cls, earlier: Sequence[Path]) -> "Spool | None":
        """A new spool with the sound rows of the longest of these, all of one video."""
        try:
            sizes_bytes = {path: path.stat().st_size for path in earlier}
            longest = max(earlier, key=sizes_bytes.__getitem__)
            source = longest.open("rb")
        except OSError:
            return None
        name = _NAME.fullmatch(longest.name)
        assert name
        with source, writing_to(longest.parent):
            spool = cls(longest.parent, name["content"], name["kind"], int(name["dim"]))
            for rows in spool._read(source):
                wrong = np.flatnonzero(rows["checksum"] != _checksums(rows))
                spool._write(rows[: wrong[0]] if wrong.size else rows)
                if wrong.size:
                    break
            spool._drop_last_time()
        spool._copied = sizes_bytes
        for path in earlier:
            with contextlib.suppress(OSError):
                if is_abandoned(path):
                    path.unlink()
        return spool

    @property
    def times_seconds(self) -> np.ndarray:
        """The times of all rows."""
        return np.concatenate([[], *self._times])

    @property
    def last_seconds(self) -> float | None:
        """The time after which to go on, if there are rows."""
        return next((float(times[-1]) for times in self._times[::-1] if len(times)), None)

    @property
    def size_bytes(self) -> int:
        """What the rows take on disk."""
        return sum(map(len, self._times)) * self._row.itemsize

    def append(self, times_seconds: np.ndarray, features: np.ndarray, damage: str | None) -> None:
        """Add rows, and return once they are on the disk."""
        rows = np.empty(len(features), self._row)
        rows["time"], rows["features"] = times_seconds, features
        rows["damage"] = (damage or "").encode(errors="replace")
        rows["checksum"] = _checksums(rows)
        with writing_to(self._path.parent):
            self._write(rows)
            self._sync()

    def features(self) -> Iterator[np.ndarray]:
        """All features, in blocks of bounded size."""
        return (np.ascontiguousarray(rows["features"]) for rows in self._read(self._file))

    def first_damage(self, later: str | None) -> str | None:
        """The damage to name, given that of a resumed job, which has not seen all of the video."""
        return self.damage if self.damage and not (later or "").startswith(self.damage) else later

    def close(self) -> None:
        """Leave the file for a later run."""
        with contextlib.suppress(OSError):  # The unwritten rest of an append to a full disk.
            self._file.close()

    def discard(self) -> None:
        """Remove the file, and those it was copied from unless they have grown since."""
        self.close()
        for path, size_bytes in {**self._copied, self._path: None}.items():
            with contextlib.suppress(OSError):
                if size_bytes in (None, path.stat().st_size):
                    path.unlink()

    def _write(self, rows: np.ndarray) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(rows.view(np.uint8).data)
        self._times.append(rows["time"].copy())
        if notes := rows["damage"][rows["damage"] != b""][:1].tolist():
            self.damage = self.damage or notes[0].decode(errors="ignore")

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def _read(self, file: IO[bytes]) -> Iterator[np.ndarray]:
        file.seek(0)
        while block := file.read(block_rows(self._feature_dim) * self._row.itemsize):
            yield np.frombuffer(block, self._row, len(block) // self._row.itemsize)

    def _drop_last_time(self) -> None:
        """A run resumes after a time, so it must not stop between rows that share one."""
        times = self.times_seconds
        self._times = [times[times < times[-1]] if times.size else times]
        self._file.truncate(self.size_bytes)
        self._sync()


def spool_kind(settings: FeatureSettings, variant: str = "") -> str:
    """Equal for settings whose rows may share a video. `variant` is all else that they need."""
    recipe, sampling = settings.preprocessing, settings.sampling
    geometry = recipe.geometry
    identity = (
        settings.weights_digest,
        settings.layer,
        (astuple(geometry)[:3], recipe.mean, recipe.std),
        (sampling.frames_per_second, sampling.frame_count),
        settings.precision_kind,
        # Only what is in use is added, so that the spools of earlier releases are found.
        *["ten crops"] * geometry.ten_crops,
        *["stills"] * sampling.stills,
        *[variant] * bool(variant),
    )
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


class EarlierSpools:
    """What other runs had left in a folder when this one began."""

    def __init__(self, folder: Path) -> None:
        self._paths: dict[tuple[str, str], list[Path]] = {}
        for path in working_paths(folder, ".spool"):
            if name := _NAME.fullmatch(path.name):
                self._paths.setdefault((name["content"], name["kind"]), []).append(path)

    def resume(self, fingerprint: str, kind: str) -> Spool | None:
        """A new spool that goes on from this video's, if it has any."""
        earlier = self._paths.pop((fingerprint, kind), None)
        return Spool.resume(earlier) if earlier else None


def remove_useless_spools(folder: Path, finished_fingerprints: np.ndarray) -> None:
    """Clear away abandoned spools whose video is finished, or that nobody came back for."""
    for path in working_paths(folder, ".spool"):
        with contextlib.suppress(OSError):
            name = _NAME.fullmatch(path.name)
            is_old = time.time() - path.stat().st_mtime > KEPT_SECONDS
            if not (name and is_abandoned(path)):
                continue
            if is_old or name["content"].encode() in finished_fingerprints:
                path.unlink()


def _checksums(rows: np.ndarray) -> np.ndarray:
    raw = rows.view(np.uint8).reshape(len(rows), rows.itemsize)
    return np.array([zlib.crc32(row[:-4].data) for row in raw], dtype=np.uint32)
