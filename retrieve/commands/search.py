"""milhead search"""

import gc
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from milhead.commands.options import PATH, device_option, json_option
from milhead.commands.printing import clock, fraction, print_json, print_table, printable
from milhead.commands.training_progress import occasional_lines
from retrieve.commands.options import features_option, keep_tubes_option, retriever_options

if TYPE_CHECKING:
    from retrieve.searching.hits import Hit

_BOX = "first box"


@click.command("search")
@click.argument("text")
@retriever_options
@features_option
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="How many hits.")
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page of frame strips.")
@keep_tubes_option
@device_option
def command(text: str, as_json: bool, html: Path | None, **options: Any) -> None:
    """Find the videos, stills or people that a sentence describes."""
    from retrieve.searching.queries import query_words

    query_words(text)
    # Most of a search is importing, which sets off full collections that find nothing.
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(1_000_000)
    from retrieve.searching.searcher import search

    if html:
        from retrieve.searching.page import HITS_PAGE, write_hits_page

        HITS_PAGE.require_room(html)
    show = occasional_lines()
    hits = search(
        text, on_progress=lambda done, count: show(f"Indexing: {done:,}/{count:,}"), **options
    )
    if html:  # Before the hits, whose reader may hang up.
        click.echo(f"Wrote {printable(str(write_hits_page(text, hits, html)))}", err=True)
    if as_json:
        for hit in hits:
            print_json(hit.to_json())
    elif hits:
        lines = [_cells(rank, hit) for rank, hit in enumerate(hits, 1)]
        header = list(lines[0])
        alignments = "".join("<" if name in ("video", "picture", _BOX) else ">" for name in header)
        print_table(header, [list(line.values()) for line in lines], alignments)


def _cells(rank: int, hit: "Hit") -> dict[str, str]:
    cells = {"rank": str(rank), "score": fraction(hit.score)}
    if hit.is_still:
        return cells | {"picture": hit.video}
    cells |= {"start": clock(hit.start_seconds), "end": clock(hit.end_seconds)}
    if hit.tube:
        cells[_BOX] = " ".join(f"{side:.2f}" for side in hit.tube.boxes[0])
    return cells | {"video": hit.video}
