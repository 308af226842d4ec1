"""Labels as training and scoring take them: matched to a cache, one row a video."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from milhead.labels.names import with_closest
from milhead.labels.wording import counted, first_few


@dataclass(frozen=True, eq=False)
class Labels:
    """The videos that have both features and labels."""

    source: str
    """Where the labels came from and which splits were made automatically, in words."""
    tags: tuple[str, ...]
    videos: tuple[str, ...]
    """The cache's own names, in the cache's order."""
    targets: NDArray[np.bool_]
    """[videos, tags]"""
    splits: tuple[str, ...]
    """For each video "train", "val", "test", or "" where none was given."""
    groups: tuple[str, ...]
    """Videos of one group stay on one side of every automatic split. "" is no group."""
    missing: tuple[str, ...] = ()
    """Labelled, but without features; as the label file names them."""
    unlabelled: tuple[str, ...] = ()
    """With features, but without labels."""

    def select(self, positions: np.ndarray) -> "Labels":
        """The labels of just these videos."""
        chosen = positions.tolist()
        return replace(
            self,
            videos=tuple(self.videos[at] for at in chosen),
            targets=self.targets[positions],
            splits=tuple(self.splits[at] for at in chosen),
            groups=tuple(self.groups[at] for at in chosen),
        )

    def with_val_as_train(self) -> "Labels":
        """So that the val videos can be drawn again."""
        return replace(self, splits=tuple(split.replace("val", "train") for split in self.splits))

    def describe(self) -> str:
        """Where the labels came from, with counts, in one to three lines."""
        sizes = Counter(self.splits)
        details = [
            f"{sizes[split]:,} {split or 'with no split'}"
            for split in ("train", "val", "test", "")
            if sizes[split] and any(sizes)
        ]
        if untagged := np.count_nonzero(~self.targets.any(axis=1)):
            details.append(f"{untagged:,} with no tag")
        lines = [
            f"Labels from {self.source}: {counted(len(self.videos), 'video')}"
            + (f" ({', '.join(details)})" if details else "")
            + f", {counted(len(self.tags), 'tag')}"
        ]
        if self.missing:
            examples = first_few(
                self.missing, lambda name: with_closest(name, self.unlabelled, self.videos)
            )
            lines.append(
                f"{counted(len(self.missing), 'labelled video')} with no features: {examples}"
            )
        if self.unlabelled:
            lines.append(
                f"{counted(len(self.unlabelled), 'cached video')} with no label, left out: "
                + first_few(self.unlabelled)
            )
        return "\n".join(lines)
