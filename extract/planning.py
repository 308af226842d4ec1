"""Decides what a run has to do, by comparing files with the cache. Writes no shard."""

import bisect
import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from extract.store.catalogue import find_name
from extract.store.fingerprints import (
    WHOLE_FILE_BYTES,
    FileState,
    Source,
    file_state,
    fingerprint,
    with_fingerprints,
)
from extract.store.layout import fingerprint_keys
from extract.store.repair import find_damaged
from extract.store.writing import Retirements
from extract.video.discovery import VideoFile, VideoSet


@dataclass(frozen=True, slots=True)
class Task:
    """A video that needs a new entry."""

    source: Source
    retires: Retirements = ()


@dataclass
class Plan:
    """What becomes of each file. Numbers are positions in the cache."""

    root: Path
    to_decode: list[Task] = field(default_factory=list)
    to_copy: list[tuple[Task, int]] = field(default_factory=list)
    """Videos whose features the cache holds under another name."""
    sightings: list[Source] = field(default_factory=list)
    """Cached videos whose files have a new root or new times."""
    done: list[int] = field(default_factory=list)
    relocated: list[int] = field(default_factory=list)
    """Done, but under another root."""
    unreadable: list[tuple[VideoFile, str]] = field(default_factory=list)


def in_shard(name: str, shard: tuple[int, int]) -> bool:
    """Whether this name falls to job I of N, on any machine and in any release."""
    number, count = shard
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "little") % count == number - 1


def plan_extraction(
    videos: VideoSet, cache: FeatureCache, shard: tuple[int, int] | None = None
) -> Plan:
    """Raises InputError if a video would overwrite a different one from another root."""
    return _Planner(videos, cache).plan(shard)


class _Planner:
    def __init__(self, videos: VideoSet, cache: FeatureCache) -> None:
        self._videos, self._cache = videos, cache
        self._records = cache.catalogue.records
        self._real_roots = {root: root.resolve() for root in cache.roots}
        root_ids = np.unique(self._records["root"]).tolist()
        self._roots = {i: Path(cache.catalogue.texts[i]) for i in root_ids}
        self._root, self._prefix = self._anchor()
        self._real_root = self._root.resolve()
        self._donors: dict[str, list[int]] = defaultdict(list)
        self._vanished: dict[str, list[int]] = {}
        self._plan = Plan(self._root)

    def plan(self, shard: tuple[int, int] | None) -> Plan:
        kept: dict[int, Source] = {}
        changed: list[Source] = []
        for source in self._examine(shard, kept):
            index = self._find(source.name)
            if index is not None and source.fingerprint == self._fingerprint(index):
                kept[index] = source
            else:
                changed.append(source)
        self._refuse_clashes(kept, changed)

        self._find_donors(changed)
        donors = [self._donors.get(s.fingerprint, [])[:1] if s.fingerprint else [] for s in changed]
        chosen = [index for found in donors for index in found]
        damaged = find_damaged(self._cache, kept, chosen, shard[1] if shard else 1)
        for source, donor in zip(changed, donors, strict=True):
            if donor and donor[0] not in damaged:
                self._plan.to_copy.append((self._task(source), donor[0]))
            else:
                self._plan.to_decode.append(self._task(source))
        redo = damaged | self._perhaps_edited(kept)
        for index, source in kept.items():
            if index in redo:
                self._plan.to_decode.append(self._task(source))
                continue
            has_moved = self._root_of(index) != self._root
            (self._plan.relocated if has_moved else self._plan.done).append(index)
            if has_moved or source.state != self._state(index):
                self._plan.sightings.append(source)
        return self._plan

    def _examine(self, shard: tuple[int, int] | None, kept: dict[int, Source]) -> list[Source]:
        """Put untouched files into `kept`. Of the rest, read those that may be in the cache."""
        cached_sizes = set(self._records["size_bytes"].tolist())
        new, to_read = [], []
        for file in self._videos.files:
            if shard and not in_shard(file.name, shard):
                continue
            name = self._prefix + file.name
            index = self._find(name)
            is_here = index is not None and self._root_of(index) == self._root
            try:
                state = file_state(file.path)
            except OSError as error:
                if index is not None and is_here and isinstance(error, FileNotFoundError):
                    self._plan.done.append(index)  # Deleted, but still on the list of paths.
                else:
                    self._plan.unreadable.append((file, error.strerror or str(error)))
                continue
            if index is not None and is_here and state == self._state(index):
                kept[index] = Source(name, self._root, file.path, state, self._fingerprint(index))
            elif index is not None or state.size_bytes in cached_sizes:
                to_read.append(Source(name, self._root, file.path, state))
            else:
                new.append(Source(name, self._root, file.path, state))
        for source in with_fingerprints(to_read):
            if source.fingerprint:
                new.append(source)
            else:
                file = VideoFile(source.path, source.name)
                self._plan.unreadable.append((file, "the file cannot be read"))
        return sorted(new, key=lambda source: source.name)

    def _anchor(self) -> tuple[Path, str]:
        """The root and the names' prefix. A subfolder of cached videos keeps the cache's names."""
        names, real_folder = self._cache.names, self._videos.root.resolve()
        for root, real_root in self._real_roots.items():
            if real_root in real_folder.parents:
                prefix = real_folder.relative_to(real_root).as_posix() + "/"
                first = bisect.bisect_left(names, prefix)
                last = bisect.bisect_left(names, prefix[:-1] + chr(ord("/") + 1))
                if any(self._root_of(index) == root for index in range(first, last)):
                    return root, prefix
        return self._videos.root, ""

    def _refuse_clashes(self, kept: dict[int, Source], changed: list[Source]) -> None:
        """Refuse to replace a video from another root, unless nothing is lost by it."""
        clashes = {
            index: source
            for source in changed
            if (index := self._find(source.name)) is not None
            and self._real_roots[self._root_of(index)] != self._real_root
        }
        if not clashes:
            return
        contents = {source.fingerprint for source in changed}
        paths = {file.path for file in self._videos.files}
        agreeing = Counter(map(self._root_of, kept))
        disagreeing = Counter(map(self._root_of, clashes))
        refused = []
        for index, source in clashes.items():
            old_root, old_path = self._root_of(index), self._path_of(index)
            if self._fingerprint(index) in contents or old_path in paths:
                continue  # This run keeps the earlier video, under another name.
            if agreeing[old_root] > disagreeing[old_root] and not old_path.exists():
                # The dataset moved and this file changed. Its entry moves with the others, or a
                # run that resumes this one would meet it alone and take it for a clash.
                state, content = self._state(index), self._fingerprint(index)
                self._plan.sightings.append(replace(source, state=state, fingerprint=content))
            else:
                refused.append((source, old_path))
        if refused:
            source, old_path = refused[0]
            others = f" (and so for {len(refused) - 1:,} more)" if len(refused) > 1 else ""
            raise InputError(
                f'{self._cache.path} already holds a different video named "{source.name}", from '
                f"{old_path}, so {source.path} is refused{others}. Give --videos a folder that "
                "holds both, rename the files, or use another --out."
            )

    def _perhaps_edited(self, kept: dict[int, Source]) -> set[int]:
        """Large files with a new time, whose fingerprint may have missed a small edit.

        If most files have a new time, the dataset was copied back into place instead.
        """
        touched = [
            index
            for index, source in kept.items()
            if source.state.modified_ns != self._records["modified_ns"][index]
            and self._root_of(index) == self._root
        ]
        if len(touched) > max(1, len(kept) / 2):
            return set()
        return {index for index in touched if kept[index].state.size_bytes > WHOLE_FILE_BYTES}

    def _task(self, source: Source) -> Task:
        replaced = {self._find(source.name), self._former_entry(source)} - {None}
        stamps = self._records["stamp"]
        retires = [(self._cache.names[i], int(stamps[i])) for i in replaced if i is not None]
        return Task(source, tuple(sorted(retires)))

    def _former_entry(self, source: Source) -> int | None:
        """The entry that this very file had under a name that the run no longer has."""
        for root, prefix in self._inner_roots:
            if source.name.startswith(prefix):
                index = self._find(source.name.removeprefix(prefix))
                if index is not None and self._root_of(index) == root:
                    return None if self._cache.names[index] in self._run_names else index
        if not source.fingerprint:
            return None
        if source.fingerprint not in self._vanished:
            donors = self._donors.get(source.fingerprint, [])
            self._vanished[source.fingerprint] = [i for i in donors[::-1] if self._has_left(i)]
        vanished = self._vanished[source.fingerprint]
        return vanished.pop() if vanished else None

    def _has_left(self, index: int) -> bool:
        """Whether a cached video's file is no longer where it was, as against copied."""
        name, path = self._cache.names[index], self._path_of(index)
        if name in self._run_names:
            return False
        try:
            state = file_state(path)
            # Where case makes no difference, a file answers to its old spelling too.
            if name.casefold() in self._folded_run_names:
                return path.name not in os.listdir(path.parent)  # noqa: PTH208
            if state == self._state(index):
                return False
            return fingerprint(path, state.size_bytes) != self._fingerprint(index)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    @cached_property
    def _inner_roots(self) -> list[tuple[Path, str]]:
        """The earlier roots below this one, and what their videos' names now start with."""
        return [
            (root, real_root.relative_to(self._real_root).as_posix() + "/")
            for root, real_root in self._real_roots.items()
            if self._real_root in real_root.parents
        ]

    def _find_donors(self, sources: list[Source]) -> None:
        """Note the cached videos that have the content of any of these files."""
        contents = np.array([source.fingerprint for source in sources if source.fingerprint], "S32")
        wanted, cached = map(fingerprint_keys, (contents, self._records["fingerprint"]))
        for index in np.flatnonzero(np.isin(cached, wanted)).tolist():
            self._donors[self._fingerprint(index)].append(index)

    @cached_property
    def _run_names(self) -> set[str]:
        return {self._prefix + file.name for file in self._videos.files}

    @cached_property
    def _folded_run_names(self) -> set[str]:
        return {name.casefold() for name in self._run_names}

    def _find(self, name: str) -> int | None:
        return find_name(self._cache.names, name)

    def _root_of(self, index: int) -> Path:
        return self._roots[self._records["root"][index]]

    def _path_of(self, index: int) -> Path:
        return self._cache.video_path(index) or Path(self._cache.names[index])

    def _fingerprint(self, index: int) -> str:
        return self._records["fingerprint"][index].decode()

    def _state(self, index: int) -> FileState:
        record = self._records[index]
        return FileState(*(int(record[key]) for key in ("size_bytes", "modified_ns", "changed_ns")))
