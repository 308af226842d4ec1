"""milhead report"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from milhead.commands import options
from milhead.commands.printing import printable
from milhead.commands.progress import extraction_progress
from milhead.options import LabelOptions, ReadOptions, ReportOptions

if TYPE_CHECKING:
    from extract.pipeline import VideoFailure


@click.command("report")
@options.model_option
@click.option("--out", type=options.PATH, default="report.html", help="The page to write.")
@click.option("--features", type=options.PATH, help="A cache. By default the model's own.")
@click.option(
    "--videos",
    type=options.PATH,
    help="Decode these videos in place of a cache. With --features, just take pictures from them.",
)
@options.label_options
@click.option("--segments", type=options.PATH, help="True segments, to draw and to score.")
@click.option(
    "--split",
    type=click.Choice(["test", "val"]),
    help="Rows to score. By default test, or val if the model has no test videos.",
)
@click.option(
    "--pictures",
    type=int,
    default=ReportOptions().pictures,
    metavar="N",
    help="Show frames of at most N examples. With 0, the page holds no frame.",
)
@options.weights_option
@options.device_option
@options.workers_option
def command(
    model: Path,
    out: Path,
    features: Path | None,
    videos: Path | None,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    segments: Path | None,
    split: Literal["test", "val"] | None,
    pictures: int,
    weights: str | None,
    device: str | None,
    workers: int | None,
) -> None:
    """Write one offline HTML page: scores, mistakes, moments and training.

    Without --labels, the labels and the split are those stored with the model.
    """
    from milhead.report import write_report

    failures: list[VideoFailure] = []
    with extraction_progress() as on_progress:
        path = write_report(
            model,
            out,
            features=features,
            videos=videos,
            labels=labels,
            segments=segments,
            split=split,
            options=ReportOptions(pictures),
            label_options=LabelOptions(blank),
            read_options=ReadOptions(device, workers, weights=weights),
            on_progress=on_progress,
            on_failure=failures.append,
        )
    click.echo(printable(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)"))
    for failure in failures:
        click.echo(printable(f"Failed: {failure.file.name}: {failure.reason}"), err=True)
    if failures:
        raise SystemExit(1)
