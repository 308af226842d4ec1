"""One extraction run: plan, reuse what the cache has, and compute the rest."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from extract import repair
from extract.backbones import resolve_settings
from extract.cache import FeatureCache, read_indexes
from extract.catalogue import merge
from extract.discovery import VideoFile, find_videos
from extract.errors import InputError
from extract.folder import (
    remove_abandoned_temporaries,
    require_cache_or_empty,
    require_writable,
    shard_paths,
)
from extract.jobs import Failed
from extract.layout import FEATURE_TYPE
from extract.pipeline import Progress, Rows, VideoFailure, report_progress, run_pipeline
from extract.planning import Plan, Task, plan_extraction
from extract.recording import Jobs, Recorder
from extract.settings import ExtractOptions, FeatureSettings
from extract.shards import DamagedShardError
from extract.spool import remove_useless_spools
from extract.writing import SHARD_BYTES, Entry, ShardWriter, cache_differences, incompatible

logger = logging.getLogger(__name__)

_SIGHTINGS_PER_SHARD = 50_000


@dataclass
class ExtractionSummary:
    """What a run did. Each of its videos is new, already done, moved or failed."""

    out: Path
    settings: FeatureSettings
    new_count: int = 0
    already_done_count: int = 0
    moved_count: int = 0
    """Moved, renamed or copied videos, which kept their features."""
    failures: list[VideoFailure] = field(default_factory=list)
    partial: dict[str, str] = field(default_factory=dict)
    """The videos, new or not, of which only a part could be decoded, and why."""
    passed_over: list[str] = field(default_factory=list)
    """Audio files in the searched folders."""
    new_frame_count: int = 0
    typical_gap_seconds: float | None = None
    """A video's duration over its number of frames: the median over the run's videos."""
    widest_gap_seconds: float | None = None


def extract_features(
    videos: str | Path | Sequence[str | Path],
    out: str | Path = "features",
    options: ExtractOptions = ExtractOptions(),
    *,
    device: str | None = None,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> ExtractionSummary:
    """Bring the cache in the folder `out` up to date with these videos.

    `videos` are folders, videos or text files of paths. `shard=(I, N)` does the I-th of N parts,
    counting from 1. A video that fails is logged and listed in the summary, and the rest go on.
    Whatever ends the run, finished work is kept.
    """
    if shard and not 1 <= shard[0] <= shard[1]:
        raise InputError(f"--shard is {shard[0]}/{shard[1]}: give I/N with I from 1 to N.")
    out = Path(out)
    sources = [videos] if isinstance(videos, str | os.PathLike) else videos
    found = find_videos([Path(source) for source in sources])
    require_cache_or_empty(out)
    unreadable: list[DamagedShardError] = []
    cache = FeatureCache(out, merge(read_indexes(shard_paths(out), unreadable.append)))
    settings = resolve_settings(options)
    if cache.catalogue.shards and (differences := cache_differences(cache.settings, settings)):
        raise incompatible(out, differences)
    for damage in unreadable:
        repair.report_unreadable(damage)

    plan = plan_extraction(found, cache, shard)
    if plan.root != found.root:
        logger.info("Names stay relative to %s, as in the cache.", plan.root)
    run = _Run(cache, ExtractionSummary(out, settings, passed_over=found.passed_over))
    if plan.to_decode or plan.to_copy or plan.sightings:
        require_writable(out)
    remove_abandoned_temporaries(out)
    run.reuse(plan)
    if plan.to_decode:
        run.compute(plan.to_decode, options, device, workers, on_progress)

    repair.set_aside(damage.path for damage in unreadable)
    if shard is None:
        repair.clear_flags(out)
    remove_useless_spools(out, cache.fingerprints)
    return run.summarise()


class _Run:
    def __init__(self, cache: FeatureCache, summary: ExtractionSummary) -> None:
        self._cache, self._summary = cache, summary
        self._gaps_seconds: list[float] = []

    def reuse(self, plan: Plan) -> None:
        """Do all that needs no decoding."""
        cache, summary = self._cache, self._summary
        summary.already_done_count = len(plan.done)
        summary.moved_count = len(plan.relocated) + len(plan.to_copy)
        for file, reason in plan.unreadable:
            self._fail(file, reason)
        reused = [(cache.names[index], index) for index in (*plan.done, *plan.relocated)]
        for name, index in reused + [(task.source.name, donor) for task, donor in plan.to_copy]:
            duration_seconds = cache.durations_seconds[index]
            self._note(name, cache.frame_counts[index], duration_seconds, cache.damage(index))
        if cache.settings is None:
            return
        writer = self._writer(cache.settings, cache.feature_dim)
        for first in range(0, len(plan.sightings), _SIGHTINGS_PER_SHARD):
            writer.write([], plan.sightings[first : first + _SIGHTINGS_PER_SHARD])
        if plan.to_copy:
            logger.info("Copying the features of %d videos to their new names.", len(plan.to_copy))
        entries, row_count = [], 0
        for number, (task, donor) in enumerate(plan.to_copy, start=1):
            entries.append(_copy_entry(cache, task, donor))
            row_count += int(cache.frame_counts[donor])
            is_full = row_count * cache.feature_dim * FEATURE_TYPE.itemsize >= SHARD_BYTES
            if is_full or number == len(plan.to_copy):
                writer.write(entries)
                entries, row_count = [], 0

    def compute(
        self,
        tasks: Sequence[Task],
        options: ExtractOptions,
        device: str | None,
        workers: int | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        """Decode these videos and store their features."""
        summary = self._summary
        jobs = Jobs(tasks, summary.out, summary.settings)
        frame_counts: Counter[int] = Counter()
        with (
            run_pipeline(jobs, options, device, workers) as (network, events),
            Recorder(jobs, self._writer(network.settings, network.feature_dim)) as recorder,
        ):
            summary.settings = network.settings
            for event in report_progress(events, len(tasks), on_progress):
                video = jobs.open_videos[event.job_index]
                recorder.add(event)
                source = video.task.source
                if isinstance(event, Rows):
                    frame_counts[event.job_index] += len(event.features)
                    continue
                frame_count = frame_counts.pop(event.job_index, 0) + video.resumed_count
                if isinstance(event, Failed):
                    self._fail(VideoFile(source.path, source.name), event.reason)
                    continue
                summary.new_count += 1
                summary.new_frame_count += frame_count
                self._note(source.name, frame_count, event.duration_seconds, event.damage)
                if event.damage:
                    logger.warning("%s is partial: %s", source.name, event.damage)

    def summarise(self) -> ExtractionSummary:
        if self._gaps_seconds:
            self._summary.typical_gap_seconds = median(self._gaps_seconds)
            self._summary.widest_gap_seconds = max(self._gaps_seconds)
        self._summary.failures.sort(key=lambda failure: failure.file.name)
        return self._summary

    def _writer(self, settings: FeatureSettings, feature_dim: int) -> ShardWriter:
        catalogue = self._cache.catalogue
        return ShardWriter(
            self._cache.path,
            settings,
            feature_dim,
            latest_stamp=catalogue.latest_stamp,
            checked_shards=(shard.path for shard in catalogue.shards),
        )

    def _fail(self, file: VideoFile, reason: str) -> None:
        logger.warning("%s failed: %s", file.name, reason)
        self._summary.failures.append(VideoFailure(file, reason))

    def _note(
        self, name: str, frame_count: int, duration_seconds: float, damage: str | None
    ) -> None:
        if frame_count:
            self._gaps_seconds.append(float(duration_seconds / frame_count))
        if damage:
            self._summary.partial[name] = damage


def _copy_entry(cache: FeatureCache, task: Task, donor: int) -> Entry:
    """Rows are copied rather than referred to, so that every shard stands alone."""
    return Entry(
        task.source,
        np.concatenate([[], *(times for _, times in cache.stream(donor))]),
        partial(_stream_features, cache, donor),
        int(cache.catalogue.records["checksum"][donor]),
        float(cache.durations_seconds[donor]),
        cache.damage(donor),
        task.retires,
    )


def _stream_features(cache: FeatureCache, index: int) -> Iterator[np.ndarray]:
    return (features for features, _ in cache.stream(index))
