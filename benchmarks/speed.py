"""Time milhead beside its baselines, and rewrite the tables of docs/performance.md."""

import argparse
import compileall
import multiprocessing
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.timing import commands, races
from benchmarks.timing.bench import PROJECT, Bench
from benchmarks.timing.inputs import DEFAULT_FOLDER, Inputs
from benchmarks.timing.tables import Table, describe_machine, markdown, replace_section
from extract.errors import InputError

PAGE = PROJECT / "docs" / "performance.md"


def _network(bench: Bench) -> Table:
    from benchmarks.timing.network import network_alone

    return network_alone(bench)


def _head(bench: Bench) -> Table:
    from benchmarks.head import measure

    # A child's peak memory starts from its parent's, which the other sections have raised here.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        rows = fresh.submit(measure, bench.device, min(bench.scale, 1)).result()
    return [("What", "Measured", "Target"), *rows]


SECTIONS: dict[str, Callable[[Bench], Table]] = {
    "vgg": races.vgg,
    "long": races.long_videos,
    "formats": races.formats,
    "defaults": races.defaults,
    "network": _network,  # Before any that run milhead here, which tunes the allocator.
    "start-up": commands.start_up,
    "commands": commands.growth,
    "head": _head,
}


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="sections to run")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--scale", type=float, default=1.0, help="multiplies the number of videos")
    add("--videos", type=Path, help="race on these videos instead, and only print the table")
    add(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND"),
        help="time this command too, wherever frames are taken at one a second. It may hold "
        "{videos} (a text file of paths), {out}, {backbone}, {weights} and {device}",
    )
    add("--random-weights", action="store_true", help="download nothing")
    add("--inputs", type=Path, default=DEFAULT_FOLDER, help="where rendered inputs are kept")
    add("--page", type=Path, default=PAGE, help="the page to write the tables into")
    return parser.parse_args(words)


def main(words: list[str] | None = None) -> None:
    arguments = parse_arguments(words)
    for package in ("extract", "milhead"):  # As pip does on installing them.
        compileall.compile_dir(PROJECT / package, quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            arguments.device,
            arguments.scale,
            Inputs(arguments.inputs.resolve()),
            Path(scratch),
            arguments.random_weights,
            dict(arguments.also),
        )
        if arguments.videos:
            text = markdown(races.own_videos(bench, arguments.videos.resolve()))
            print(text)
            failed = ["--videos"] * (races.NOT_COMPARABLE in text)
        else:
            failed = [name for name in arguments.only if not _run(name, bench, arguments.page)]
    if failed:
        sys.exit(f"Failed, or compared unequal work: {', '.join(failed)}")


def _run(name: str, bench: Bench, page: Path) -> bool:
    """Measure a section and write it at once. One that fails does not cost the others."""
    notes = [describe_machine(bench.device)]
    notes += [f"`--scale {bench.scale:g}`"] * (bench.scale != 1)
    notes += ["random weights"] * bench.has_random_weights
    try:
        text = f"{markdown(SECTIONS[name](bench))}\n\n<sub>{'; '.join(notes)}</sub>"
    except Exception:
        traceback.print_exc()
        return False
    print(f"{name}\n\n{text}\n", flush=True)
    before = page.read_text("utf-8") if page.exists() else ""
    page.write_text(replace_section(before, f"{bench.device} {name}", text), "utf-8")
    return races.NOT_COMPARABLE not in text


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
