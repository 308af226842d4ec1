"""Score weights on the validation videos, with the frames and the network of extraction."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from extract.networks.backbones import Checkpoint
from extract.networks.devices import fastest_float
from extract.networks.models import build_model
from extract.networks.network import FeatureNetwork
from extract.networks.runners import CpuRunner, GpuRunner
from extract.networks.threads import CoreThreads
from extract.networks.weights import Tensors
from extract.pipeline import Rows, compute_features
from extract.video.jobs import DecodeJob, Event, Failed, Frames
from extract.video.workers import DecoderPool
from milhead.finetuning.feeding import OnFailure
from milhead.finetuning.processes import Processes
from milhead.metrics import average_precision, mean_defined
from milhead.model import Model
from milhead.moments import choose_moment_thresholds
from milhead.predictions import Predictions
from milhead.stopping import Schedule, Stopper
from milhead.thresholds import choose_thresholds, logit_of, sigmoid


@dataclass(frozen=True)
class Verdict:
    """How one set of weights did, and the thresholds that suit it."""

    video_count: int
    map: float | None
    log_loss: float
    thresholds: list[float]
    has_own_threshold: list[bool]
    moment_thresholds: list[float]

    @classmethod
    def of(cls, predictions: Predictions, targets: np.ndarray) -> "Verdict":
        logits = logit_of(predictions.log_p)
        thresholds = choose_thresholds(logits, targets)
        return cls(
            len(targets),
            mean_defined(average_precision(targets.T, predictions.log_p.T)),
            float(np.logaddexp(0, np.where(targets, -logits, logits)).mean()),
            sigmoid(thresholds.logits).tolist(),
            (~thresholds.is_shared).tolist(),
            sigmoid(choose_moment_thresholds(predictions, targets, None)).tolist(),
        )

    def is_no_worse_than(self, other: "Verdict") -> bool:
        """The loss breaks ties, which are common where mAP saturates."""
        mine, theirs = ((each.map or 0, -each.log_loss) for each in (self, other))
        return self.video_count >= other.video_count and mine >= theirs


def choose_epoch(verdicts: Sequence[Verdict | None], targets: np.ndarray) -> int:
    """The latest that is no worse than the first, and that noise cannot tell from the best."""
    start, chosen = verdicts[0], 0
    stopper = Stopper(Schedule(1, 1, 1, min_steps=0, max_steps=len(verdicts)), targets)
    for epoch, verdict in enumerate(verdicts):
        if start and verdict and verdict.is_no_worse_than(start):
            chosen = epoch if stopper.prefers(epoch, verdict.map) else chosen
    return chosen


class Validator:
    """Each process scores its share of the videos in `paths`. `targets` is for every video."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        paths: Mapping[int, Path],
        targets: np.ndarray,
        processes: Processes,
        workers: int,
        budget_bytes: int,
        on_failure: OnFailure,
    ) -> None:
        self._checkpoint, self._targets, self._processes = checkpoint, targets, processes
        self._videos = list(paths)[processes.rank :: processes.count]
        sampling, geometry = checkpoint.options.sampling, checkpoint.preprocessing.geometry
        self._jobs = [DecodeJob(paths[video], sampling, geometry) for video in self._videos]
        self._workers, self._budget_bytes, self._on_failure = workers, budget_bytes, on_failure
        self._threads = CoreThreads() if processes.device.type == "cpu" else None
        self._remembered: list[Event] = []

    def judge(self, tensors: Tensors, model: Model) -> Verdict | None:
        """The model's head on a backbone with these weights. None if no video could be scored."""
        shares = self._processes.gather(dict(self._predict(tensors, model)))
        scored = {video: each for share in shares for video, each in share.items()}
        videos = sorted(video for video in scored if np.isfinite(scored[video].log_p).all())
        if not videos:
            return None
        return Verdict.of(
            Predictions.join([scored[each] for each in videos]), self._targets[videos]
        )

    def _predict(self, tensors: Tensors, model: Model) -> Iterator[tuple[int, Predictions]]:
        gathered: dict[int, list[Rows]] = defaultdict(list)
        with (
            DecoderPool(self._workers) as pool,
            closing(compute_features(self._decode(pool), self._network(tensors))) as events,
        ):
            for event in events:
                if isinstance(event, Rows):
                    gathered[event.job_index].append(event)
                    continue
                parts = gathered.pop(event.job_index, [])
                if parts and not isinstance(event, Failed):
                    features = np.concatenate([part.features for part in parts])
                    times = np.concatenate([part.times_seconds for part in parts])
                    predictions = model.predict_video(
                        features, times, event.duration_seconds, None, self._processes.device
                    )
                    yield self._videos[event.job_index], predictions

    def _decode(self, pool: DecoderPool) -> Iterator[Event]:
        """The same frames every time, from memory if they fit."""
        if self._remembered:
            yield from self._remembered
            return
        events, size_bytes = [], 0
        for event in pool.decode(self._jobs):
            if isinstance(event, Failed):
                self._on_failure(self._videos[event.job_index], event.reason)
            size_bytes += event.pixels.nbytes if isinstance(event, Frames) else 0
            events.append(event)
            if size_bytes > self._budget_bytes:
                events.clear()
            yield event
        self._remembered = events

    def _network(self, tensors: Tensors) -> FeatureNetwork:
        checkpoint, device = copy.copy(self._checkpoint), self._processes.device
        checkpoint.tensors = tensors
        dtype = torch.float32 if checkpoint.options.precision == "fp32" else fastest_float(device)
        runner = (
            CpuRunner(build_model(checkpoint, device, dtype, self._threads.map), self._threads)
            if self._threads
            else GpuRunner(build_model(checkpoint, device, dtype), device)
        )
        return FeatureNetwork(checkpoint.settings("fp32"), [runner])
