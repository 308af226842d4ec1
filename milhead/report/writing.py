"""From a model to its report: score, choose what to show, and keep within the size limit."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from extract.errors import InputError
from extract.networks.devices import choose_device
from extract.pipeline import VideoFailure
from milhead.evaluation import Evaluation, evaluate
from milhead.model import Model, OnProgress
from milhead.model_files import load_model
from milhead.options import LabelOptions, ReadOptions, ReportOptions
from milhead.report import page
from milhead.report.examples import choose_examples
from milhead.report.figures import tag_figures, training_figures
from milhead.report.pictures import Gallery, take_pictures
from milhead.report.sources import Sources, suitable_cache
from milhead.report.spread import measure_spread
from milhead.report.summary import summarise

logger = logging.getLogger(__name__)

MAX_BYTES = 19_000_000
_NOTES_BYTES = 10_000  # For what the page says of its examples and pictures, once they are known.

Split = Literal["test", "val"]


def write_report(
    model: str | Path | Model = "model",
    out: str | Path = "report.html",
    *,
    features: str | Path | None = None,
    videos: str | Path | None = None,
    labels: str | Path | None = None,
    segments: str | Path | None = None,
    split: Split | None = None,
    options: ReportOptions = ReportOptions(),
    label_options: LabelOptions = LabelOptions(),
    read_options: ReadOptions = ReadOptions(),
    on_progress: OnProgress | None = None,
    on_failure: Callable[[VideoFailure], None] | None = None,
) -> Path:
    """Write one HTML file of under 20 MB that works offline, and give its path.

    It scores what `evaluate` would, or the val videos of a model that has no test videos. Given
    both, `features` are scored and `videos` says where their files are now. `on_failure` is told
    of each video that could not be scored, which the page also lists.
    """
    out, started_ns = Path(out), time.time_ns()
    model = load_model(model)
    page.REPORT.require_room(out)
    decoded, moved_to = (videos, None) if features is None else (None, videos)
    if moved_to is not None and not Path(moved_to).is_dir():
        raise InputError(f"{moved_to} is not a folder. Give --videos the folder of the videos")
    score = partial(
        evaluate,
        features=features,
        labels=labels,
        videos=decoded,
        segments=segments,
        label_options=label_options,
        read_options=read_options,
        on_progress=on_progress,
    )
    if split is None and labels is None and not model.training.split_sizes.get("test"):
        has_own_videos = features is None and videos is None
        model, evaluation = _score_without_test_split(score, model, has_own_videos)
    else:
        model = _unrefitted(model) if split == "val" else model
        evaluation = score(model, split=split or "test")
    if on_failure:
        for failure in evaluation.failures:
            on_failure(failure)

    spread = measure_spread(model, features, choose_device(read_options.device))
    tags = tag_figures(model, evaluation, spread)
    content = page.Content(summarise(model, evaluation, tags), tags, training_figures(model))
    spare_bytes = MAX_BYTES - _NOTES_BYTES - len(page.render(content, [], Gallery()))
    examples, used_bytes = choose_examples(model, evaluation, spare_bytes // 2)
    was_decoded = features is None and (videos is not None or model.is_finetuned)
    cache = None if was_decoded else suitable_cache(model, features)
    gallery = take_pictures(
        examples[: options.pictures],
        Sources(evaluation, cache, None if moved_to is None else Path(moved_to), started_ns),
        model.settings.preprocessing.geometry if model.settings else None,
        spare_bytes - used_bytes,
        read_options.workers,
    )
    for note in gallery.notes():
        logger.warning("%s", note)
    page.REPORT.save(page.render(content, examples, gallery), out)
    return out


def _score_without_test_split(
    score: Callable[..., Evaluation], model: Model, has_own_videos: bool
) -> tuple[Model, Evaluation]:
    """Other videos may bring a test split of their own. Otherwise the val videos stand in."""
    twin = _unrefitted(model)
    can_validate = twin.training.split_sizes.get("val") and not twin.training.refit
    if not has_own_videos:
        try:
            return model, score(model, split="test")
        except InputError:
            if not can_validate:
                raise
    elif not can_validate:
        reason = "it learned from its val videos" if twin.training.refit else "no val videos"
        raise InputError(
            f"The model in {model.folder} has no test videos, and {reason}, so none is left to "
            "judge it by. Name labels of other videos with --labels, or mark some videos as test "
            "or val and train again"
        )
    logger.warning("The model has no test videos, so the report is of its val videos")
    return twin, score(twin, split="val")


def _unrefitted(model: Model) -> Model:
    """With the head that never learned from the val videos, so that they can judge it."""
    if model.validated_head is None:
        return model
    return replace(model, head=model.validated_head, training=replace(model.training, refit=False))
