"""Which captions and true tubes a retriever may be scored on: none that it has learned from."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.known_videos import Collection
from milhead.labels.wording import counted, first_few
from milhead.model import KnownVideos as KnownLabels
from retrieve.captions import Captions, Subject
from retrieve.captions.splits import untagged_labels
from retrieve.items import Items
from retrieve.retriever import KnownVideos

logger = logging.getLogger(__name__)


class Past:
    """What a retriever did with each video of a cache."""

    def __init__(self, known: KnownVideos, items: Items) -> None:
        self._cache, self._has_tubes = items.cache, items.tubes is not None
        self._known_names = set(known.names)
        self._splits = _splits_of_videos(known, items.cache)

    def learned_from(self, subject: Subject, split: str) -> bool:
        """Whether scoring it as `split` would flatter. Validation is fair for val alone."""
        splits = self._splits[subject.video]
        is_own_clip = self._has_tubes and subject.clip_seconds and subject.split == split
        if is_own_clip and split in splits:  # The person dataset splits clips, not videos.
            return False
        return "train" in splits or ("val" in splits and split != "val")

    def learned(self, subjects: Sequence[Subject], split: str) -> list[Subject]:
        return [subject for subject in subjects if self.learned_from(subject, split)]

    def held_out(self, captions: Captions, split: str) -> Captions:
        """The `split` rows, or else those that the retriever held out. `source` says which."""
        subjects = captions.subjects
        is_learned = [self.learned_from(subject, split) for subject in subjects]
        chosen = [at for at, subject in enumerate(subjects) if subject.split == split]
        how = f"its {split} split"
        if leaked := {subjects[at].video for at in chosen if is_learned[at]}:
            raise InputError(
                f"The retriever was trained with {counted(len(leaked), f'{split} video')} of "
                f"{captions.source}: {first_few([self._cache.names[at] for at in sorted(leaked)])}"
                f". Score other videos, or train again with captions that mark these as {split}"
            )
        validated = [
            at
            for at, one in enumerate(subjects)
            if self._splits[one.video] == {"val"} and one.split != "test"
        ]
        if not chosen and split == "val":
            chosen, how = validated, "the videos that the retriever was validated on"
        elif not any(subject.split for subject in subjects):
            groups = {one.group for one, used in zip(subjects, is_learned, strict=True) if used}
            groups.discard("")
            chosen = [
                at for at, one in enumerate(subjects) if not (is_learned[at] or one.group in groups)
            ]
            how = self._describe_unlearned({subjects[at].video for at in chosen})
        if not chosen:
            can_validate = split == "test" and (validated or captions.in_split("val").subjects)
            raise InputError(
                f"{captions.source} has no {split} video to score. Give captions of videos that "
                f"the retriever was not trained on, and mark them as {split}"
                + (", or score the validation videos with --split val" if can_validate else "")
            )
        held_out = replace(captions.select(chosen), source=f"{captions.source}, {how}")
        self.warn_of_namesakes(held_out.subjects)
        return held_out

    def warn_of_namesakes(self, scored: Sequence[Subject]) -> None:
        new = {self._cache.names[one.video] for one in scored if not self._splits[one.video]}
        if namesakes := sorted(new & self._known_names):
            logger.warning(
                "Scored as new, with names that the retriever knows but other content: %s. If they "
                "are re-encoded copies of its training videos, the scores flatter it",
                first_few(namesakes),
            )

    def _describe_unlearned(self, videos: set[int]) -> str:
        held_count = sum(bool(self._splits[video]) for video in videos)
        counts = {"held out in training": held_count, "has never seen": len(videos) - held_count}
        return " and ".join(
            f"{counted(count, 'video')} that the retriever {fate}"
            for fate, count in counts.items()
            if count
        )


def _splits_of_videos(known: KnownVideos, cache: FeatureCache) -> list[set[str]]:
    """For each cached video, the splits that it or a copy had. Empty if it is new."""
    content_of = dict(zip(known.names, known.fingerprints, strict=True))
    splits_of: defaultdict[str, set[str]] = defaultdict(set)
    for name, split in zip(known.names, known.splits, strict=True):
        splits_of[content_of[name] or name].add(split)
    blanks = [""] * len(content_of)
    labels = untagged_labels("", list(content_of), blanks, blanks)
    names_identify = not (any(cache.fingerprints) and any(known.fingerprints))
    videos = Collection(cache.names, cache.fingerprints, cache.roots, names_identify)
    positions = videos.recognise(KnownLabels(labels, list(content_of.values())))
    splits = [*(splits_of[content or name] for name, content in content_of.items()), set()]
    return [splits[at] for at in positions.tolist()]
