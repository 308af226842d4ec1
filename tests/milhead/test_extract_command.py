import io
import shlex

import pytest
from click.testing import CliRunner

from extract.errors import InputError
from extract.pipeline import Progress
from milhead.commands import progress
from milhead.commands.extract import command
from tests import stand_in
from tests.videos import render_video


@pytest.fixture
def extract(tmp_path, monkeypatch):
    stand_in.install(monkeypatch)
    monkeypatch.chdir(tmp_path)
    render_video(tmp_path / "videos/a.mp4")
    return lambda *options: CliRunner().invoke(command, ["--videos", "videos", *options])


def test_the_summary_counts_and_names_the_next_command(extract):
    result = extract()
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "features: 1 new (5 frames), 0 already done, 0 moved, 0 failed.",
        "Frames are about 0.4 s apart.",
        "Next: milhead train-head",
    ]
    assert "Extracting: 1/1 videos" in result.stderr


def test_the_next_command_can_be_pasted_into_a_shell(extract):
    out = "it's $HOME; [red]"
    last_line = extract("--out", out).stdout.splitlines()[-1]
    assert shlex.split(last_line) == ["Next:", "milhead", "train-head", "--features", out]


def test_a_run_from_the_launcher_suggests_compacting_with_the_launcher(extract, monkeypatch):
    monkeypatch.setattr("extract.store.compaction.MANY_SHARDS", 1)
    monkeypatch.setattr("sys.argv", ["cli.py"])
    assert (
        "shards: python cli.py compact features\nNext: python cli.py train-head" in extract().stdout
    )


def test_every_failed_video_is_listed(extract, tmp_path):
    for number in range(12):
        (tmp_path / f"videos/bad {number}.mp4").write_text("no video")
    listed = extract().stderr.partition("Failed (12):")[2]
    assert all(f"  bad {number}.mp4: " in listed for number in range(12))


def test_failures_and_audio_are_named_as_plain_text_and_the_exit_status_says_so(extract, tmp_path):
    (tmp_path / "videos/[bold]x\x1b[2J.mp4").write_text("no video")
    (tmp_path / "videos/song.mp3").write_text("sound")
    result = extract()
    assert (result.exit_code, "1 new" in result.stdout) == (1, True)
    assert r"  [bold]x\x1b[2J.mp4: " in result.stderr
    assert "song.mp3" in result.stderr


@pytest.mark.parametrize(
    "options",
    ["--fps 1 --frames 3", "--fps nan", "--frames 0", "--shard 0/2", "--shard 3/2", "--shard 2"],
)
def test_bad_options_are_refused_before_anything_is_written(extract, tmp_path, options):
    result = extract(*options.split())
    assert result.exit_code == 2 or isinstance(result.exception, InputError)
    assert options.split()[0] in result.stderr + str(result.exception)
    assert not (tmp_path / "features").exists()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_gives_the_rate_and_the_time_left(monkeypatch, is_terminal):
    stderr, clock = io.StringIO(), {"now": 0}
    stderr.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock["now"])
    with progress.extraction_progress() as on_progress:
        for clock["now"] in range(61):
            on_progress(Progress(clock["now"], 200, 10 * clock["now"], 2000))
    assert "60/200 videos, 10.0 frames/s, 0:02:20 left" in stderr.getvalue()
    if not is_terminal:
        assert len(stderr.getvalue().splitlines()) == 2
