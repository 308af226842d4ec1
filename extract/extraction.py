"""One extraction run: plan, reuse what the cache has, and compute the rest."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median

from extract.cluster.ray_session import check_ray_options
from extract.errors import InputError
from extract.networks.backbones import resolve_settings
from extract.people_settings import PeopleSettings
from extract.pipeline import Progress, VideoFailure, report_progress, run_pipeline
from extract.planning import Plan, Task, plan_extraction
from extract.recording import Jobs, Outcome, Recorder, fingerprinted
from extract.settings import ExtractOptions, FeatureSettings
from extract.store import repair
from extract.store.cache import FeatureCache
from extract.store.catalogue import merge
from extract.store.compaction import repays_compacting
from extract.store.folder import (
    remove_abandoned_temporaries,
    require_cache_or_empty,
    require_writable,
)
from extract.store.indexes import read_folder
from extract.store.layout import FEATURE_TYPE
from extract.store.shards import DamagedShardError
from extract.store.spool import remove_useless_spools
from extract.store.writing import SHARD_BYTES, Entry, ShardWriter, cache_differences, incompatible
from extract.video.discovery import VideoFile, find_videos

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
    """Audio files in the searched folders or, in a run on stills, videos."""
    new_frame_count: int = 0
    typical_gap_seconds: float | None = None
    """A video's duration over its number of frames: the median over the run's videos."""
    widest_gap_seconds: float | None = None
    repays_compacting: bool = False
    """Whether the cache has many small shards, or much that is superseded."""


def extract_features(
    videos: str | Path | Sequence[str | Path],
    out: str | Path = "features",
    options: ExtractOptions = ExtractOptions(),
    *,
    stills: bool = False,
    device: str | None = None,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    ray: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> ExtractionSummary:
    """Bring the cache in the folder `out` up to date with these videos.

    `videos` are folders, videos or text files of paths. With `stills` they are pictures, each
    stored as a video of one frame. `shard=(I, N)` does the I-th of N parts, counting from 1.
    `ray` is "local", or the address of a Ray cluster that does the work.
    A video that fails is logged and listed in the summary, and the rest go on.
    Whatever ends the run, finished work is kept.
    """
    if ray is not None:
        check_ray_options(ray, device)
    if stills:
        options = replace(options, sampling=replace(options.sampling, stills=True))

    def compute(run: Run, tasks: Sequence[Task]) -> None:
        if ray is None:
            run.compute(tasks, options, device, workers, on_progress)
        else:
            run.compute_on_ray(ray, tasks, options, device, workers, on_progress)

    return update_cache(videos, Path(out), options, shard, compute)


def update_cache(
    videos: str | Path | Sequence[str | Path],
    out: Path,
    options: ExtractOptions,
    shard: tuple[int, int] | None,
    compute: Callable[["Run", Sequence[Task]], None],
    identify_people: Callable[[], PeopleSettings | None] = lambda: None,
) -> ExtractionSummary:
    """Plan a run and reuse what the cache has. `compute` is called if any video is left to do."""
    if shard and not 1 <= shard[0] <= shard[1]:
        raise InputError(f"--shard is {shard[0]}/{shard[1]}: give I/N with I from 1 to N.")
    sources = [videos] if isinstance(videos, str | os.PathLike) else videos
    found = find_videos([Path(source) for source in sources], stills=options.sampling.stills)
    require_cache_or_empty(out)
    unreadable: list[DamagedShardError] = []
    cache = FeatureCache(out, merge(read_folder(out, unreadable.append)))
    settings = replace(resolve_settings(options), people=identify_people())
    if cache.catalogue.shards and (differences := cache_differences(cache.settings, settings)):
        raise incompatible(out, differences)
    for damage in unreadable:
        repair.report_unreadable(damage)

    plan = plan_extraction(found, cache, shard)
    if plan.root != found.root:
        logger.info("Names stay relative to %s, as in the cache.", plan.root)
    run = Run(cache, ExtractionSummary(out, settings, passed_over=found.passed_over))
    if plan.to_decode or plan.to_copy or plan.sightings:
        require_writable(out)
    remove_abandoned_temporaries(out)
    run.reuse(plan)
    if plan.to_decode:
        compute(run, plan.to_decode)

    repair.set_aside(damage.path for damage in unreadable)
    if shard is None:
        repair.clear_flags(out)
    remove_useless_spools(out, cache.catalogue.records["fingerprint"])
    return run.summarise()


class Run:
    """The cache as a run found it, and what the run has done so far."""

    def __init__(self, cache: FeatureCache, summary: ExtractionSummary) -> None:
        self._cache, self.summary = cache, summary
        self._gaps_seconds: list[float] = []

    def reuse(self, plan: Plan) -> None:
        """Do all that needs no decoding."""
        cache, summary = self._cache, self.summary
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
        writer = self.writer(cache.settings, cache.feature_dim)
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
        summary = self.summary
        jobs = Jobs(summary.out, summary.settings)
        opened = (jobs.open(index, task) for index, task in enumerate(fingerprinted(tasks)))
        with run_pipeline(opened, options, device, workers) as (network, events):
            summary.settings = network.settings
            writer = self.writer(network.settings, network.feature_dim)
            with Recorder(jobs, writer, self.count) as recorder:
                for event in report_progress(events, len(tasks), on_progress):
                    recorder.add(event)

    def compute_on_ray(
        self,
        address: str,
        tasks: Sequence[Task],
        options: ExtractOptions,
        device: str | None,
        workers: int | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        """Have a cluster do what `compute` does."""
        from extract.cluster.ray_driver import extract_on_ray
        from extract.cluster.ray_worker import Assignment

        catalogue, summary = self._cache.catalogue, self.summary
        assignment = Assignment(
            summary.out.absolute(),
            options,
            summary.settings,
            device,
            workers,
            catalogue.latest_stamp,
            [shard.path.name for shard in catalogue.shards],
        )
        done_count = 0

        def count(outcome: Outcome) -> None:
            nonlocal done_count
            self.count(outcome)
            done_count += 1
            if on_progress:
                expected = round(summary.new_frame_count * len(tasks) / done_count)
                on_progress(Progress(done_count, len(tasks), summary.new_frame_count, expected))

        if on_progress:
            on_progress(Progress(0, len(tasks), 0))
        extract_on_ray(address, assignment, tasks, count)

    def count(self, outcome: Outcome) -> None:
        """Enter a video that was computed, or has failed, in the summary."""
        if isinstance(outcome, VideoFailure):
            self._fail(outcome.file, outcome.reason)
            return
        self.summary.new_count += 1
        self.summary.new_frame_count += outcome.frame_count
        self._note(outcome.name, outcome.frame_count, outcome.duration_seconds, outcome.damage)
        if outcome.damage:
            logger.warning("%s is partial: %s", outcome.name, outcome.damage)

    def summarise(self) -> ExtractionSummary:
        if self._gaps_seconds:
            self.summary.typical_gap_seconds = median(self._gaps_seconds)
            self.summary.widest_gap_seconds = max(self._gaps_seconds)
        self.summary.repays_compacting = repays_compacting(self._cache)
        self.summary.failures.sort(key=lambda failure: failure.file.name)
        return self.summary

    def writer(self, settings: FeatureSettings, feature_dim: int) -> ShardWriter:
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
        self.summary.failures.append(VideoFailure(file, reason))

    def _note(
        self, name: str, frame_count: int, duration_seconds: float, damage: str | None
    ) -> None:
        if frame_count:
            self._gaps_seconds.append(float(duration_seconds / frame_count))
        if damage:
            self.summary.partial[name] = damage


def _copy_entry(cache: FeatureCache, task: Task, donor: int) -> Entry:
    """Rows are copied rather than referred to, so that every shard stands alone."""
    return Entry(
        task.source,
        cache.times_seconds(donor),
        partial(cache.features, donor),
        int(cache.catalogue.records["checksum"][donor]),
        float(cache.durations_seconds[donor]),
        cache.damage(donor),
        task.retires,
        {name: table.rows for name, table in cache.tables([donor]).items()},
    )
