"""The whole job on videos that are rendered on the spot: extract, train, evaluate and tag."""

import logging
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

from extract.errors import InputError
from extract.extraction import ExtractionSummary, extract_features
from extract.settings import ExtractOptions
from milhead.demo_videos import Appearance, Studio, tag_sets
from milhead.evaluation import Evaluation, evaluate
from milhead.labels import write_table
from milhead.model import Model, OnProgress
from milhead.options import ReadOptions
from milhead.output_paths import writing_to
from milhead.tagging import VideoTags, tag_videos
from milhead.training import train_head

logger = logging.getLogger(__name__)

NETWORK = ExtractOptions("resnet18")
SPLITS = ["train"] * 24 + ["val"] * 12 + ["test"] * 12
NEW_VIDEOS = 4

_MARK = "This folder belongs to `milhead demo`, which writes it anew on every run.\n"
_README = f"""{_MARK}
videos/       the videos, with their tags and split in labels.csv
segments.csv  when each subject is really seen; only the evaluation reads it
new/          videos that were neither trained on nor evaluated
features/     the feature cache
model/        the trained head

The pictures come from scikit-learn's china.jpg (by danielbuechele) and flower.jpg (by vultilion),
both CC BY 2.0, and from Matplotlib's grace_hopper.jpg.
"""

Outcome = ExtractionSummary | Model | Evaluation | list[VideoTags]


@dataclass(frozen=True)
class Demo:
    model: Model
    evaluation: Evaluation
    tagged: list[VideoTags]
    """What the model makes of the new videos."""
    truth: dict[str, list[Appearance]]
    """What the new videos really show."""


def run_demo(
    out: str | Path = "milhead-demo",
    *,
    device: str | None = None,
    workers: int | None = None,
    on_command: Callable[[list[str]], None] = lambda _: None,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
    on_progress: OnProgress | None = None,
) -> Demo:
    """Run the demo in the folder `out`, which must be new, empty or that of an earlier demo.

    Before each step `on_command` gets the words of the command that would do it, and afterwards
    `on_outcome` gets its result.
    """
    out = Path(out)
    videos, segments, new, features, folder = (
        str(out / name) for name in ("videos", "segments.csv", "new", "features", "model")
    )
    with writing_to(out):
        _claim(out)
        truth = _render(Path(videos), Path(segments), Path(new))

    on_command(["extract", "--videos", videos, "--backbone", NETWORK.backbone, "--out", features])
    summary = extract_features(
        videos, features, NETWORK, device=device, workers=workers, on_progress=on_progress
    )
    for failure in summary.failures:
        raise InputError(f"{failure.file.path}: {failure.reason}. Give the demo another --out")
    on_outcome(summary)

    on_command(["train-head", "--features", features, "--out", folder])
    on_outcome(model := train_head(features, out=folder, device=device))

    reading = ReadOptions(device, workers)
    on_command(["evaluate", "--model", folder, "--segments", segments])
    on_outcome(evaluation := evaluate(model, segments=segments, read_options=reading))

    on_command(["tag", new, "--model", folder])
    on_outcome(tagged := list(tag_videos(new, model, read_options=reading)))
    return Demo(model, evaluation, tagged, truth)


def _claim(folder: Path) -> None:
    readme = folder / "README.txt"
    is_own = readme.is_file() and readme.read_bytes().startswith(_MARK.encode())
    if not is_own and folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(
            f"{folder} was not made by the demo, and is left as it is. "
            "Give --out a new or empty folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    readme.write_bytes(_README.encode())


def _render(videos: Path, segments: Path, new: Path) -> dict[str, list[Appearance]]:
    """Write the labelled videos with their labels and segments, and give the new ones' truth."""
    labelled_count = len(SPLITS)
    logger.info(
        "Rendering %d videos into %s. A tagged subject is seen in only a part of its video",
        labelled_count + NEW_VIDEOS,
        videos.parent,
    )
    videos.mkdir(exist_ok=True)
    new.mkdir(exist_ok=True)
    studio, label_rows, segment_rows, truth = Studio(), [], [], {}
    for number, tags in enumerate(tag_sets(labelled_count + NEW_VIDEOS), start=1):
        name = f"{number:02}.mp4"
        if number > labelled_count:
            truth[name] = studio.render(new / name, tags, number)
            continue
        label_rows.append([name, ";".join(tags), SPLITS[number - 1]])
        segment_rows += [[name, *astuple(at)] for at in studio.render(videos / name, tags, number)]
    write_table(videos / "labels.csv", ["video", "tags", "split"], label_rows)
    write_table(segments, ["video", "tag", "start", "end"], segment_rows)
    return truth
