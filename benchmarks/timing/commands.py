"""How long commands take to start, and how their time grows with the number of videos."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import milhead
from benchmarks.timing import inputs
from benchmarks.timing.bench import MILHEAD, Bench, time_process
from benchmarks.timing.tables import Table, target
from extract.video.discovery import find_videos

_HELP_SECONDS, _TAG_EXTRA_SECONDS, _MOST_GROWTH = 0.2, 1.0, 11
_START_REPEATS = 3
_CALL_REPEATS, _CALL_PATIENCE_SECONDS = 3, 2.0
_SMALL_CLIPS, _SMALL_CACHE_VIDEOS = 20, 200
_LOAD_WEIGHTS = "import sys, torch; torch.load(sys.argv[1], map_location=sys.argv[2])"


def start_up(bench: Bench) -> Table:
    seconds = median(time_process(*MILHEAD, "--help") for _ in range(_START_REPEATS))
    verdict = target(f"{_HELP_SECONDS} s", seconds <= _HELP_SECONDS)
    table: Table = [
        ("Command", "Seconds", "torch and the weights alone", "Difference", "Target"),
        ("`--help`", f"{seconds:.2f}", "", "", verdict),
    ]
    for backbone in ("resnet18", "vgg16"):
        model, clip = _small_model(bench, backbone)
        weights = bench.inputs.state_dict(bench.options(backbone))
        pairs = [
            (
                time_process(*MILHEAD, "tag", clip, "--model", model, "--device", bench.device),
                time_process(sys.executable, "-c", _LOAD_WEIGHTS, weights, bench.device),
            )
            for _ in range(_START_REPEATS)
        ]
        ours, floor = map(median, zip(*pairs, strict=True))
        verdict = target(f"+{_TAG_EXTRA_SECONDS:g} s", ours - floor <= _TAG_EXTRA_SECONDS)
        cells = f"{ours:.2f}", f"{floor:.2f}", f"{ours - floor:+.2f}"
        table.append((f"`tag`, `{backbone}`", *cells, verdict))
    return table


def _small_model(bench: Bench, backbone: str) -> tuple[Path, Path]:
    """A model that has learnt nothing of use, and a clip to tag."""
    clips, folder = bench.inputs.videos(inputs.H264_240P, 5, 8), bench.new_folder()
    files = find_videos([clips.path]).files
    options, cache, labels = bench.options(backbone), folder / "features", folder / "labels.csv"
    time_process(*bench.extract_command(clips, cache, options))
    inputs.write_labels(labels, [file.name for file in files], [0, 1] * 4)
    model = milhead.train_head(
        cache, labels, folder / "model", options=milhead.TrainOptions(epochs=1), device="cpu"
    )
    return model.folder, files[0].path


@dataclass(frozen=True)
class _Case:
    name: str
    video_count: int
    words: list[object]
    call: Callable[[], object]


def growth(bench: Bench) -> Table:
    header = "Command", "Videos", "Process, s", "Growth", "Python call, s", "Growth", "Target"
    table: Table = [header]
    for small, large in zip(_cases(bench, 1), _cases(bench, 10), strict=True):
        processes = time_process(*small.words), time_process(*large.words)
        calls = _time_call(small.call), _time_call(large.call)
        row = [f"`{small.name}`", f"{small.video_count:,} → {large.video_count:,}"]
        for before, after in processes, calls:
            row += [f"{before:#.3g} → {after:#.3g}", f"{after / before:.1f}x"]
        is_met = all(after <= _MOST_GROWTH * before for before, after in (processes, calls))
        table.append([*row, target(f"at most {_MOST_GROWTH}x", is_met)])
    return table


def _cases(bench: Bench, factor: int) -> Iterator[_Case]:
    """In order of use: the later ones read the model that `train-head` writes."""
    device, new = bench.device, bench.new_folder
    count, options = factor * bench.scaled(_SMALL_CLIPS), bench.options("resnet18")
    clips = bench.inputs.videos(inputs.H264_240P, 5, count)
    yield _Case(
        "extract",
        count,
        bench.extract_command(clips, new(), options),
        lambda: milhead.extract_features(clips.path, new(), options, device=device),
    )
    count, model = factor * bench.scaled(_SMALL_CACHE_VIDEOS), new() / "model"
    cache, labels = inputs.write_cache(new(), count)
    reading, page = milhead.ReadOptions(device), new() / "report.html"
    on_device: list[object] = ["--device", device]
    with_data = ["--features", cache, "--labels", labels, *on_device]
    with_model = ["--model", model, *on_device]
    commands: dict[str, tuple[list[object], Callable[[], object]]] = {
        "train-head": (
            [*with_data, "--out", model],
            lambda: milhead.train_head(cache, labels, new() / "model", device=device),
        ),
        "evaluate": (with_model, lambda: milhead.evaluate(model, read_options=reading)),
        "tag --features": (
            [cache, *with_model],
            lambda: list(milhead.tag_cache(cache, model, device=device)),
        ),
        "ablate": (with_data, lambda: milhead.ablate(cache, labels, device=device)),
        "report": (
            [*with_model, "--out", page],
            lambda: milhead.write_report(model, page, read_options=reading),
        ),
        "label-errors": (with_model, lambda: milhead.find_label_errors(model, device=device)),
        "info": ([cache], lambda: milhead.describe(cache)),
    }
    for name, (words, call) in commands.items():
        yield _Case(name, count, [*MILHEAD, *name.split(), *words], call)


def _time_call(call: Callable[[], object]) -> float:
    """A quick call is repeated and its best time taken, which leaves out its imports."""
    times: list[float] = []
    while len(times) < _CALL_REPEATS and sum(times) < _CALL_PATIENCE_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
