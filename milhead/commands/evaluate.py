"""milhead evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from milhead.commands import options
from milhead.commands.printing import fraction, print_json, print_table, printable
from milhead.commands.progress import extraction_progress
from milhead.options import LabelOptions, ReadOptions

if TYPE_CHECKING:
    from milhead.evaluation import Evaluation, TagResult


@click.command("evaluate")
@options.model_option
@click.option("--features", type=options.PATH, help="A cache. By default the model's own.")
@click.option("--videos", type=options.PATH, help="Decode these videos in place of a cache.")
@options.label_options
@click.option("--segments", type=options.PATH, help="True segments, for frame mAP and segment mAP.")
@click.option("--split", type=click.Choice(["test", "val"]), default="test", help="Rows to score.")
@options.json_option
@options.weights_option
@options.device_option
@options.workers_option
def command(
    model: Path,
    features: Path | None,
    videos: Path | None,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    segments: Path | None,
    split: Literal["test", "val"],
    as_json: bool,
    weights: str | None,
    device: str | None,
    workers: int | None,
) -> None:
    """Score a model on videos that it was not trained on.

    Without --labels, the labels and the split are those stored with the model.
    """
    from milhead.evaluation import evaluate

    with extraction_progress() as on_progress:
        result = evaluate(
            model,
            features,
            labels,
            videos=videos,
            segments=segments,
            split=split,
            label_options=LabelOptions(blank),
            read_options=ReadOptions(device, workers, weights=weights),
            on_progress=on_progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_evaluation(result)
    for failure in result.failures:
        click.echo(printable(f"Failed: {failure.file.name}: {failure.reason}"), err=True)
    if result.failures:
        raise SystemExit(1)


def print_evaluation(result: "Evaluation") -> None:
    from milhead.labels.wording import counted

    video_count = len(result.labels.videos)
    columns = ["ap", "precision", "recall"] + ["frame_ap"] * bool(result.truth)
    rows = [
        [each.tag, f"{each.positives:,}"]
        + [fraction(getattr(each, column)) for column in columns]
        + [_note(each, result.split, video_count)]
        for each in result.per_tag
    ]
    header = ["tag", "positives", *(name.replace("_", " ").replace("ap", "AP") for name in columns)]
    print_table([*header, ""], rows, f"<>{'>' * len(columns)}<")
    click.echo(
        f"\n{counted(video_count, f'{result.split} video')}: "
        f"mAP {fraction(result.map)}, top-1 {fraction(result.top1)}"
    )
    if result.segment_map:
        by_iou = ", ".join(f"{iou:g}: {fraction(ap)}" for iou, ap in result.segment_map.items())
        click.echo(f"Frame mAP {fraction(result.frame_map)}\nSegment mAP at IoU {by_iou}")


def _note(result: "TagResult", split: str, video_count: int) -> str:
    notes = [f"no positive {split} video"] * (not result.positives)
    notes += [f"no negative {split} video, so any model has AP 1"] * (
        result.positives == video_count
    )
    notes += ["too rare for a threshold of its own"] * (not result.has_own_threshold)
    return "; ".join(notes)
