"""milhead extract"""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from extract.settings import Crop, ExtractOptions, Layer, Precision, Sampling
from milhead.commands.options import device_option, workers_option
from milhead.commands.printing import command_line, printable
from milhead.commands.progress import extraction_progress

if TYPE_CHECKING:
    from extract.extraction import ExtractionSummary

DEFAULT_OUT = Path("features")
_DEFAULTS = ExtractOptions()
_NAMES_SHOWN = 10


def _parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(parts[1]), int(parts[2])


@click.command("extract")
@click.option(
    "--videos",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A folder (searched recursively), a video, or a text file of paths. May be repeated.",
)
@click.option(
    "--images",
    type=click.Path(path_type=Path),
    multiple=True,
    help="The same for still pictures, in place of --videos. Each is a video of one frame.",
)
@click.option("--out", type=click.Path(path_type=Path), default=DEFAULT_OUT, help="The cache.")
@click.option(
    "--backbone",
    default=_DEFAULTS.backbone,
    metavar="NAME",
    help="vgg19, vgg16, resnet18, resnet50, dinov2-small or any timm name.",
)
@click.option(
    "--weights",
    metavar="FILE|MODEL|random",
    help="A torchvision or timm state dict, or a fine-tuned model, in place of the hub's weights.",
)
@click.option(
    "--layer",
    type=click.Choice(get_args(Layer)),
    default=_DEFAULTS.layer,
    help="fc7 is the last layer before the classifier.",
)
@click.option(
    "--fps",
    type=float,
    metavar="F",
    help="Take frames on an exact grid of F a second. By default about one a second is taken, "
    "5 to 41 a video but at least one in 10 s, and keyframes where possible.",
)
@click.option("--frames", type=int, metavar="N", help="Take N frames of each video.")
@click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    default=_DEFAULTS.precision,
    help="auto is the fastest 16-bit form that the hardware has.",
)
@click.option(
    "--crop",
    type=click.Choice(get_args(Crop)),
    default=_DEFAULTS.crop,
    help="Squeeze the whole picture, take the weights' own centre crop, or average ten crops.",
)
@click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Do only the I-th of N parts, counting from 1. All parts may write to one --out.",
)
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
    with _termination_as_exit(), extraction_progress(noun) as on_progress:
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
    failures = [f"{failure.file.name}: {failure.reason}" for failure in summary.failures]
    partial = [f"{name}: {reason}" for name, reason in sorted(summary.partial.items())]
    _list("Passed over, as audio with no picture", summary.passed_over, _NAMES_SHOWN)
    _list("Partial", partial, _NAMES_SHOWN)
    _list("Failed", failures, len(failures))
    for line in _closing_lines(summary, shard):
        click.echo(line)
    if failures:
        raise SystemExit(1)


@contextmanager
def _termination_as_exit() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM. Unwind as for Ctrl-C, which saves finished work."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except SystemExit:
        click.echo("Terminated. Finished work is kept: run the same command to go on.", err=True)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _list(heading: str, items: Sequence[str], shown_count: int) -> None:
    if items:
        click.echo(f"{heading} ({len(items):,}):", err=True)
    for item in items[:shown_count]:
        click.echo(f"  {printable(item)}", err=True)
    if len(items) > shown_count:
        click.echo(f"  and {len(items) - shown_count:,} more", err=True)


def _closing_lines(summary: "ExtractionSummary", shard: tuple[int, int] | None) -> Iterator[str]:
    out = click.format_filename(summary.out)
    yield (
        f"{printable(out)}: {summary.new_count:,} new ({summary.new_frame_count:,} frames), "
        f"{summary.already_done_count:,} already done, {summary.moved_count:,} moved, "
        f"{len(summary.failures):,} failed."
    )
    if summary.typical_gap_seconds is None or summary.widest_gap_seconds is None:
        return
    typical, widest = f"{summary.typical_gap_seconds:.3g}", f"{summary.widest_gap_seconds:.3g}"
    sparsest = "" if widest == typical else f" ({widest} s in the sparsest video)"
    if not summary.settings.sampling.stills:
        yield f"Frames are about {typical} s apart{sparsest}."
    if summary.repays_compacting:
        yield f"The cache has many small or superseded shards: {command_line('compact', out)}"
    where = [] if summary.out == DEFAULT_OUT else ["--features", out]
    when = f", once all {shard[1]} parts are done" if shard and shard[1] > 1 else ""
    yield f"Next{when}: {command_line('train-head', *where)}"
