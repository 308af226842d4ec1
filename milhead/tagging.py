"""Tags, scores and moments for new videos, or for a whole cache."""

import difflib
import heapq
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from extract.errors import InputError
from extract.networks.devices import choose_device
from extract.pipeline import VideoFailure
from extract.video.discovery import find_videos
from milhead.known_videos import Collection
from milhead.labels import tag_key
from milhead.labels.wording import first_few, quoted
from milhead.model import Model, OnProgress
from milhead.model_files import load_known_videos, load_model
from milhead.moments import find_moments
from milhead.options import ReadOptions, TagOptions
from milhead.predictions import Predictions
from milhead.thresholds import logit_of, sigmoid

logger = logging.getLogger(__name__)

_SPARSE_GAP_SECONDS = 4.0
_VIDEOS_AT_ONCE = 512  # Results as objects outweigh the scores that they come from.


@dataclass(frozen=True)
class Moment:
    start_seconds: float
    end_seconds: float
    score: float
    """The relevance of its best frame."""


@dataclass(frozen=True)
class FoundTag:
    tag: str
    score: float
    passes: bool
    """Whether the score reaches the tag's threshold."""
    moments: list[Moment]
    """In order of time."""


@dataclass(frozen=True)
class VideoTags:
    video: str
    path: Path | None
    tags: list[FoundTag]
    """Best first."""
    failure: str | None = None
    """Why the video could not be read."""
    damage: str | None = None
    """Why only a part of it could."""
    closest: tuple[str, float] | None = None
    """Where no tag is reported, the best one and its score."""
    fingerprint: str = ""
    """Of the file when it was cached."""

    @property
    def status(self) -> str:
        if self.failure:
            return f"failed: {self.failure}"
        status = "tagged" if any(found.passes for found in self.tags) else "no tag"
        return f"{status}, partial: {self.damage}" if self.damage else status

    def to_json(self) -> dict[str, Any]:
        tags = [
            {
                "tag": found.tag,
                "score": round(found.score, 6),
                "passes": found.passes,
                "segments": [
                    {
                        "start": round(moment.start_seconds, 3),
                        "end": round(moment.end_seconds, 3),
                        "score": round(moment.score, 6),
                    }
                    for moment in found.moments
                ],
            }
            for found in self.tags
        ]
        return {"video": self.video, "tags": tags, "status": self.status}


def tag_videos(
    videos: str | Path | Sequence[str | Path],
    model: str | Path | Model = "model",
    options: TagOptions = TagOptions(),
    read_options: ReadOptions = ReadOptions(),
    *,
    on_progress: OnProgress | None = None,
) -> Iterator[VideoTags]:
    """Tag videos, or folders of them, in order of name. A video that fails gives its reason."""
    found = find_videos([Path(videos)] if isinstance(videos, str | Path) else [*map(Path, videos)])
    if found.passed_over:
        logger.warning("Passed over, as audio with no picture: %s", first_few(found.passed_over))
    tagger = _Tagger(load_model(model), options)

    def results() -> Iterator[VideoTags]:
        widest_gap_seconds = 0.0
        for result in tagger.model.predict_files(found.files, read_options, on_progress):
            if isinstance(result, VideoFailure):
                yield VideoTags(result.file.name, result.file.path, [], failure=result.reason)
                continue
            video, predictions = result
            gap_seconds = video.duration_seconds / len(video.times_seconds)
            widest_gap_seconds = max(widest_gap_seconds, gap_seconds)
            ((tags, closest),) = tagger.tag(predictions)
            yield VideoTags(video.file.name, video.file.path, tags, None, video.damage, closest)
        if widest_gap_seconds > _SPARSE_GAP_SECONDS and read_options.frames_per_second is None:
            logger.info(
                "Frames were up to %.0f s apart. To find briefer moments, add --fps 1",
                widest_gap_seconds,
            )

    return tagger.select(results())


def tag_cache(
    features: str | Path | None = None,
    model: str | Path | Model = "model",
    options: TagOptions = TagOptions(),
    *,
    unlabelled: bool = False,
    device: str | None = None,
) -> Iterator[VideoTags]:
    """Tag a cache (by default the model's own) without decoding, in order of name.

    With `unlabelled`, only the videos that had no label when the model was trained.
    """
    tagger = _Tagger(load_model(model), options)
    cache = tagger.model.open_cache(features)
    indices = np.arange(len(cache.names))
    if unlabelled:
        known = load_known_videos(tagger.model)
        indices = indices[Collection.of_cache(cache, tagger.model).recognise(known) < 0]
        if not len(indices):
            logger.info("Every video in %s has a label", cache.path)
    scorable = indices[cache.frame_counts[indices] > 0]
    parts = tagger.model.predict_cache(cache, scorable, choose_device(device))

    def results() -> Iterator[VideoTags]:
        all_tags = (tags for part in parts for tags in tagger.tag(part))
        for index in indices.tolist():
            name, path = cache.names[index], cache.video_path(index)
            if cache.frame_counts[index]:
                tags, closest = next(all_tags)
                damage, content = cache.damage(index), cache.fingerprints[index]
                yield VideoTags(name, path, tags, None, damage, closest, content)
            else:
                yield VideoTags(name, path, [], failure="the cache holds no frame of it")

    return tagger.select(results())


class _Tagger:
    def __init__(self, model: Model, options: TagOptions) -> None:
        self.model, self.options = model, options
        self.only = None if options.only is None else _find_tag(model, options.only)
        self.moment_logits = logit_of(np.log(model.moment_thresholds))

    def tag(
        self, predictions: Predictions
    ) -> Iterator[tuple[list[FoundTag], tuple[str, float] | None]]:
        """Each video's reported tags or, where it has none, its closest."""
        all_scores = predictions.scores
        for first_video in range(0, len(all_scores), _VIDEOS_AT_ONCE):
            scores = all_scores[first_video : first_video + _VIDEOS_AT_ONCE]
            reported = self._reported(predictions, first_video, scores)
            for found, row in zip(reported, scores, strict=True):
                best = int(row.argmax()) if self.only is None else self.only
                yield found, None if found else (self.model.tags[best], float(row[best]))

    def _reported(
        self, predictions: Predictions, first_video: int, scores: np.ndarray
    ) -> list[list[FoundTag]]:
        passes = scores >= self.model.thresholds
        is_shown = passes if self.options.top is None else np.ones_like(passes)
        if self.only is not None:
            is_shown = is_shown & (np.arange(scores.shape[1]) == self.only)
        elif self.options.top is not None:
            is_shown = (-scores).argsort(1, kind="stable").argsort(1) < self.options.top
        videos, tags = np.nonzero(is_shown)
        best_first = np.argsort(-scores[videos, tags], kind="stable")
        videos, tags = videos[best_first], tags[best_first]

        results: list[list[FoundTag]] = [[] for _ in scores]
        if not len(videos):
            return results
        pairs = predictions.pairs(first_video + videos, tags)
        table = find_moments(pairs, 0, self.moment_logits[tags])
        columns = table.starts_seconds, table.ends_seconds, sigmoid(table.logits)
        moments = list(map(Moment, *(column.tolist() for column in columns)))
        cuts = np.searchsorted(table.videos, np.arange(len(videos) + 1)).tolist()
        for video, tag, first, stop in zip(videos, tags, cuts, cuts[1:], strict=False):
            name, score = self.model.tags[tag], float(scores[video, tag])
            results[video].append(
                FoundTag(name, score, bool(passes[video, tag]), moments[first:stop])
            )
        return results

    def select(self, results: Iterator[VideoTags]) -> Iterator[VideoTags]:
        if self.only is None or self.options.top is None:
            return results
        return _with_best_moments(results, self.options.top)


def _with_best_moments(results: Iterable[VideoTags], moment_count: int) -> Iterator[VideoTags]:
    """The failures, then the videos that hold the best moments, best first, with just those."""
    best: list[tuple[float, int, Moment, VideoTags]] = []
    arrival = count(step=-1)
    for result in results:
        if result.failure:
            yield result
        for moment in (moment for found in result.tags for moment in found.moments):
            push = heapq.heappush if len(best) < moment_count else heapq.heappushpop
            push(best, (moment.score, next(arrival), moment, result))
    by_video: dict[str, tuple[VideoTags, list[Moment]]] = {}
    for *_, moment, result in sorted(best, reverse=True):
        by_video.setdefault(result.video, (result, []))[1].append(moment)
    for result, moments in by_video.values():
        moments.sort(key=lambda moment: moment.start_seconds)
        yield replace(result, tags=[replace(result.tags[0], moments=moments)])


def _find_tag(model: Model, name: str) -> int:
    keys = [tag_key(tag) for tag in model.tags]
    if tag_key(name) not in keys:
        closest = keys.index(difflib.get_close_matches(tag_key(name), keys, 1, cutoff=0)[0])
        raise InputError(
            f"The model has no tag {quoted(name)}; the closest is {quoted(model.tags[closest])}. "
            "`milhead info` on the model lists them all"
        )
    return keys.index(tag_key(name))
