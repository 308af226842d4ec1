"""Captions and true tracks from a file or a folder, whatever its format."""

import logging
import re
from collections import defaultdict
from itertools import compress
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels.files import LabelFile
from milhead.labels.published import files_in
from milhead.labels.wording import counted, first_few, quoted
from retrieve.captions import flickr, person_dataset
from retrieve.captions.boxes import ShownSize, read_box_table
from retrieve.captions.captionset import Captions, Subject
from retrieve.captions.listing import Listing, person_key
from retrieve.captions.resolving import LEFT_OUT, Indices, cached_videos, subjects_of
from retrieve.captions.sheets import EXAMPLE_CSV, read_sheet
from retrieve.items import entry_noun

logger = logging.getLogger(__name__)

_TABLE_NAME = r".*\.(csv|tsv|xlsx)"
# What to read in a folder, best first.
_CAPTION_FILE_NAMES = (
    r"captions\.(csv|tsv|xlsx)",
    flickr.TOKEN_FILE_NAME,
    person_dataset.FILE_NAME,
    flickr.TABLE_NAME,
    _TABLE_NAME,
)


def read_captions(
    path: Path | str,
    cache: FeatureCache,
    *,
    boxes: Path | None = None,
    shown_size: ShownSize | None = None,
) -> Captions:
    """The captions of the cached videos, from a table, Flickr's files or the person dataset's.

    `boxes` is a table that gives tracks to the people whom the captions name. If it is in pixels,
    `shown_size` gives a cached video's width and height.
    """
    path = _file_to_read(Path(path), _CAPTION_FILE_NAMES)
    listing, listed_splits = _listing_of(path)
    source, mentions = listing.source, listing.mentions
    if not listing.texts:
        raise InputError(f"{source} holds no captions. Write them like this:\n{EXAMPLE_CSV}")
    mention_of = np.array(listing.mention_of, np.int64)
    text_counts = np.bincount(mention_of, minlength=len(mentions))
    videos = cached_videos([one.video for one in mentions], text_counts, "caption", cache, source)
    if listing.empty_count:
        logger.warning("%s: skipped %s", source, counted(listing.empty_count, "empty caption"))
    if listed_splits:
        _settle_unlisted(listing, videos, listed_splits)
    person_dataset.check_durations(listing, videos, cache)
    if boxes is not None:
        if person_dataset.holds(path):
            raise InputError(f"{source} has boxes of its own. Leave out {boxes}")
        _join_tracks(listing, videos, text_counts, read_tracks(boxes, cache, shown_size), boxes)

    subjects, subject_of_mention = subjects_of(listing.mentions, videos, cache, source)
    subject_of = subject_of_mention[mention_of]
    is_kept = subject_of >= 0
    if not is_kept.any():
        raise InputError(
            f"{source}: the captions of all the cached {entry_noun(cache)}s are empty. Write some"
        )
    texts = list(compress(listing.texts, is_kept.tolist()))
    captions = Captions(source, texts, subject_of[is_kept], subjects, entry_noun(cache))
    described = np.flatnonzero(np.bincount(captions.subject_of))
    return captions if len(described) == len(subjects) else captions.select(described)


def read_tracks(
    path: Path | str, cache: FeatureCache, shown_size: ShownSize | None = None
) -> list[Subject]:
    """Each labelled person of the cached videos, from a table of boxes or the person dataset."""
    path = _file_to_read(Path(path), (person_dataset.FILE_NAME, _TABLE_NAME))
    if person_dataset.holds(path):
        listing = person_dataset.read_people(path, with_descriptions=False)
        source, mentions = listing.source, listing.mentions
        names = [mention.video for mention in mentions]
        videos = cached_videos(names, np.ones(len(names), np.int64), "track", cache, source)
        person_dataset.check_durations(listing, videos, cache)
    else:
        source = str(path)
        mentions, videos = read_box_table(LabelFile(path), cache, shown_size)
    return subjects_of(mentions, videos, cache, source)[0]


def _file_to_read(path: Path, patterns: tuple[str, ...]) -> Path:
    """The path itself, or the file that a folder or one of Flickr's lists stands for."""
    try:
        path.stat()
        is_list = re.fullmatch(r"flickr_?8k\.\w+Images\.txt", path.name, re.IGNORECASE)
        if not path.is_dir() and not is_list:
            return path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    folder = path.parent if is_list else path
    files = files_in(folder)
    for pattern in patterns:
        found = [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)]
        if len(found) == 1 or (found and pattern == person_dataset.FILE_NAME):
            return found[0]
        if found:
            names = first_few([file.name for file in found], limit=6)
            raise InputError(f"{folder} holds several tables: {names}. Name the file to read")
    raise InputError(
        f"{folder} holds no table, Flickr token file or person dataset. Name the file to read"
    )


def _listing_of(path: Path) -> tuple[Listing, set[str]]:
    """The file's listing, and the splits that were taken from lists beside it."""
    if person_dataset.holds(path):
        return person_dataset.read_people(path, with_descriptions=True), set()
    if path.suffix.lower() in (".json", ".jsonl"):
        raise InputError(
            f"{path}: the only JSON that is read is the person dataset's, under its own names such "
            f"as train_people.json. Write other captions as a table:\n{EXAMPLE_CSV}"
        )
    file = LabelFile(path)
    is_tokens = flickr.is_token_file(file)
    listing = flickr.read_tokens(file) if is_tokens else read_sheet(file)
    if is_tokens or re.fullmatch(flickr.TABLE_NAME, path.name, re.IGNORECASE):
        return listing, flickr.add_standard_split(listing, path)
    return listing, set()


def _settle_unlisted(listing: Listing, videos: Indices, listed_splits: set[str]) -> None:
    """Pictures in no list are no part of the standard split, unless training has no list."""
    unlisted = (videos >= 0) & np.array([not mention.split for mention in listing.mentions])
    if not unlisted.any():
        return
    names = [mention.video for mention in compress(listing.mentions, unlisted)]
    fate = "will train, as there is no training list"
    if "train" in listed_splits:
        fate = "left out"
        videos[unlisted] = LEFT_OUT
        if (videos < 0).all():
            raise InputError(
                f"{listing.source}: none of the cached pictures is in a list: {first_few(names)}. "
                "Extract listed ones, or move the lists away to have a split made"
            )
    count = counted(len(names), "cached picture")
    logger.warning("%s: %s in no list, %s: %s", listing.source, count, fate, first_few(names))


def _join_tracks(
    listing: Listing, videos: Indices, text_counts: Indices, people: list[Subject], boxes: Path
) -> None:
    """Give each named person their track, and leave out those who have none."""
    people_in: defaultdict[int, dict[str, Subject]] = defaultdict(dict)
    for subject in people:
        if people_in[subject.video].setdefault(person_key(subject.person), subject) is not subject:
            raise InputError(
                f"{boxes} has two people named {quoted(subject.person)} in one video. Rename one"
            )
    names_people = any(mention.person for mention in listing.mentions)
    without_boxes, joined = [], 0
    for at in np.flatnonzero(videos >= 0).tolist():
        mention, candidates = listing.mentions[at], people_in[videos[at]]
        if not text_counts[at]:  # Only its split and its group count.
            listing.mentions[at] = mention._replace(person="")
            continue
        if names_people and not mention.person:
            continue  # A caption of the whole video.
        if not names_people and len(candidates) > 1:
            raise InputError(
                f"{boxes} has {len(candidates)} people in {quoted(mention.video)}. Add a person "
                f"column to {listing.source} that says which one each caption describes"
            )
        key = person_key(mention.person) if names_people else next(iter(candidates), "")
        if (found := candidates.get(key)) is None:
            videos[at] = LEFT_OUT
            named = f"person {quoted(mention.person)} in " if mention.person else ""
            without_boxes.append(named + quoted(mention.video))
            continue
        joined += 1
        listing.mentions[at] = mention._replace(
            split=mention.split or found.split,
            group=mention.group or found.group,
            person=mention.person or found.person,
            track=found.track,
            clip_seconds=found.clip_seconds,
        )
    examples = first_few(without_boxes, str)
    if not joined:
        raise InputError(
            f"{boxes} has boxes for nobody whom {listing.source} describes, such as {examples}. "
            "Name videos and people alike in both files"
        )
    if without_boxes:
        logger.warning(
            "%s: left out the captions of those with no boxes in %s: %s",
            listing.source,
            boxes,
            examples,
        )
