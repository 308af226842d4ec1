"""One run of `find-people`: detect people, link them into tubes, and store the tubes' features."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from extract.errors import InputError
from extract.extraction import ExtractionSummary, Run, update_cache
from extract.people_settings import PeopleSettings
from extract.pipeline import FeatureEvent, Progress, Rows, compute_features, report_progress
from extract.planning import Task
from extract.recording import Jobs, Outcome, Recorder, Stored, fingerprinted
from extract.settings import ExtractOptions, Sampling
from extract.video.jobs import DecodeJob, Failed, Finished
from extract.video.workers import DecoderPool
from retrieve import hub
from retrieve.people.describing import RowPlan
from retrieve.people.detecting import detect_people
from retrieve.people.detection_log import DetectionLog
from retrieve.people.detector import detector_digest, load_detector
from retrieve.people.options import PeopleOptions
from retrieve.people.tables import BLOCKS
from retrieve.people.tracking import find_tubes

if TYPE_CHECKING:
    from extract.networks.network import FeatureNetwork

_DEFAULT_PEOPLE = PeopleOptions()
ROW_SAMPLING = Sampling(frames_per_second=1)
LINKED_WAIT_SECONDS = 2.0
"""How long a linked video waits for others with which to share the backbone's batches."""


@dataclass
class PeopleSummary(ExtractionSummary):
    """What a run did. Its frames are rows: the seconds of tubes."""

    new_tube_count: int = 0
    nobody_count: int = 0
    """The new videos in which no tube was found. They are done, like the others."""


def find_people(
    videos: str | Path | Sequence[str | Path],
    out: str | Path = "people",
    options: ExtractOptions = ExtractOptions(),
    people: PeopleOptions = _DEFAULT_PEOPLE,
    *,
    device: str | None = None,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> PeopleSummary:
    """Bring the people cache in the folder `out` up to date with these videos.

    The arguments, failures and resuming are those of `extract_features`. Progress counts the
    pictures that the detector, and then the backbone, have seen.
    """
    hub.require_extra()
    if options.sampling not in (Sampling(), ROW_SAMPLING):
        raise InputError(
            f"A tube has a row for each second, so {options.sampling.describe()} cannot be had. "
            "Leave the sampling out; the rate of detection is in PeopleOptions."
        )
    options = replace(options, sampling=ROW_SAMPLING)
    tube_counts: list[int] = []

    def identify() -> PeopleSettings:
        method = {key: value for key, value in people.to_json().items() if key != "detector"}
        return PeopleSettings(people.detector, detector_digest(people), method)

    def compute(run: Run, tasks: Sequence[Task]) -> None:
        _Search(run, people, tube_counts).work(tasks, options, device, workers, on_progress)

    summary = update_cache(videos, Path(out), options, shard, compute, identify)
    return PeopleSummary(
        **vars(summary), new_tube_count=sum(tube_counts), nobody_count=tube_counts.count(0)
    )


@dataclass(frozen=True)
class _Linked:
    """A video between its two passes."""

    ending: Finished
    job: DecodeJob
    plan: RowPlan
    detected_count: int
    """The frames that the detector has seen in this run."""
    linked_at: float


class _Search:
    """Takes turns between the passes. Each has its decoders, so neither can hold up the other's."""

    def __init__(self, run: Run, people: PeopleOptions, tube_counts: list[int]) -> None:
        self._run, self._people, self._tube_counts = run, people, tube_counts
        self._log = DetectionLog(run.summary.out, run.summary.settings, people)
        self._jobs = Jobs(run.summary.out, run.summary.settings)
        self._linked: list[_Linked] = []
        self._plans: dict[str, RowPlan] = {}
        self._outcomes: SimpleQueue[Outcome] = SimpleQueue()

    def work(
        self,
        tasks: Sequence[Task],
        options: ExtractOptions,
        device: str | None,
        workers: int | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        log, summary = self._log, self._run.summary
        with ExitStack() as stack:
            stack.callback(log.close)
            stack.callback(self._settle)
            frames = stack.enter_context(DecoderPool(workers))
            self._crops = stack.enter_context(DecoderPool(workers))
            decoded = frames.decode(log.open(*each) for each in enumerate(fingerprinted(tasks)))
            from extract.networks.network import load_network

            self._network: FeatureNetwork = load_network(options, device)
            detector, width = load_detector(self._people, device), self._network.feature_dim
            assert summary.settings.people
            found_by = replace(summary.settings.people, blocks=tuple((b, width) for b in BLOCKS))
            summary.settings = replace(self._network.settings, people=found_by)
            writer = self._run.writer(summary.settings, len(BLOCKS) * width)
            self._recorder = stack.enter_context(Recorder(self._jobs, writer, self._outcomes.put))
            detected = stack.enter_context(closing(detect_people(decoded, detector)))
            for _ in report_progress(self._follow(detected), len(tasks), on_progress):
                pass

    def _follow(self, detected: Iterator[FeatureEvent | None]) -> Iterator[FeatureEvent]:
        """Do all the work. Gives both passes' rows, and each video's ending once it is final."""
        detected_counts: Counter[int] = Counter()
        for event in detected:
            if isinstance(event, Rows):
                self._log.add(event)
                detected_counts[event.job_index] += len(event.features)
                yield event
            elif isinstance(event, Failed):
                self._jobs.open(event.job_index, self._log.take(event.job_index).task)
                self._recorder.add(event)
                yield event
            elif isinstance(event, Finished):
                yield from self._link(event, detected_counts.pop(event.job_index, 0))
            self._keep_up()
            if self._linked and self._is_time_to_describe():
                yield from self._describe()
        yield from self._describe()

    def _link(self, ending: Finished, detected_count: int) -> Iterator[FeatureEvent]:
        index, video = ending.job_index, self._log.take(ending.job_index)
        ending = self._log.with_first_damage(video.task.source.name, ending)
        seen = video.times_seconds, video.detections, video.signatures
        tubes = find_tubes(*seen, ending.duration_seconds, self._people)
        plan = self._plans[video.task.source.name] = RowPlan(tubes, video.shown_size_pixels)
        job = self._jobs.open(index, video.task, plan.digest)
        self._jobs.open_videos[index].tables = plan.tables
        if tubes:
            job = plan.narrow(job)
            self._linked.append(_Linked(ending, job, plan, detected_count, time.monotonic()))
        else:
            self._recorder.add(ending)
            yield ending

    def _is_time_to_describe(self) -> bool:
        is_overdue = time.monotonic() - self._linked[0].linked_at > LINKED_WAIT_SECONDS
        row_count = sum(video.plan.row_count for video in self._linked)
        return is_overdue or row_count >= 2 * self._network.batch_frames

    def _describe(self) -> Iterator[FeatureEvent]:
        videos, self._linked = self._linked, []
        decoded = self._crops.decode(video.job for video in videos)
        with closing(compute_features(decoded, self._network)) as events:
            for event in events:
                video = videos[event.job_index]
                event = replace(event, job_index=video.ending.job_index)
                if isinstance(event, Rows):
                    self._recorder.add(video.plan.join(event))
                    yield replace(event, planned_count=video.detected_count + event.planned_count)
                else:
                    if isinstance(event, Finished):
                        event = replace(event, damage=video.ending.damage or event.damage)
                    self._recorder.add(event)
                    yield event
                self._keep_up()

    def _keep_up(self) -> None:
        self._recorder.check()
        self._settle()
        self._log.save_if_due()

    def _settle(self) -> None:
        """Take in what the recorder's thread has stored, or given up."""
        while not self._outcomes.empty():
            outcome = self._outcomes.get()
            name = outcome.name if isinstance(outcome, Stored) else outcome.file.name
            self._log.settle(name, is_stored=isinstance(outcome, Stored))
            self._run.count(outcome)
            plan = self._plans.pop(name, None)
            if plan and isinstance(outcome, Stored):
                self._tube_counts.append(plan.tube_count)
