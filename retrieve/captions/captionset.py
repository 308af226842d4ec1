"""Captions as training and scoring take them: matched to a cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from milhead.labels.wording import counted
from retrieve.tubes import Track

Clip = tuple[float, float]
"""The first and the last labelled second of a part of a video."""


def clips_overlap(a: Clip | None, b: Clip | None) -> bool:
    """None is the whole video. One clip may start at the second at which another ends."""
    if a is None or b is None:
        return True
    shared = max(a[0], b[0]), min(a[1], b[1])
    return shared[0] < shared[1] or shared in (a, b)


@dataclass(frozen=True, slots=True)
class Subject:
    """What some captions describe: a video or still, or one person in it."""

    video: int
    """Its position in the cache's names."""
    split: str = ""
    """One of "train", "val" and "test", or "" where none is given."""
    group: str = ""
    """Subjects of one group stay on one side of a made split. "" is no group."""
    person: str = ""
    """Empty if none is named."""
    track: Track | None = None
    """Where boxes are given."""
    clip_seconds: Clip | None = None
    """Where only a part of the video was labelled."""


@dataclass(frozen=True, eq=False)
class Captions:
    """Every subject has at least one text."""

    source: str
    """Where the captions came from and which splits were made automatically, in words."""
    texts: list[str]
    subject_of: NDArray[np.int64]
    """[texts], positions in `subjects`."""
    subjects: list[Subject]
    noun: str = "video"
    """What messages call an entry of the cache."""

    def select(self, indices: Sequence[int] | NDArray[np.integer]) -> "Captions":
        """Just these distinct subjects, in this order. Their texts keep their own order."""
        chosen = np.asarray(indices, np.int64)
        positions = np.full(len(self.subjects), -1, np.int64)
        positions[chosen] = np.arange(len(chosen))
        subject_of = positions[self.subject_of]
        return replace(
            self,
            texts=list(compress(self.texts, (subject_of >= 0).tolist())),
            subject_of=subject_of[subject_of >= 0],
            subjects=[self.subjects[at] for at in chosen.tolist()],
        )

    def in_split(self, name: str) -> "Captions":
        return self.select([at for at, one in enumerate(self.subjects) if one.split == name])

    def describe(self) -> str:
        """Where the captions came from, with counts, in one line."""
        sizes = Counter(subject.split for subject in self.subjects)
        details = ", ".join(
            f"{sizes[split]:,} {split or 'with no split'}"
            for split in ("train", "val", "test", "")
            if sizes[split] and any(sizes)
        )
        details = f" ({details})" if details else ""
        videos = counted(len({subject.video for subject in self.subjects}), self.noun)
        people = sum(bool(subject.person or subject.track) for subject in self.subjects)
        if not people:
            described = videos + details
        elif people < len(self.subjects):
            described = f"{len(self.subjects):,} people and whole {self.noun}s{details} in {videos}"
        else:
            described = f"{people:,} {'person' if people == 1 else 'people'}{details} in {videos}"
        return f"Captions from {self.source}: {counted(len(self.texts), 'caption')} of {described}"
