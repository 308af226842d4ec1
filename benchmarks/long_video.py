"""Whether a few seconds of each tag are found in an hour of other footage.

python -m benchmarks.long_video --model MODEL --videos CLIPS --labels CSV

The labels give each trimmed clip one class and a split. The hour is joined from test clips of the
classes that the model does not know, with one test clip of each of its tags among them.
"""

import argparse
import csv
import random
import tempfile
from itertools import accumulate
from pathlib import Path

import ffmpeg

import milhead
from extract.video.decoding import VideoReader

HOUR_SECONDS = 3600


def duration_seconds(path: Path) -> float:
    with VideoReader(path) as video:
        return video.duration_seconds


def join_hour(clips: dict[Path, str], tags: tuple[str, ...], out: Path) -> dict[str, list[float]]:
    """Gives each tag's start and end."""
    draw = random.Random(0)
    background = {path: duration_seconds(path) for path, tag in clips.items() if tag not in tags}
    shown = {draw.choice([path for path in clips if clips[path] == tag]): tag for tag in tags}
    seconds = background | {path: duration_seconds(path) for path in shown}
    parts = list(shown)
    while sum(seconds[path] for path in parts) < HOUR_SECONDS:
        parts.append(draw.choice(list(background)))
    draw.shuffle(parts)
    playlist = out.with_suffix(".txt")
    playlist.write_text("".join(f"file '{path.resolve()}'\n" for path in parts))
    ffmpeg.input(str(playlist), f="concat", safe=0).output(str(out), c="copy").run(quiet=True)
    ends = accumulate(seconds[path] for path in parts)
    return {
        shown[path]: [end - seconds[path], end]
        for path, end in zip(parts, ends, strict=True)
        if path in shown
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "videos", "labels":
        parser.add_argument(f"--{name}", type=Path, required=True)
    given = parser.parse_args()
    model = milhead.load_model(given.model)
    with given.labels.open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hour.mp4")
        truth = join_hour(
            {given.videos / row["video"]: row["tags"] for row in rows}, model.tags, path
        )
        for rate in None, 1.0:
            every_tag = milhead.TagOptions(top=len(model.tags))
            reading = milhead.ReadOptions(frames_per_second=rate)
            (result,) = milhead.tag_videos(path, model, every_tag, reading)
            placed = []
            for found in result.tags:
                best, (start, end) = max(found.moments, key=lambda m: m.score), truth[found.tag]
                placed += [found] * (best.start_seconds < end and start < best.end_seconds)
            print(
                f"--fps {rate or 'not given'}: of {len(model.tags)} tags, the best moment is on "
                f"the true one for {len(placed)}; {sum(found.passes for found in placed)} of those "
                f"pass their thresholds, and {sum(found.passes for found in result.tags)} in all"
            )


if __name__ == "__main__":
    main()
