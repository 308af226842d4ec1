"""A trained tagger: what it knows, and how it scores features."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from extract.errors import InputError
from extract.networks.backbones import options_for
from extract.networks.devices import choose_device
from extract.pipeline import Progress, VideoFailure, VideoFeatures, stream_features
from extract.settings import FeatureSettings, Sampling
from extract.store.cache import FeatureBlock, FeatureCache, open_cache
from extract.video.discovery import VideoFile
from extract.video.sampling import default_span_count
from milhead.blocks import Block, BlockReader
from milhead.heads import Head, Stack
from milhead.labels import Labels
from milhead.memory import feature_budget_bytes
from milhead.normalising import Normaliser
from milhead.options import FinetuneOptions, ReadOptions, TrainOptions
from milhead.predictions import Predictions
from milhead.scoring import Reading, score_blocks
from milhead.stopping import Checkpoint

_SCORING_BYTES = 2**28  # One pass gains nothing from holding more.

OnProgress = Callable[[Progress], None]


@dataclass(frozen=True)
class TrainingRecord:
    """Where a model came from."""

    options: TrainOptions
    history: list[Checkpoint]
    chosen_step: int
    validation_is_ours: bool
    """Whether the val videos were drawn from the training videos, rather than named by the user."""
    refit: bool
    """Whether the head also learned from the val videos."""
    labels_source: str
    split_sizes: dict[str, int]
    cache_path: Path
    video_roots: list[Path]
    finetuning: FinetuneOptions | None = None
    """How the backbone was trained too. The history is then that of the fine-tuning."""

    @property
    def chosen(self) -> Checkpoint:
        """The point of training that the head is from."""
        return min(self.history, key=lambda point: abs(point.step - self.chosen_step))


@dataclass(frozen=True)
class KnownVideos:
    """The labels and split that a model was trained with."""

    labels: Labels
    fingerprints: list[str]
    """Of each labelled video's content, so that it is recognised under another name."""


@dataclass(frozen=True)
class Model:
    tags: tuple[str, ...]
    head: Head
    normaliser: Normaliser
    reading: Reading
    thresholds: np.ndarray
    """The score from which a video has each tag."""
    has_own_threshold: np.ndarray
    """False for a tag that was too rare among the validation videos, and shares a threshold."""
    moment_thresholds: np.ndarray
    """The relevance from which a frame belongs to a moment of each tag."""
    settings: FeatureSettings | None
    """None for features made by other software."""
    frame_gap_seconds: float
    """The typical time between the frames of a training video."""
    training: TrainingRecord
    folder: Path
    labels_file: str = ""
    validated_head: Head | None = None
    """After a refit, the head's twin that never saw the val videos."""
    is_finetuned: bool = False
    """Whether the folder also holds the backbone's weights."""

    @property
    def feature_dim(self) -> int:
        return len(self.normaliser.centre)

    def open_cache(self, path: str | Path | None = None) -> FeatureCache:
        """A cache whose features suit this model; by default the one that it was trained on."""
        if self.is_finetuned and path is None and not self.training.cache_path.exists():
            raise InputError(
                f"The model in {self.folder} is fine-tuned, and has no cache yet. "
                f"Make one with: {self.extract_command()}"
            )
        cache = open_cache(self.training.cache_path if path is None else path)
        cache.require_frames()
        if self.settings and cache.settings:
            differences = cache.settings.differences(self.settings)
        elif self.settings or cache.settings:
            makers = ["other software", "milhead"][:: 1 if self.settings else -1]
            differences = ["made by: {}, not {}".format(*makers)]
        else:
            differences = []
        if not differences and cache.feature_dim != self.feature_dim:
            differences = [f"width: {cache.feature_dim}, not {self.feature_dim}"]
        if differences:
            needed = self.settings.describe() if self.settings else "its own features"
            advice = "Name such a cache with --features, or train a model on this one"
            if self.is_finetuned:
                advice = f"Make such a cache with: {self.extract_command(cache.roots)}"
            raise InputError(
                f"The features in {cache.path} do not suit the model in {self.folder} "
                f"({'; '.join(differences)}). It needs {needed}. {advice}"
            )
        return cache

    def extract_command(self, roots: Sequence[Path] = ()) -> str:
        """The command that caches this model's features, by default those of its own videos."""
        words = ["milhead", "extract", "--weights", str(self.folder)]
        for root in roots or self.training.video_roots:
            words += ["--videos", str(root)]
        sampling = self.settings.sampling if self.settings else Sampling()
        for option, value in (
            ("--fps", sampling.frames_per_second),
            ("--frames", sampling.frame_count),
        ):
            words += [option, str(value)] if value else []
        words += ["--out", str(self.training.cache_path)]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def predict_cache(
        self, cache: FeatureCache, indices: np.ndarray, device: torch.device
    ) -> Iterator[Predictions]:
        """The scores of these videos, in order, a few at a time."""
        if not len(indices):
            return
        budget_bytes = min(feature_budget_bytes(device), _SCORING_BYTES)
        reader = BlockReader(
            cache, indices, self.normaliser.to(device), torch.float16, budget_bytes
        )
        durations, counts = cache.durations_seconds[indices], cache.frame_counts[indices]
        yield from self._predict(reader.blocks(), durations, counts, cache.settings, device)

    def predict_files(
        self, files: Sequence[VideoFile], options: ReadOptions, on_progress: OnProgress | None
    ) -> Iterator[tuple[VideoFeatures, Predictions] | VideoFailure]:
        """Decode and score videos, with the settings of training, in the order given."""
        if self.settings is None:
            raise InputError(
                f"The model in {self.folder} was trained on features from other software, so it "
                "cannot read videos. Make features the same way, and name them with --features"
            )
        settings = self.settings
        if options.frames_per_second is not None or settings.sampling.stills:
            settings = replace(settings, sampling=Sampling(options.frames_per_second))
        device = choose_device(options.device)
        results = stream_features(
            files,
            options_for(settings, options.weights),
            expected=settings,
            device=options.device,
            workers=options.workers,
            on_progress=on_progress,
        )
        waiting: dict[VideoFile, tuple[VideoFeatures, Predictions] | VideoFailure] = {}
        with closing(results):
            for file in files:
                while file not in waiting:
                    result = next(results)
                    if isinstance(result, VideoFailure):
                        waiting[result.file] = result
                    else:
                        predictions = self.predict_video(
                            result.features,
                            result.times_seconds,
                            result.duration_seconds,
                            settings,
                            device,
                        )
                        # Videos may wait long behind a slow one, so their features must go.
                        light = replace(result, features=np.empty(0))
                        waiting[result.file] = light, predictions
                yield waiting.pop(file)

    def predict_video(
        self,
        features: np.ndarray,
        times_seconds: np.ndarray,
        duration_seconds: float,
        settings: FeatureSettings | None,
        device: torch.device,
    ) -> Predictions:
        """The scores of one video from its raw `features` [frames, dim], made with `settings`."""
        counts = np.array([len(features)])
        raw = FeatureBlock(features.astype(np.float16), times_seconds, np.append(0, counts))
        block = Block.prepare(np.array([0]), raw, self.normaliser.to(device), torch.float16)
        return next(self._predict([block], np.array([duration_seconds]), counts, settings, device))

    def _predict(
        self,
        blocks: Iterable[Block],
        durations_seconds: np.ndarray,
        frame_counts: np.ndarray,
        settings: FeatureSettings | None,
        device: torch.device,
    ) -> Iterator[Predictions]:
        strides = None
        if settings and self.settings and settings.sampling != self.settings.sampling:
            sampling = self.settings.sampling
            usual = [self._usual_frame_count(sampling, each) for each in durations_seconds.tolist()]
            strides = np.rint(frame_counts / usual).clip(1).astype(np.int64)
        stack = Stack([self.head.to(device)])
        for block in blocks:
            parts = score_blocks(stack, [block], self.reading, strides)
            yield Predictions.join([Predictions.of(part, durations_seconds) for part in parts])

    def _usual_frame_count(self, sampling: Sampling, duration_seconds: float) -> float:
        """As many as training would take of such a video, or more if it is a long one."""
        if sampling.frames_per_second:
            count = duration_seconds * sampling.frames_per_second
        else:
            count = sampling.frame_count or default_span_count(duration_seconds)
        return max(count, duration_seconds / max(self.frame_gap_seconds, 1e-3), 1)
