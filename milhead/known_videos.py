"""Recognise the videos that a model was trained with, so as to reuse its labels and split, and
never to test it on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from extract.store.fingerprints import file_state, fingerprint
from extract.video.discovery import VideoSet
from milhead.datasets import Dataset
from milhead.labels import Labels, resolve_labels, tag_key
from milhead.labels.wording import counted, first_few
from milhead.model import KnownVideos, Model
from milhead.model_files import load_known_videos, load_model
from milhead.options import LabelOptions
from milhead.stored_folders import MODEL

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collection:
    """The videos of a cache or a folder, as far as labelling needs them."""

    names: Sequence[str]
    fingerprints: Sequence[str]
    roots: Sequence[Path]
    names_identify: bool
    """Whether a name that the model knows is the same video. Cameras reuse names."""

    @classmethod
    def of_cache(cls, cache: FeatureCache, model: Model) -> "Collection":
        is_own = _is_own_cache(cache, model)
        # Other software's features have nothing but names, and they suit only such a model.
        return cls(cache.names, cache.fingerprints, cache.roots, is_own or cache.settings is None)

    @classmethod
    def of_files(cls, videos: VideoSet) -> "Collection":
        def identify(path: Path) -> str:
            try:
                return fingerprint(path, file_state(path).size_bytes)
            except OSError:  # It fails by name when it is decoded.
                return ""

        names = [file.name for file in videos.files]
        return cls(names, [identify(file.path) for file in videos.files], [videos.root], False)

    def resolve(self, path: str | Path | None, options: LabelOptions) -> Labels:
        return resolve_labels(
            self.names, path, roots=self.roots, fingerprints=self.fingerprints, options=options
        )

    def recognise(self, known: KnownVideos) -> np.ndarray:
        """Each video's position in the model's labels, or -1.

        Content decides. A file with a known name and new content is that video, edited, where the
        old content is gone and names identify or mostly prove right.
        """
        by_name = {name: at for at, name in enumerate(known.labels.videos)}
        by_content = {content: at for at, content in enumerate(known.fingerprints) if content}
        named = np.array([by_name.get(name, -1) for name in self.names], np.int64)
        positions = np.array([by_content.get(each, -1) for each in self.fingerprints], np.int64)
        is_unchanged = np.array(
            [
                at >= 0 and known.fingerprints[at] == content != ""
                for at, content in zip(named.tolist(), self.fingerprints, strict=True)
            ],
            bool,
        )
        positions[is_unchanged] = named[is_unchanged]
        if self.names_identify or 2 * is_unchanged.sum() > (named >= 0).sum():
            is_edited = (positions < 0) & ~np.isin(named, positions)
            positions[is_edited] = named[is_edited]
        return positions

    def stored_labels(self, model: Model, known: KnownVideos, positions: np.ndarray) -> Labels:
        """The model's labels and split, for the videos that it knows, under their present names.

        A further copy of a video does not count again.
        """
        stands_for: dict[int, int] = {}
        for at in np.flatnonzero(positions >= 0).tolist():
            position = int(positions[at])
            if position not in stands_for or self.names[at] == known.labels.videos[position]:
                stands_for[position] = at
        found = np.array(sorted(stands_for.values()), np.int64)
        absent = np.setdiff1d(np.arange(len(known.labels.videos)), positions)
        changed = [
            self.names[at]
            for at in found.tolist()
            if "" != self.fingerprints[at] != known.fingerprints[positions[at]] != ""
        ]
        if changed:
            logger.warning(
                "Changed since %s was trained, but given the labels and split of then: %s",
                model.folder,
                first_few(changed),
            )
        return replace(
            known.labels.select(positions[found]),
            source=f"{model.folder}, which has them from {known.labels.source}",
            videos=tuple(self.names[at] for at in found.tolist()),
            missing=tuple(known.labels.videos[at] for at in absent.tolist()),
            unlabelled=tuple(self.names[at] for at in np.flatnonzero(positions < 0).tolist()),
        )


def held_out_labels(
    model: Model, videos: Collection, path: str | Path | None, options: LabelOptions, split: str
) -> Labels:
    """The labels of the videos to score, with the model's tags as columns.

    They are the `split` rows of `path`, or else of the model's own labels, or else of the labels
    beside the videos. Labels with no splits give every video that the model has not learned from.
    """
    known = load_known_videos(model)
    positions = videos.recognise(known)
    if path is None and (positions >= 0).any():
        labels = videos.stored_labels(model, known, positions)
        if labels.unlabelled and 2 * labels.splits.count(split) <= known.labels.splits.count(split):
            labels = _labels_beside(videos, model, options) or labels
    else:
        labels = videos.resolve(path, options)
    logger.info("%s", labels.describe())

    used = ["train", "val"] if split == "test" or model.training.refit else ["train"]
    was_used = np.isin(np.array([*known.labels.splits, ""])[positions], used)
    used_names = {videos.names[at] for at in np.flatnonzero(was_used).tolist()}
    is_used = np.array([name in used_names for name in labels.videos])
    is_chosen = np.array(labels.splits) == split if any(labels.splits) else ~is_used
    if (is_chosen & is_used).any():
        names = [labels.videos[at] for at in np.flatnonzero(is_chosen & is_used)]
        raise InputError(
            f"The model was trained with {counted(len(names), f'{split} video')} of "
            f"{labels.source}: {first_few(names)}. Score other videos, or train again with labels "
            f"that mark these as {split}"
        )
    if not is_chosen.any():
        can_validate = split == "test" and "val" in labels.splits and not model.training.refit
        raise InputError(
            f"There is no {split} video to score: the labels come from {labels.source}. "
            "Name labels of videos that the model was not trained on with --labels"
            + (", or score the validation videos with --split val" if can_validate else "")
        )
    if not any(labels.splits) and is_used.any():
        logger.info("Left out: %s used in training", counted(int(is_used.sum()), "video"))
    labels = labels.select(np.flatnonzero(is_chosen))
    new_names = {videos.names[at] for at in np.flatnonzero(positions < 0).tolist()}
    if namesakes := sorted(new_names.intersection(labels.videos, known.labels.videos)):
        logger.warning(
            "Scored as new, with names that the model knows but other content: %s. If they are "
            "re-encoded copies of its training videos, the scores flatter it",
            first_few(namesakes),
        )
    return _with_tags(labels, model.tags)


def stored_dataset(
    cache: FeatureCache, folder: Path, *, is_its_own: bool = False
) -> Dataset | None:
    """The cache under the labels and test split of the model in `folder`, if it has its videos.

    Validation videos that were drawn automatically go back to training, to be drawn again.
    `is_its_own` is the user's word that this is the model's cache, wherever it lies now.
    """
    if not MODEL.is_in(folder):
        return None
    model = load_model(folder)
    known, is_own = load_known_videos(model), is_its_own or _is_own_cache(cache, model)
    videos = Collection(cache.names, cache.fingerprints, cache.roots, is_own)
    positions = np.where(cache.frame_counts > 0, videos.recognise(known), -1)
    if 2 * np.count_nonzero(positions >= 0) < len(known.labels.videos):
        return None
    labels = videos.stored_labels(model, known, positions)
    if model.training.validation_is_ours:
        labels = labels.with_val_as_train()
    return Dataset(cache, labels)


def _is_own_cache(cache: FeatureCache, model: Model) -> bool:
    """The place alone does not tell: `features` is often deleted, and filled from other videos."""
    if cache.path.resolve() != model.training.cache_path.resolve():
        return False
    shares_a_root = not set(cache.roots).isdisjoint(model.training.video_roots)
    return shares_a_root or not any(load_known_videos(model).fingerprints)


def _labels_beside(videos: Collection, model: Model, options: LabelOptions) -> Labels | None:
    """For another set that happens to hold some of the model's videos: its own, if they serve."""
    try:
        labels = videos.resolve(None, options)
    except InputError as error:
        logger.info("The new videos bring no labels that can be used: %s", error)
        return None
    return labels if set(map(tag_key, labels.tags)) & set(map(tag_key, model.tags)) else None


def _with_tags(labels: Labels, tags: tuple[str, ...]) -> Labels:
    column_of = {tag_key(tag): column for column, tag in enumerate(tags)}
    targets = np.zeros((len(labels.videos), len(tags)), bool)
    unknown = []
    for tag, column in zip(labels.tags, labels.targets.T, strict=True):
        if tag_key(tag) in column_of:
            targets[:, column_of[tag_key(tag)]] = column
        else:
            unknown.append(tag)
    if len(unknown) == len(labels.tags):
        raise InputError(
            f"{labels.source} has the tags {first_few(unknown)}, and the model knows none of them: "
            f"its own are {first_few(tags)}. Name labels with those through --labels"
        )
    if unknown:
        logger.warning("Not scored, as the model does not know them: %s", first_few(unknown))
    return replace(labels, tags=tags, targets=targets)
