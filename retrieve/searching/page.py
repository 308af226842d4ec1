"""The hits of one search as one HTML file."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from milhead.commands.printing import clock, printable
from milhead.labels.wording import counted
from milhead.report.encoding import to_bytes
from milhead.report.page_files import PageKind, content_policy, read_template, template_environment
from retrieve.searching.hits import Hit
from retrieve.searching.strips import take_strips

logger = logging.getLogger(__name__)

HITS_PAGE = PageKind("search page", "--html", mark=b" milhead search</title>")


def write_hits_page(
    text: str, hits: Sequence[Hit], out: str | Path, *, workers: int | None = None
) -> Path:
    """Write a page of frame strips that works offline, and give its path. `text` is the query.

    It replaces an earlier such page, and refuses any other file.
    """
    out = Path(out)
    HITS_PAGE.require_room(out)
    strips = take_strips(hits, workers)
    for fault, count in Counter(strip.fault for strip in strips if strip.fault).items():
        logger.warning("No pictures of %s: %s", counted(count, "hit"), fault)
    environment = template_environment()
    environment.filters |= {"clock": clock, "printable": printable}
    style = read_template("milhead.report", "base.css")
    style += read_template("retrieve.searching", "hits.css")
    html = environment.from_string(read_template("retrieve.searching", "hits.html")).render(
        text=" ".join(text.split()),
        rows=list(zip(hits, strips, strict=True)),
        are_stills=all(hit.is_still for hit in hits),
        style=style,
        policy=content_policy(style),
    )
    HITS_PAGE.save(to_bytes(html), out)
    return out
