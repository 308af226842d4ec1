"""milhead extract"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from extract.settings import Crop, ExtractOptions, Layer, Precision, Sampling
from milhead.commands.extracting import (
    backbone_option,
    conclude,
    crop_option,
    layer_option,
    precision_option,
    shard_option,
    termination_as_exit,
    videos_option,
    weights_option,
)
from milhead.commands.options import device_option, workers_option
from milhead.commands.printing import command_line
from milhead.commands.progress import extraction_progress

if TYPE_CHECKING:
    from extract.extraction import ExtractionSummary

DEFAULT_OUT = Path("features")


@click.command("extract")
@videos_option()
@click.option(
    "--images",
    type=click.Path(path_type=Path),
    multiple=True,
    help="The same for still pictures, in place of --videos. Each is a video of one frame.",
)
@click.option("--out", type=click.Path(path_type=Path), default=DEFAULT_OUT, help="The cache.")
@backbone_option
@weights_option
@layer_option
@click.option(
    "--fps",
    type=float,
    metavar="F",
    help="Take frames on an exact grid of F a second. By default about one a second is taken, "
    "5 to 41 a video but at least one in 10 s, and keyframes where possible.",
)
@click.option("--frames", type=int, metavar="N", help="Take N frames of each video.")
@precision_option
@crop_option
@shard_option
@click.option(
    "--ray",
    metavar="ADDRESS|local",
    help="Let Ray do the work, with one actor a GPU: on this machine, or on the cluster at "
    "HOST:PORT or auto. Needs the ray extra.",
)
@device_option
@workers_option
def command(
    videos: tuple[Path, ...],
    images: tuple[Path, ...],
    out: Path,
    backbone: str,
    weights: str | None,
    layer: Layer,
    fps: float | None,
    frames: int | None,
    precision: Precision,
    crop: Crop,
    shard: tuple[int, int] | None,
    ray: str | None,
    device: str | None,
    workers: int | None,
) -> None:
    """Turn videos, or pictures, into a cache of frame features.

    Run it again to go on after an interruption, or to add new and changed videos.
    """
    if videos and images:
        raise click.UsageError(
            "--videos and --images exclude each other: each needs its own --out."
        )
    if not videos and not images:
        raise click.UsageError("Missing option '--videos', or '--images' for still pictures.")
    options = ExtractOptions(backbone, weights, layer, crop, precision, Sampling(fps, frames))
    from extract.extraction import extract_features

    noun = "pictures" if images else "videos"
    with termination_as_exit(), extraction_progress(noun) as on_progress:
        summary = extract_features(
            videos or images,
            out,
            options,
            stills=bool(images),
            device=device,
            workers=workers,
            shard=shard,
            ray=ray,
            on_progress=on_progress,
        )
    counts = f"{summary.new_frame_count:,} frames"
    conclude(summary, counts, _spacing(summary), shard, _next_step(summary))


def _next_step(summary: "ExtractionSummary") -> str | None:
    if summary.typical_gap_seconds is None:
        return None
    where = ["--features", click.format_filename(summary.out)]
    tagging = command_line("train-head", *([] if summary.out == DEFAULT_OUT else where))
    if not summary.settings.sampling.stills:
        return tagging
    retrieval = command_line("train-retrieval", *where, "--captions", "FILE")
    return f"{tagging} for tags, or {retrieval}"


def _spacing(summary: "ExtractionSummary") -> list[str]:
    if summary.typical_gap_seconds is None or summary.settings.sampling.stills:
        return []
    typical, widest = f"{summary.typical_gap_seconds:.3g}", f"{summary.widest_gap_seconds:.3g}"
    sparsest = "" if widest == typical else f" ({widest} s in the sparsest video)"
    return [f"Frames are about {typical} s apart{sparsest}."]
