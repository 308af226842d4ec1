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
from retrieve.captions.captionset import Clip, clips_overlap
from retrieve.captions.splits import untagged_labels
from retrieve.items import Items
from retrieve.retriever import KnownVideos

logger = logging.getLogger(__name__)


_Use = tuple[str, Clip | None]
"""A split, and the clip that was in it. None is the whole video."""


class Past:
    """What a retriever did with each video of a cache."""

    def __init__(self, known: KnownVideos, items: Items) -> None:
        self._cache, self._has_tubes = items.cache, items.tubes is not None
        self._known_names = set(known.names)
        self._uses = _uses_of_videos(known, items.cache)

    def learned_from(self, subject: Subject, split: str) -> bool:
        """Whether scoring it as `split` would flatter."""
        return any(_flatters(then, split) for then in self._splits_of(subject))

    def learned(self, subjects: Sequence[Subject], split: str) -> list[Subject]:
        """Those of `subjects`, and the learned clips of their videos that are not among them."""
        found = [subject for subject in subjects if self.learned_from(subject, split)]
        given = {(subject.video, subject.clip_seconds) for subject in subjects}
        return found + [
            Subject(video, then, clip_seconds=clip)
            for video in sorted({video for video, clip in given if clip})
            for then, clip in self._uses[video]
            if clip and _flatters(then, split) and (video, clip) not in given
        ]

    def _splits_of(self, subject: Subject) -> set[str]:
        """In which any of it was. Only tubes can be told apart by their clip."""
        own = subject.clip_seconds if self._has_tubes else None
        return {then for then, clip in self._uses[subject.video] if clips_overlap(clip, own)}

    def held_out(self, captions: Captions, split: str) -> Captions:
        """The `split` rows, or else those that the retriever held out. `source` says which."""
        subjects, noun = captions.subjects, captions.noun
        is_learned = [self.learned_from(subject, split) for subject in subjects]
        chosen = [at for at, subject in enumerate(subjects) if subject.split == split]
        how = f"its {split} split"
        if leaked := {subjects[at].video for at in chosen if is_learned[at]}:
            raise InputError(
                f"The retriever was trained with {counted(len(leaked), f'{split} {noun}')} of "
                f"{captions.source}: {first_few([self._cache.names[at] for at in sorted(leaked)])}"
                f". Score other {noun}s, or train again with captions that mark these as {split}"
            )
        validated = [
            at
            for at, one in enumerate(subjects)
            if self._splits_of(one) == {"val"} and one.split != "test"
        ]
        if not chosen and split == "val":
            chosen, how = validated, f"the {noun}s that the retriever was validated on"
        elif not any(subject.split for subject in subjects):
            groups = {one.group for one, used in zip(subjects, is_learned, strict=True) if used}
            groups.discard("")
            chosen = [
                at for at, one in enumerate(subjects) if not (is_learned[at] or one.group in groups)
            ]
            how = self._describe_unlearned({subjects[at].video for at in chosen}, noun)
        if not chosen:
            can_validate = split == "test" and (validated or captions.in_split("val").subjects)
            raise InputError(
                f"{captions.source} has no {split} {noun} to score. Give captions of {noun}s that "
                f"the retriever was not trained on, and mark them as {split}"
                + (f", or score the validation {noun}s with --split val" if can_validate else "")
            )
        held_out = replace(captions.select(chosen), source=f"{captions.source}, {how}")
        self.warn_of_namesakes(held_out.subjects)
        return held_out

    def warn_of_namesakes(self, scored: Sequence[Subject]) -> None:
        new = {self._cache.names[one.video] for one in scored if not self._uses[one.video]}
        if namesakes := sorted(new & self._known_names):
            logger.warning(
                "Scored as new, with names that the retriever knows but other content: %s. If they "
                "are re-encoded copies of its training videos, the scores flatter it",
                first_few(namesakes),
            )

    def _describe_unlearned(self, videos: set[int], noun: str) -> str:
        held_count = sum(bool(self._uses[video]) for video in videos)
        counts = {"held out in training": held_count, "has never seen": len(videos) - held_count}
        return " and ".join(
            f"{counted(count, noun)} that the retriever {fate}"
            for fate, count in counts.items()
            if count
        )


def _flatters(then: str, now: str) -> bool:
    """Validation is fair for val alone."""
    return then == "train" or (then == "val" and now != "val")


def _uses_of_videos(known: KnownVideos, cache: FeatureCache) -> list[list[_Use]]:
    """For each cached video, the uses that it or a copy had. Empty if it is new."""
    content_of = dict(zip(known.names, known.fingerprints, strict=True))
    clips_of: defaultdict[int, list[Clip | None]] = defaultdict(list)
    for row, first, last in known.clips:
        clips_of[row].append((first, last))
    uses_of: defaultdict[str, list[_Use]] = defaultdict(list)
    for row, (name, split) in enumerate(zip(known.names, known.splits, strict=True)):
        uses_of[content_of[name] or name] += [(split, clip) for clip in clips_of.get(row, [None])]
    blanks = [""] * len(content_of)
    labels = untagged_labels("", list(content_of), blanks, blanks)
    names_identify = not (any(cache.fingerprints) and any(known.fingerprints))
    videos = Collection(cache.names, cache.fingerprints, cache.roots, names_identify)
    positions = videos.recognise(KnownLabels(labels, list(content_of.values())))
    uses = [*(uses_of[content or name] for name, content in content_of.items()), []]
    return [uses[at] for at in positions.tolist()]
