"""What every section shares: the run's options, and the stopwatch."""

import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing.inputs import Format, Inputs, Videos
from extract.settings import ExtractOptions

PROJECT = Path(__file__).resolve().parents[2]
MILHEAD = sys.executable, str(PROJECT / "cli.py")


@dataclass(frozen=True)
class Bench:
    device: str
    scale: float
    inputs: Inputs
    scratch: Path
    has_random_weights: bool
    outside_commands: dict[str, str]

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def videos(self, kind: Format, seconds: int, count: int) -> Videos:
        return self.inputs.videos(kind, seconds, self.scaled(count))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def options(self, backbone: str) -> ExtractOptions:
        """Random weights come from a file too, since making them would count as start-up."""
        if not self.has_random_weights:
            return ExtractOptions(backbone)
        weights = self.inputs.state_dict(ExtractOptions(backbone, "random"))
        return ExtractOptions(backbone, str(weights))

    def extract_command(self, videos: Videos, out: Path, options: ExtractOptions) -> list[object]:
        words: list[object] = [*MILHEAD, "extract", "--videos", videos.path, "--out", out]
        words += ["--backbone", options.backbone, "--precision", options.precision]
        if options.weights:
            words += ["--weights", options.weights]
        if options.sampling.frames_per_second:
            words += ["--fps", options.sampling.frames_per_second]
        return [*words, "--device", self.device]


def time_process(*words: object) -> float:
    """Seconds from a process's start to its exit."""
    command = [str(word) for word in words]
    start = time.perf_counter()
    result = subprocess.run(command, cwd=PROJECT, capture_output=True)
    seconds = time.perf_counter() - start
    if result.returncode:
        raise RuntimeError(f"{shlex.join(command)}\n{result.stderr.decode(errors='replace')}")
    print(
        f"{seconds:7.2f} s  {shlex.join(Path(word).name for word in command[1:])}", file=sys.stderr
    )
    return seconds
