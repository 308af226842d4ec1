"""milhead tag"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from milhead.commands import options
from milhead.commands.printing import clock, fraction, print_json, print_table, printable
from milhead.commands.progress import extraction_progress
from milhead.options import ReadOptions, TagOptions

if TYPE_CHECKING:
    from milhead.tagging import Moment, VideoTags

_MOMENTS_SHOWN = 5


@click.command("tag")
@click.argument("videos", metavar="[VIDEO_OR_DIR]...", nargs=-1, type=options.PATH)
@click.option("--features", type=options.PATH, help="Tag this cache, without decoding.")
@click.option("--unlabelled", is_flag=True, help="Only the cache's videos that had no label.")
@options.model_option
@click.option("--only", metavar="TAG", help="Report just this tag.")
@click.option(
    "--top",
    type=int,
    metavar="N",
    help="Each video's N best tags or, with --only, that tag's N best moments in all the videos, "
    "whatever their thresholds.",
)
@click.option(
    "--fps",
    type=float,
    metavar="F",
    help="Look at F frames a second, for finer or briefer moments. Scores keep their meaning.",
)
@options.json_option
@click.option("--csv", "csv_path", type=options.PATH, help="Write one row a video to this file.")
@options.weights_option
@options.device_option
@options.workers_option
def command(
    videos: tuple[Path, ...],
    features: Path | None,
    unlabelled: bool,
    model: Path,
    only: str | None,
    top: int | None,
    fps: float | None,
    as_json: bool,
    csv_path: Path | None,
    weights: str | None,
    device: str | None,
    workers: int | None,
) -> None:
    """Give videos their tags, with scores and the times at which each is seen."""
    if videos and (features or unlabelled):
        raise click.UsageError("Give videos, or a cache with --features, but not both.")
    if not (videos or features or unlabelled):
        raise click.UsageError("Give videos or folders to tag, or a cache with --features.")
    if fps is not None and not videos:
        raise click.UsageError("--fps needs videos: a cache has only the frames that it holds.")
    tag_options = TagOptions(only, top)
    from milhead.tagging import tag_cache, tag_videos

    results = []
    with extraction_progress() as on_progress:
        if videos:
            reading = ReadOptions(device, workers, fps, weights)
            stream = tag_videos(videos, model, tag_options, reading, on_progress=on_progress)
        else:
            stream = tag_cache(features, model, tag_options, unlabelled=unlabelled, device=device)
        for result in stream:
            results.append(result)
            if as_json:
                print_json(result.to_json())
    if not as_json:
        (print_moments if only and top else print_tags)(results)
    if csv_path:
        from milhead.tag_files import write_tags_csv

        write_tags_csv(results, csv_path)
    failed = [result for result in results if result.failure]
    for result in failed:
        click.echo(printable(f"Failed: {result.video}: {result.failure}"), err=True)
    if failed:
        raise SystemExit(1)


def print_tags(results: Sequence["VideoTags"]) -> None:
    def rows() -> Iterator[list[str]]:
        for result in results:
            if not result.tags:
                yield [result.video, "-", "-", f"({result.status})"]
            for found in result.tags:
                best = sorted(found.moments, key=lambda moment: -moment.score)[:_MOMENTS_SHOWN]
                seen = ", ".join(_span(moment) for moment in found.moments if moment in best)
                if len(found.moments) > len(best):
                    seen += f" and {len(found.moments) - len(best):,} more"
                seen += "" if found.passes else " (under its threshold)"
                seen += f" (partial: {result.damage})" if result.damage else ""
                yield [result.video, found.tag, fraction(found.score), seen]

    print_table(["video", "tag", "score", "seen"], rows(), "<<><")


def print_moments(results: Sequence["VideoTags"]) -> None:
    moments = [
        (moment, result.video, found)
        for result in results
        for found in result.tags
        for moment in found.moments
    ]
    rows = [
        [video, found.tag, fraction(moment.score), _span(moment)]
        for moment, video, found in sorted(moments, key=lambda each: -each[0].score)
    ]
    print_table(["video", "tag", "score", "moment"], rows, "<<><")


def _span(moment: "Moment") -> str:
    return f"{clock(moment.start_seconds)}-{clock(moment.end_seconds)}"
