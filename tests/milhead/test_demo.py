import shlex
from dataclasses import replace

import av
import pytest
from click.testing import CliRunner

from extract.errors import InputError
from milhead import demo
from milhead.commands import main
from milhead.demo_videos import Studio


def test_the_demo_runs_twice_and_its_commands_give_what_it_shows(tmp_path, monkeypatch):
    # Fewer videos and frames, and no download.
    sampling = replace(demo.NETWORK.sampling, frame_count=6)
    monkeypatch.setattr(demo, "NETWORK", replace(demo.NETWORK, weights="random", sampling=sampling))
    monkeypatch.setattr(demo, "SPLITS", ["train"] * 5 + ["val"] + ["test"] * 2)
    monkeypatch.setattr(demo, "NEW_VIDEOS", 2)
    monkeypatch.chdir(tmp_path)

    first = CliRunner().invoke(main, "demo --workers 1", catch_exceptions=False)
    assert first.exit_code == 0
    assert "8 new videos (48 frames)" in first.stdout
    commands = [shlex.split(line)[2:] for line in first.stdout.splitlines() if line[:1] == "$"]
    assert [words[0] for words in commands] == ["extract", "train-head", "evaluate", "tag"]
    evaluated = CliRunner().invoke(main, commands[2]).stdout
    assert "Frame mAP" in evaluated and evaluated in first.stdout

    (note := tmp_path / "milhead-demo/notes.txt").write_text("mine")
    again = CliRunner().invoke(main, "demo --workers 1", catch_exceptions=False).stdout
    assert again == first.stdout.replace(
        "8 new videos (48 frames), 0", "0 new videos (0 frames), 8"
    )
    assert note.read_text() == "mine"


def test_a_subject_is_seen_when_the_truth_says_so(tmp_path):
    (seen,) = Studio().render(tmp_path / "a.mp4", ("flower",), seed=0)
    with av.open(str(tmp_path / "a.mp4")) as container:
        for frame in container.decode(video=0):
            red, _, blue = frame.to_ndarray(format="rgb24")[48:-48, 64:-64].mean((0, 1))
            assert (red > blue + 40) == (seen.start_seconds <= frame.time < seen.end_seconds)
        assert seen.end_seconds - seen.start_seconds < frame.time / 2


@pytest.mark.parametrize("out", [".", "README.txt"])
def test_what_the_demo_did_not_make_is_left_alone(tmp_path, out):
    (tmp_path / "README.txt").write_text("mine")
    with pytest.raises(InputError, match="not made by the demo"):
        demo.run_demo(tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
