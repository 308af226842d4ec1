"""Extraction by milhead and by its rivals, as whole processes on the same videos."""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.timing import inputs
from benchmarks.timing.bench import Bench, time_process
from benchmarks.timing.inputs import Videos
from benchmarks.timing.tables import Table, target
from extract.cores import usable_cores
from extract.networks.backbones import Checkpoint, resolve_settings
from extract.settings import ExtractOptions, Sampling
from extract.store.cache import open_cache
from extract.video.discovery import find_videos

USUAL, EXPERT, OURS, OURS_8BIT = "usual extractor", "expert's script", "milhead", "milhead, 8-bit"
HEADER = "Videos", "Contender", "Frames", "Seconds", "Frames/s", "Cosine", "Speed-up", "Target"
NOT_COMPARABLE = "**not comparable**"
LEAST_MEAN_COSINE = 0.98
_SAME_TIME_SECONDS = 1e-3
_GRID = Sampling(frames_per_second=1)

Targets = Mapping[tuple[str, str], float]
"""How many times as fast as the second contender the first should be."""
_GPU_TARGETS = {(OURS, USUAL): 10, (OURS, EXPERT): 2}


@dataclass(frozen=True)
class Result:
    seconds: float
    videos: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    """Each video's times and features. An outside command's are unknown."""

    @property
    def frame_counts(self) -> list[int]:
        return [len(times) for times, _ in self.videos]


def vgg(bench: Bench) -> Table:
    return [HEADER, *_vgg_race(bench, bench.videos(inputs.H264_360P, 30, 24))]


def long_videos(bench: Bench) -> Table:
    targets = {} if bench.on_gpu else {(OURS, USUAL): 10}
    return [HEADER, *_resnet_race(bench, bench.videos(inputs.H264_720P, 600, 2), targets)]


def formats(bench: Bench) -> Table:
    table: Table = [HEADER]
    for videos in (
        bench.videos(inputs.H264_240P, 5, 100),
        bench.videos(inputs.H264_360P, 600, 2),
        bench.videos(inputs.H264_1080P, 30, 2),
        bench.videos(inputs.HEVC_720P, 60, 2),
        bench.videos(inputs.VP9_720P, 60, 2),
    ):
        options = replace(bench.options("resnet18"), sampling=_GRID)
        table += compare(videos.description, _race(bench, videos, options), {}, same_times=True)
    return table


def defaults(bench: Bench) -> Table:
    """Each takes the frames that it would if told nothing, so only the seconds compare."""
    videos, options = bench.videos(inputs.H264_360P, 30, 2), bench.options("resnet18")
    results = {
        (USUAL, "every frame"): _run_baseline(bench, "usual", videos, options, None),
        (EXPERT, "one a second"): _run_baseline(
            bench, "expert", videos, replace(options, sampling=_GRID), None
        ),
        (OURS, "the cheapest of each span"): _run_ours(bench, videos, options),
    }
    table: Table = [("Videos", "Contender", "Takes", "Frames", "Seconds")]
    for names, result in results.items():
        frames = sum(result.frame_counts)
        table.append((videos.description, *names, f"{frames:,}", f"{result.seconds:.1f}"))
    return table


def own_videos(bench: Bench, path: Path) -> Table:
    return [
        HEADER,
        *_vgg_race(bench, Videos("`vgg16`, `--fps 1`", path)),
        *_resnet_race(bench, Videos("`resnet18`, default sampling", path), {}),
    ]


def compare(
    description: str, results: Mapping[str, Result], targets: Targets, *, same_times: bool
) -> Iterator[list[str]]:
    """A row for each contender. One that did other work than the usual extractor has no ratio."""
    usual = results[USUAL]
    cosines = {name: _mean_cosine(each, usual, same_times) for name, each in results.items()}
    is_fair = {name: cosine >= LEAST_MEAN_COSINE for name, cosine in cosines.items()}
    for name, result in results.items():
        frames, verdicts = sum(result.frame_counts), []
        speed_up = f"{usual.seconds / result.seconds:.1f}x"
        for (contender, rival), wanted in targets.items():
            if contender == name and is_fair[name] and is_fair[rival]:
                ratio = results[rival].seconds / result.seconds
                against = "" if rival == USUAL else f" the {rival} (is {ratio:.1f}x)"
                verdicts.append(target(f"{wanted:g}x{against}", ratio >= wanted))
        seconds = f"{result.seconds:.1f}"
        if result.videos:
            cosine = "other frames" if np.isnan(cosines[name]) else f"{cosines[name]:.4f}"
            cells = [f"{frames:,}", seconds, f"{frames / result.seconds:,.1f}", cosine]
            speed_up = speed_up if is_fair[name] else NOT_COMPARABLE
        else:
            cells = ["", seconds, "", "not checked"]
        yield [description if name == USUAL else "", name, *cells, speed_up, "; ".join(verdicts)]


def _mean_cosine(result: Result, reference: Result, same_times: bool) -> float:
    """Over the frames that both took. NaN unless they took as many of each video."""
    if result.frame_counts != reference.frame_counts:
        return np.nan
    (times, ours), (their_times, theirs) = (
        map(np.concatenate, zip(*each.videos, strict=True)) for each in (result, reference)
    )
    is_shared = np.abs(times - their_times) < _SAME_TIME_SECONDS
    if same_times and not is_shared.all():
        return np.nan
    ours, theirs = ours[is_shared].astype(np.float32), theirs[is_shared].astype(np.float32)
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(np.mean((ours * theirs).sum(1) / norms))


def _vgg_race(bench: Bench, videos: Videos) -> Iterator[list[str]]:
    from extract.networks.quantised import has_exact_8bit

    options = replace(bench.options("vgg16"), sampling=_GRID)
    results = _race(bench, videos, options)
    if not bench.on_gpu and has_exact_8bit():
        results[OURS_8BIT] = _run_ours(bench, videos, replace(options, precision="8bit"))
    cpu_targets = {(OURS, USUAL): 4, (OURS_8BIT, USUAL): 7, (OURS_8BIT, EXPERT): 2}
    targets = _GPU_TARGETS if bench.on_gpu else cpu_targets
    return compare(videos.description, results, targets, same_times=True)


def _resnet_race(bench: Bench, videos: Videos, targets: Targets) -> Iterator[list[str]]:
    results = _race(bench, videos, bench.options("resnet18"))
    return compare(videos.description, results, targets, same_times=False)


def _race(bench: Bench, videos: Videos, options: ExtractOptions) -> dict[str, Result]:
    ours = _run_ours(bench, videos, options)
    rate = options.sampling.frames_per_second
    counts = None if rate else ours.frame_counts
    results = {
        USUAL: _run_baseline(bench, "usual", videos, options, counts),
        EXPERT: _run_baseline(bench, "expert", videos, options, counts),
    }
    for name, command in bench.outside_commands.items() if rate else ():
        results[name] = _run_outside(bench, command, videos, options)
    return results | {OURS: ours}


def _run_ours(bench: Bench, videos: Videos, options: ExtractOptions) -> Result:
    paths, out = _warm_paths(videos), bench.new_folder()
    resolve_settings(options)  # The download, digest and calibration, which happen once ever.
    if weights := Checkpoint(options).path:
        _warm(weights)
    seconds = time_process(*bench.extract_command(videos, out, options))
    cache = open_cache(out)
    blocks = {cache.video_path(index): cache.read([index]) for index in range(len(cache.names))}
    return Result(seconds, [(blocks[path].times_seconds, blocks[path].features) for path in paths])


def _run_baseline(
    bench: Bench, script: str, videos: Videos, options: ExtractOptions, counts: list[int] | None
) -> Result:
    paths, out = _warm_paths(videos), bench.new_folder()
    job = {
        "videos": [str(path) for path in paths],
        "out": str(out),
        "backbone": options.backbone,
        "weights": str(_warm(bench.inputs.state_dict(options))),
        "interpolation": resolve_settings(options).preprocessing.geometry.interpolation,
        "device": bench.device,
        "cores": usable_cores(),
        "frames_per_second": options.sampling.frames_per_second,
        "frame_counts": counts,
    }
    (out / "job.json").write_text(json.dumps(job))
    module = "benchmarks.timing.baselines"
    seconds = time_process(sys.executable, "-m", module, script, out / "job.json")
    files = (dict(np.load(out / f"{video}.npz")) for video in range(len(paths)))
    return Result(seconds, [(file["times"], file["features"]) for file in files])


def _run_outside(bench: Bench, command: str, videos: Videos, options: ExtractOptions) -> Result:
    listing = bench.new_folder() / "videos.txt"
    listing.write_text("".join(f"{path}\n" for path in _warm_paths(videos)), "utf-8")
    values = {
        "videos": listing,
        "out": bench.new_folder(),
        "backbone": options.backbone,
        "weights": bench.inputs.state_dict(options),
        "device": bench.device,
    }
    return Result(time_process(*(word.format_map(values) for word in shlex.split(command))))


def _warm_paths(videos: Videos) -> list[Path]:
    return [_warm(file.path) for file in find_videos([videos.path]).files]


def _warm(path: Path) -> Path:
    """Read a file into the system's cache, so that going first costs nothing."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
    return path
