"""From the names in a file to subjects: the rules that all formats share."""

import logging
from collections.abc import Sequence
from itertools import combinations, compress, groupby

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels.groups import copies, joined_groups, leaking_copies
from milhead.labels.listing import SPLITS, one_split_each
from milhead.labels.matching import match_names, require_a_match
from milhead.labels.names import with_closest
from milhead.labels.wording import counted, first_few, quoted
from milhead.splits import warn_of_divided_groups
from retrieve.captions.captionset import Clip, Subject, clips_overlap
from retrieve.captions.listing import Mention, person_key
from retrieve.captions.splits import untagged_labels
from retrieve.items import entry_noun

logger = logging.getLogger(__name__)

LEFT_OUT = -1

Indices = NDArray[np.int64]


def cached_videos(
    names: Sequence[str], weights: Indices, noun: str, cache: FeatureCache, source: str
) -> Indices:
    """Each name's video, or LEFT_OUT with a warning. A name stands for `weights` of `noun`."""
    distinct = list(dict.fromkeys(names))
    found = match_names(distinct, cache.names, cache.roots, source)
    require_a_match(distinct, found, cache.names, source)
    video_of = dict(zip(distinct, found.tolist(), strict=True))
    videos = np.array([video_of[name] for name in names], np.int64)
    if absent := list(compress(distinct, found < 0)):
        unnamed = list(compress(cache.names, ~np.isin(np.arange(len(cache.names)), found)))
        logger.warning(
            "%s: left out %s of %s with no features: %s",
            source,
            counted(int(weights[videos < 0].sum()), noun),
            counted(len(absent), entry_noun(cache)),
            first_few(absent, lambda name: with_closest(name, unnamed)),
        )
    return videos


def subjects_of(
    mentions: Sequence[Mention], videos: Indices, cache: FeatureCache, source: str
) -> tuple[list[Subject], Indices]:
    """The subjects in the cache's order, and for each mention its subject or LEFT_OUT.

    `videos` has each mention's video, or LEFT_OUT. A split belongs to a video, or to a clip of it.
    """
    used = np.flatnonzero(videos >= 0)
    used = used[np.argsort(videos[used], kind="stable")]
    kept = [mentions[at] for at in used.tolist()]
    kept_videos: list[int] = videos[used].tolist()
    clips: dict[tuple[int, Clip | None], int] = {}
    clip_of = [
        clips.setdefault((video, mention.clip_seconds), len(clips))
        for video, mention in zip(kept_videos, kept, strict=True)
    ]
    names = [cache.names[video] for video, _ in clips]
    splits = one_split_each(
        source,
        names,
        np.array(clip_of, np.int64),
        np.array([SPLITS.index(mention.split) for mention in kept], np.int64),
        np.array([mention.row for mention in kept], np.int64),
    )
    _require_clips_apart(source, names, [span for _, span in clips], splits)
    links = ((clip, one.group) for clip, one in zip(clip_of, kept, strict=True) if one.group)
    labels = untagged_labels(source, names, splits, joined_groups(len(clips), links))
    shared = cache.shared_fingerprints()
    contents = [shared[video] and f"{shared[video]} {span}" for video, span in clips]
    strays = set(leaking_copies(labels, list(copies(contents))))
    warn_of_divided_groups(labels)

    subjects: list[Subject] = []
    numbers: dict[tuple[int, str], int] = {}
    subject_of = np.full(len(mentions), LEFT_OUT, np.int64)
    for at, video, clip, mention in zip(used.tolist(), kept_videos, clip_of, kept, strict=True):
        if clip in strays:
            continue
        person, track, span = mention.person, mention.track, mention.clip_seconds
        number = numbers.setdefault((clip, person and person_key(person)), len(numbers))
        if number == len(subjects):
            subjects.append(Subject(video, splits[clip], labels.groups[clip], person, track, span))
        subject_of[at] = number
    return subjects, subject_of


def _require_clips_apart(
    source: str, names: Sequence[str], spans: Sequence[Clip | None], splits: Sequence[str]
) -> None:
    """No second of a video may lie in two splits. The clips of each video come together."""
    clips = [clip for clip in zip(names, spans, splits, strict=True) if clip[1]]
    for name, own in groupby(clips, key=lambda clip: clip[0]):
        for (_, a, a_split), (_, b, b_split) in combinations(own, 2):
            if a and b and a_split != b_split and clips_overlap(a, b):
                raise InputError(
                    f"{source}: {quoted(name)} has {a[0]:g} to {a[1]:g} s in {a_split}, and "
                    f"{b[0]:g} to {b[1]:g} s in {b_split}. Keep clips that overlap in one split"
                )
