"""From a cache and the truth about it to every measure that they allow."""

import logging
from dataclasses import replace
from pathlib import Path

from extract.errors import InputError, require_choice
from extract.store.cache import open_cache
from milhead.options import LabelOptions
from milhead.output_paths import require_writable_folder
from retrieve.captions import Captions, Subject, read_tracks
from retrieve.evaluation.action_truth import ActionTruth, read_action_truth
from retrieve.evaluation.actions import Actions, detect_actions
from retrieve.evaluation.candidates import search_space, tube_recall
from retrieve.evaluation.held_out import Past
from retrieve.evaluation.recall import Questions
from retrieve.evaluation.results import RetrievalEvaluation
from retrieve.items import Items, open_items
from retrieve.people.stored import read_tubes
from retrieve.retriever import Retriever
from retrieve.retriever_files import load_known_videos, load_retriever
from retrieve.searching.embedding import embed_items
from retrieve.training_set import captions_of

logger = logging.getLogger(__name__)


def evaluate_retrieval(
    model: str | Path | Retriever,
    features: str | Path,
    captions: str | Path | None = None,
    *,
    split: str | None = None,
    boxes: str | Path | None = None,
    labels: str | Path | None = None,
    label_options: LabelOptions = LabelOptions(),
    keep_tubes: int | None = None,
    plots: str | Path | None = None,
    sentence_model: str | None = None,
    device: str | None = None,
) -> RetrievalEvaluation:
    """Score a retriever on what it has not learned from.

    `captions` give R@K, `boxes` the recall of true tubes, and `boxes` with `labels` the AP of each
    class name. With `boxes` alone, `model` is not opened. Without `split`, the test captions are
    scored, and the boxes of every split. `plots` is a folder for pictures of the data.
    """
    _require_a_task(captions, boxes, labels, split)
    if plots is not None:
        require_writable_folder(Path(plots))
    cache = open_cache(features)
    items, result = open_items(cache), RetrievalEvaluation()
    items.best(keep_tubes)  # Refuses an N_c that cannot be.
    people: list[Subject] = []
    if boxes is not None and (labels is not None or captions is None):
        people = read_tracks(boxes, cache, read_tubes(cache, videos=[]).shown_size_pixels)
    all_captions = None if captions is None else captions_of(items, captions, boxes)

    if all_captions is None and labels is None:
        scored = [person for person in people if split in (None, person.split)]
        if not scored:
            raise InputError(f"{boxes} marks no cached video as {split}. Leave out --split")
        result = replace(result, tubes=tube_recall(scored, search_space(cache, scored), keep_tubes))
    else:
        retriever = load_retriever(model, device=device, sentence_model=sentence_model)
        retriever.columns_in(items)
        past = Past(load_known_videos(retriever), items)
        if labels is not None:
            truth = read_action_truth(labels, label_options, people, cache, past, split)
            found = search_space(cache, truth.subjects, past.learned(people, split or "test"))
            result = _with_actions(result, retriever, truth, found, keep_tubes)
        if all_captions is not None:
            split = split or "test"
            logger.info("%s", all_captions.describe())
            held_out = past.held_out(all_captions, split)
            learned = past.learned(all_captions.subjects, split)
            found = search_space(cache, held_out.subjects, learned)
            result = _with_ranks(
                replace(result, split=split), retriever, held_out, found, keep_tubes
            )
    if plots is not None:
        from retrieve.evaluation.plots import save_plots

        texts = all_captions.texts if all_captions else []
        subjects = people or (all_captions.subjects if all_captions else [])
        result = replace(result, plots=save_plots(Path(plots), texts, subjects, result.tubes))
    return result


def _require_a_task(
    captions: str | Path | None,
    boxes: str | Path | None,
    labels: str | Path | None,
    split: str | None,
) -> None:
    if split is not None:
        require_choice("--split", split, ("test", "val"))
    if labels is not None and boxes is None:
        raise InputError(f"--labels {labels} says what is done, but not where. Add --boxes FILE")
    if captions is None and boxes is None:
        raise InputError(
            "There is nothing to score. Give --captions for R@K, --boxes for the recall of true "
            "tubes, or --boxes and --labels for the AP of class names"
        )


def _with_actions(
    result: RetrievalEvaluation,
    retriever: Retriever,
    truth: ActionTruth,
    found: Items,
    keep_tubes: int | None,
) -> RetrievalEvaluation:
    kept = found.select(found.best(keep_tubes))
    classes = detect_actions(retriever, kept, truth.people_by_class)
    return replace(
        result,
        actions=Actions(truth.source, truth.video_count, len(kept), classes),
        tubes=tube_recall(truth.subjects, found, keep_tubes),
    )


def _with_ranks(
    result: RetrievalEvaluation,
    retriever: Retriever,
    captions: Captions,
    found: Items,
    keep_tubes: int | None,
) -> RetrievalEvaluation:
    asked = Questions.of(captions, found.select(found.best(keep_tubes)))
    to_item, to_text = asked.rank(
        retriever.embed_texts(captions.texts), embed_items(retriever, asked.items)
    )
    if asked.s_loc:
        result = replace(result, tubes=tube_recall(captions.subjects, found, keep_tubes))
    return replace(result, text_to_item=to_item, item_to_text=to_text, questions=asked)
