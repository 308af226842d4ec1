"""Seeded splits that keep groups whole and put every tag on both sides where that can be done."""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milhead.labels import Labels
from milhead.labels.wording import first_few

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.2
VAL_FRACTION = 0.15
MAX_VAL_VIDEOS = 4000
ENOUGH_POSITIVES = 5
"""A tag with this many positives gets one into a hold-out, however small its share."""

Indices = NDArray[np.int64]


def complete_splits(labels: Labels, seed: int, *, max_val_videos: int | None = None) -> Labels:
    """Give every video a split. Given splits are kept, and `source` names those that are made.

    With no split given, 20% is held out as test. Other videos without a split train. With no
    val video, 15% of the training videos, up to about 4,000 or `max_val_videos`, are held out.
    """
    splits = np.array(labels.splits, dtype="U5")
    made = []
    is_given = (splits != "").any()
    splits[splits == ""] = "train"
    if not is_given:
        _, held = hold_out(labels, np.arange(len(splits)), TEST_FRACTION, seed)
        splits[held] = "test"
        made += ["test"] if len(held) else []
    training = np.flatnonzero(splits == "train")
    if len(training) and not (splits == "val").any():
        fraction = min(VAL_FRACTION, (max_val_videos or MAX_VAL_VIDEOS) / len(training))
        _, held = hold_out(labels, training, fraction, seed)
        splits[held] = "val"
        made += ["val"] if len(held) else []
    note = f", with {' and '.join(made)} held out automatically (seed {seed})" if made else ""
    if f"val held out automatically (seed {seed})" in labels.source:  # A model's, drawn again.
        note = ""
    shared = {split: split for split in ("train", "val", "test")}  # Not a string a video.
    return replace(
        labels, source=labels.source + note, splits=tuple(shared[split] for split in splits)
    )


def warn_of_divided_groups(labels: Labels) -> None:
    """Say so if the given splits cut through a group."""
    groups, trains = labels.groups, np.isin(np.array(labels.splits), ("", "train"))
    if divided := set(compress(groups, trains)) & set(compress(groups, ~trains)) - {""}:
        logger.warning(
            "The given splits put videos of one group both in and out of training, so scores may "
            "flatter the model: %s",
            first_few(sorted(divided)),
        )


def hold_out(
    labels: Labels, indices: ArrayLike, fraction: float, seed: int
) -> tuple[Indices, Indices]:
    """Split `indices` into (kept, held), each sorted, with about `fraction` of every tag held.

    No tag loses all its kept positives. Where that leaves nothing to hold, `held` is empty.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie between 0 and 1, not {fraction}")
    groups = _Groups(labels, indices, seed)
    held = groups.share(fraction, np.ones(groups.count, bool))
    groups.mend(held, fraction)
    if not held.any():
        logger.warning(
            "Nothing can be held out of %d videos in %d groups: each group is %s"
            "all that there is. Add videos, or make the groups smaller",
            len(groups.indices),
            groups.count,
            "a tag's only source of positives, or " if labels.tags else "",
        )
    return groups.videos(~held), groups.videos(held)


def fold_indices(labels: Labels, indices: ArrayLike, folds: int, seed: int) -> list[Indices]:
    """Partition `indices` into `folds` sorted parts; fewer, if there are fewer groups."""
    if folds < 1:
        raise ValueError(f"folds must be at least 1, not {folds}")
    groups = _Groups(labels, indices, seed)
    left = np.ones(groups.count, bool)
    parts = []
    for remaining in range(min(folds, groups.count), 0, -1):
        part = groups.share(1 / remaining, left) if remaining > 1 else left
        # This fold needs a group, and so does each one after it.
        part[np.flatnonzero(part)[left.sum() - (remaining - 1) :]] = False
        if not part.any():
            part[np.flatnonzero(left)[groups.sizes[left].argmax()]] = True
        parts.append(groups.videos(part))
        left = left & ~part
    return parts


class _Groups:
    """The groups of some videos, numbered in seeded random order, with their positives.

    A stratum is a tag, or having no tag. Positives are stored sparsely, sorted by stratum:
    group `group[i]` has `positives[i]` videos in stratum `stratum[i]`.
    """

    def __init__(self, labels: Labels, indices: ArrayLike, seed: int) -> None:
        self.indices = np.unique(np.asarray(indices, dtype=np.int64))
        first_of: dict[str, int] = {}
        firsts = [
            first_of.setdefault(name, at) if (name := labels.groups[at]) else at
            for at in self.indices.tolist()
        ]
        distinct, numbers = np.unique(np.array(firsts, np.int64), return_inverse=True)
        self.count = len(distinct)
        self.group_of = np.random.default_rng(seed % 2**64).permutation(self.count)[numbers]
        self.sizes = np.bincount(self.group_of, minlength=self.count)

        self.tag_count = len(labels.tags)
        video, tag = np.divmod(np.flatnonzero(labels.targets), max(self.tag_count, 1))
        group_of_video = np.full(len(labels.videos), -1)
        group_of_video[self.indices] = self.group_of
        untagged = np.flatnonzero(np.bincount(video, minlength=len(labels.videos)) == 0)
        group = group_of_video[np.concatenate([video, untagged])]
        stratum = np.concatenate([tag, np.full(len(untagged), self.tag_count)])
        pairs, self.positives = np.unique(
            (stratum * self.count + group)[group >= 0], return_counts=True
        )
        self.stratum, self.group = np.divmod(pairs, max(self.count, 1))
        self.starts = np.searchsorted(self.stratum, np.arange(self.tag_count + 2))

    def videos(self, chosen: NDArray[np.bool_]) -> Indices:
        return self.indices[chosen[self.group_of]]

    def totals(self, chosen: NDArray[np.bool_]) -> Indices:
        """The chosen groups' positives in each stratum."""
        weights = self.positives * chosen[self.group]
        return np.bincount(self.stratum, weights, self.tag_count + 1).astype(np.int64)

    def members(self, stratum: int) -> tuple[Indices, Indices]:
        """The groups in a stratum, and how many positives each has."""
        span = slice(self.starts[stratum], self.starts[stratum + 1])
        return self.group[span], self.positives[span]

    def share(self, fraction: float, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Choose `fraction` of each stratum, rarest first, as in iterative stratification."""
        chosen, undecided = np.zeros(self.count, bool), among.copy()
        totals = self.totals(among)
        too_large = self.sizes > max(0.5, fraction) * self.sizes[among].sum()
        shortfall = 0.0  # In videos. Rounding the next stratum by it keeps the whole on target.
        for stratum in np.argsort(totals, kind="stable").tolist():
            groups, positives = self.members(stratum)
            wanted = fraction * totals[stratum] - positives[chosen[groups]].sum()
            free = undecided[groups] & ~too_large[groups]
            taken = groups[free][
                _summing_to(positives[free], wanted + min(max(shortfall, -0.5), 0.5))
            ]
            chosen[taken] = True
            shortfall += fraction * self.sizes[groups[free]].sum() - self.sizes[taken].sum()
            undecided[groups] = False
        return chosen

    def mend(self, held: NDArray[np.bool_], fraction: float) -> None:
        """Give every tag a kept positive, and then a held one if it has enough."""
        totals, kept = self.totals(np.ones(self.count, bool)), self.totals(~held)
        by_group = np.argsort(self.group, kind="stable")
        starts = np.searchsorted(self.group[by_group], np.arange(self.count + 1))
        room = max(0.5, fraction) * self.sizes.sum() - self.sizes[held].sum()

        def entries(group: int) -> Indices:
            return by_group[starts[group] : starts[group + 1]]

        def move(group: int) -> None:
            nonlocal room
            direction = 1 if held[group] else -1
            held[group] = not held[group]
            kept[self.stratum[entries(group)]] += direction * self.positives[entries(group)]
            room += direction * self.sizes[group]

        def smallest_first(groups: Indices) -> list[int]:
            return list(groups[np.argsort(self.sizes[groups], kind="stable")])

        def hold_one_of(groups: Indices) -> None:
            for group in smallest_first(groups):
                strata, positives = self.stratum[entries(group)], self.positives[entries(group)]
                if ((kept[strata] > positives) | (strata == self.tag_count)).all():
                    move(group)
                    return

        tags = [tag for tag in np.argsort(totals, kind="stable") if tag < self.tag_count]
        for tag in tags:
            if totals[tag] and not kept[tag]:
                move(smallest_first(self.members(tag)[0])[0])
        for tag in tags:
            if kept[tag] == totals[tag] >= min(ENOUGH_POSITIVES, 0.5 / fraction):
                groups = self.members(tag)[0]
                hold_one_of(groups[self.sizes[groups] <= room])
        if self.count > 1 and not held.any():
            hold_one_of(np.arange(self.count))


def _summing_to(weights: Indices, wanted: float) -> NDArray[np.bool_]:
    """Take weights in order, passing over each that would not bring the sum closer to `wanted`."""
    taken = np.zeros(len(weights), bool)
    while len(fitting := np.flatnonzero(~taken & (weights < 2 * wanted))):
        count = max(int(np.searchsorted(np.cumsum(weights[fitting]), wanted, side="right")), 1)
        taken[fitting[:count]] = True
        wanted -= weights[fitting[:count]].sum()
    return taken
