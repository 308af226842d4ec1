"""milhead find-people"""

from pathlib import Path
from typing import get_args

import click

from extract.settings import Crop, ExtractOptions, Layer, Precision
from milhead.commands import extracting
from milhead.commands.options import PATH, device_option, workers_option
from milhead.commands.printing import command_line
from milhead.commands.progress import extraction_progress
from retrieve.people.options import Linking, PeopleOptions

_DEFAULTS = PeopleOptions()


@click.command("find-people")
@extracting.videos_option(required=True)
@click.option("--out", type=PATH, default="people", help="The people cache.")
@extracting.backbone_option
@extracting.weights_option
@extracting.layer_option
@extracting.precision_option
@extracting.crop_option
@click.option(
    "--detector",
    default=_DEFAULTS.detector,
    metavar="NAME|FOLDER",
    help='A transformers object detector with a "person" label.',
)
@click.option(
    "--detect-fps",
    type=float,
    default=_DEFAULTS.frames_per_second,
    metavar="F",
    help="Detect people F times a second.",
)
@click.option(
    "--detect-size",
    type=int,
    default=_DEFAULTS.size_pixels,
    metavar="PIXELS",
    help="The picture's longer side as the detector sees it. More finds smaller people, slower.",
)
@click.option(
    "--min-confidence",
    type=float,
    default=_DEFAULTS.min_confidence,
    metavar="SCORE",
    help="Detections below this can continue a tube, but cannot make one.",
)
@click.option(
    "--box-margin",
    type=float,
    default=_DEFAULTS.box_margin,
    metavar="SHARE",
    help="The surroundings that a box takes in. Use 0 to score against tightly drawn boxes.",
)
@click.option(
    "--linking",
    type=click.Choice(get_args(Linking)),
    default=_DEFAULTS.linking,
    help="Free tubes start and end anywhere. The paper's run through a whole shot.",
)
@extracting.shard_option
@device_option
@workers_option
def command(
    videos: tuple[Path, ...],
    out: Path,
    backbone: str,
    weights: str | None,
    layer: Layer,
    precision: Precision,
    crop: Crop,
    detector: str,
    detect_fps: float,
    detect_size: int,
    min_confidence: float,
    box_margin: float,
    linking: Linking,
    shard: tuple[int, int] | None,
    device: str | None,
    workers: int | None,
) -> None:
    """Follow the people in videos, and cache their boxes and features.

    Run it again to go on after an interruption, or to add new and changed videos.
    """
    options = ExtractOptions(backbone, weights, layer, crop, precision)
    people = PeopleOptions(
        detector=detector,
        frames_per_second=detect_fps,
        size_pixels=detect_size,
        min_confidence=min_confidence,
        linking=linking,
        box_margin=box_margin,
    )
    from milhead.labels.wording import counted
    from retrieve.people.finding import find_people

    with extracting.termination_as_exit(), extraction_progress(doing="Finding people") as progress:
        summary = find_people(
            videos,
            out,
            options,
            people,
            device=device,
            workers=workers,
            shard=shard,
            on_progress=progress,
        )
    counts = f"{counted(summary.new_tube_count, 'tube')}, {counted(summary.new_frame_count, 'row')}"
    nobody = [f"Nobody was found in {summary.nobody_count:,} of the new videos."]
    next_step = None if summary.typical_gap_seconds is None else _next_step(out)
    extracting.conclude(summary, counts, nobody if summary.nobody_count else [], shard, next_step)


def _next_step(out: Path) -> str:
    search = command_line(
        "search", "a man in a red shirt", "--features", click.format_filename(out)
    )
    if Path("retriever").is_dir():
        return search
    return f"make a retriever with {command_line('train-retrieval')}, then {search}"
