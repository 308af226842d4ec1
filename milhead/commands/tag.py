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
@click.option(
    "--vtt", "vtt_folder", type=options.PATH, metavar="DIR", help="Write moments as subtitles."
)
@click.option(
    "--clips",
    "clips_folder",
    type=options.PATH,
    metavar="DIR",
    help="Cut each tag's best moment or, with --only and --top, the listed moments.",
)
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
    vtt_folder: Path | None,
    clips_folder: Path | None,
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
    from milhead import tag_files
    from milhead.model_files import load_model
    from milhead.output_paths import require_writable_folder
    from milhead.tagging import tag_cache, tag_videos

    loaded = load_model(model)
    if csv_path:
        tag_files.require_room_for_csv(csv_path, loaded.training.labels_source)
    if vtt_folder:
        require_writable_folder(vtt_folder)
    if clips_folder:
        from milhead import clips

        clips.require_room_for_clips(clips_folder)

    results, needs_all = [], not as_json or csv_path or vtt_folder or clips_folder
    with extraction_progress() as on_progress:
        if videos:
            reading = ReadOptions(device, workers, fps, weights)
            stream = tag_videos(videos, loaded, tag_options, reading, on_progress=on_progress)
        else:
            stream = tag_cache(features, loaded, tag_options, unlabelled=unlabelled, device=device)
        for result in stream:
            if needs_all or result.failure:
                results.append(result)
            if as_json:
                print_json(result.to_json())

    failures = [f"Failed: {each.video}: {each.failure}" for each in results if each.failure]
    lists_moments = only is not None and top is not None
    # Files come before the table, as `| head` ends the run.
    if csv_path:
        tag_files.write_tags_csv(results, csv_path)
        _note_written(len(results), "row", csv_path)
    if vtt_folder:
        _note_written(len(tag_files.write_webvtt(results, vtt_folder)), "WebVTT file", vtt_folder)
    if clips_folder:
        cut = clips.cut_clips(results, clips_folder, every_moment=lists_moments)
        _note_written(len(cut.paths), "clip", clips_folder)
        failures += [f"Not cut: {video}: {reason}" for video, reason in cut.failures.items()]
    if not as_json:
        (print_moments if lists_moments else print_tags)(results)
    for failure in failures:
        click.echo(printable(failure), err=True)
    if failures:
        raise SystemExit(1)


def _note_written(count: int, noun: str, path: Path) -> None:
    from milhead.labels.wording import counted

    click.echo(printable(f"Wrote {counted(count, noun)} to {path}"), err=True)


def print_tags(results: Sequence["VideoTags"]) -> None:
    def rows() -> Iterator[list[str]]:
        for result in results:
            if not result.tags:
                closest = result.closest and "; closest: {} {:.3f}".format(*result.closest)
                yield [result.video, "-", "-", f"({result.status}{closest or ''})"]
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
