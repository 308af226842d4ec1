"""True time spans of tags, for scoring. They never train anything."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from extract.errors import InputError
from milhead.labels.formats import listing_of, open_labels, table_of
from milhead.labels.listing import Listing, Segment
from milhead.labels.matching import match_names, require_a_match
from milhead.labels.names import clip_span
from milhead.labels.published import KINETICS_COLUMNS
from milhead.labels.sheets import COLUMNS
from milhead.labels.tables import Table
from milhead.labels.tags import choose_spellings, split_tags, tag_key
from milhead.labels.times import parse_seconds, refuse_doubtful_comma, rows_of_numbers
from milhead.labels.wording import counted, first_few, quoted

__all__ = ["Segment", "read_segments"]

logger = logging.getLogger(__name__)

_ENDINGS = ("", "seconds", "s", "sec", "secs", "time", "times", "timeseconds", "timestamp")
STARTS = (*(word + end for word in ("start", "begin", "from") for end in _ENDINGS), "tstart")
ENDS = (*(word + end for word in ("end", "stop", "to") for end in _ENDINGS), "tend")


def read_segments(
    path: Path | str,
    video_names: Sequence[str],
    *,
    roots: Sequence[Path] = (),
    tags: Sequence[str] = (),
) -> list[Segment]:
    """The segments of the cached videos, under the cache's names, sorted and without repeats.

    `path` is a table of video, tag, start and end, or ActivityNet's, Charades' or Kinetics'
    labels. A tag that differs from one of `tags` only in case or spacing is spelled like it.
    """
    file = open_labels(Path(path))
    table = table_of(file)
    is_kinetics = table is not None and all(
        table.column([heading]) is not None for heading in KINETICS_COLUMNS
    )
    if table is not None and not is_kinetics and table.column(STARTS) is not None:
        listed = list(_table_segments(table))
    else:
        listed = _listed_segments(listing_of(file, table))
    if not listed:
        raise InputError(
            f"{path} holds no segments. Write them like this, in seconds:\n"
            "video,tag,start,end\nclip1.mp4,cat,2.5,8"
        )

    names = [segment.video for segment in listed]
    videos = match_names(names, video_names, roots, str(path))
    require_a_match(names, videos, video_names, str(path))
    if absent := sorted({name for name, at in zip(names, videos, strict=True) if at < 0}):
        logger.info(
            "%s: left out the segments of %s with no features: %s",
            path,
            counted(len(absent), "video"),
            first_few(absent),
        )
    matched = [
        segment._replace(video=video_names[at])
        for segment, at in zip(listed, videos.tolist(), strict=True)
        if at >= 0
    ]
    known = {tag_key(tag): tag for tag in tags}
    spellings = choose_spellings(Counter(segment.tag for segment in matched), str(path))
    spellings = {written: known.get(tag_key(tag), tag) for written, tag in spellings.items()}
    segments = set()
    for video, tag, start, end in matched:
        # Kinetics counts from the start of the source video, which a cut clip no longer has.
        offset = span[0] if is_kinetics and (span := clip_span(video)) else 0
        segments.add(Segment(video, spellings[tag], max(start - offset, 0.0), end - offset))
    return sorted(segments)


def _table_segments(table: Table) -> Iterator[Segment]:
    video, tag = table.column(COLUMNS["video"]), table.column(COLUMNS["tags"])
    start, end = table.column(STARTS), table.column(ENDS)
    if video is None or tag is None or start is None or end is None:
        raise table.error(
            table.header_row,
            f"expected the columns video, tag, start, end, not {first_few(table.header, limit=8)}",
        )
    for row, cells in rows_of_numbers(table):
        if not (cells[tag] or cells[start] or cells[end]):
            continue  # A video in which nothing is seen.
        if not cells[video] or not cells[tag]:
            raise table.error(row, "the video or the tag is empty. Give both on every row")
        for cell in (cells[start], cells[end]):
            refuse_doubtful_comma(table, row, cell)
        first, last = (parse_seconds(cells[at], table.path, row) for at in (start, end))
        if last <= first:
            raise table.error(
                row,
                f"the end {quoted(cells[end])} is not after the start {quoted(cells[start])}. "
                "Give both as times from the start of the video",
            )
        for name in split_tags(cells[tag]):
            yield Segment(cells[video], name, first, last)


def _listed_segments(listing: Listing) -> list[Segment]:
    """Published sets hold a few empty and reversed spans, which their users cannot mend."""
    listed = [Segment(entry.video, *span) for entry in listing.entries for span in entry.spans]
    sound = [segment for segment in listed if segment.end_seconds > max(segment.start_seconds, 0)]
    if len(sound) < len(listed):
        logger.warning(
            "%s: left out %s with an end that is not after the start",
            listing.source,
            counted(len(listed) - len(sound), "segment"),
        )
    return sound
