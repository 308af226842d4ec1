"""The command line from end to end, with a real network and no option that is not needed."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

from milhead.commands import COMMANDS, main
from tests.videos import render_video

CLASSES = {"cat": 1, "=dog": 2}  # Each has colours of its own.
NETWORK = "--backbone resnet18 --weights random --workers 1"


def run(line, exit_code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def json_lines(line, exit_code=0):
    return [json.loads(each) for each in run(line, exit_code).stdout.splitlines()]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    for tag, seed in CLASSES.items():
        for at in range(7):
            path = folder / "videos" / tag / f"{at}.mp4"
            render_video(path, frame_count=2, frames_per_second=1, seed=seed, first_number=2 * at)
    render_video(folder / "new.mp4", frame_count=3, frames_per_second=1, seed=1, first_number=3)
    with chdir(folder):
        run(f"extract --videos videos {NETWORK}")
        run("train-head")
    return folder


@pytest.fixture
def here(trained, monkeypatch):
    monkeypatch.chdir(trained)


def test_a_new_video_is_tagged_and_a_broken_one_is_named(here, tmp_path):
    Path("broken.mp4").write_text("no video")
    result = run(f"tag new.mp4 broken.mp4 --json --workers 1 --csv {tmp_path}/tags.csv", 1)
    broken, new = map(json.loads, result.stdout.splitlines())
    assert (broken["video"], broken["tags"], new["video"]) == ("broken.mp4", [], "new.mp4")
    (found,) = new["tags"]
    assert found["tag"] == "cat" and 0.5 < found["score"] <= 1
    for segment in found["segments"]:
        assert segment.keys() == {"start", "end", "score"}
        assert 0 <= segment["start"] < segment["end"] <= 3
    assert "Failed: broken.mp4" in result.stderr
    assert "Extracting: 0/" not in result.stderr
    assert "broken.mp4,,," in (tmp_path / "tags.csv").read_text()


def test_videos_and_their_cache_score_alike(here):
    decoded = json_lines("tag videos/cat --json --workers 1")
    cached = {each["video"]: each for each in json_lines("tag --features features --json")}
    assert len(decoded) == 7
    for each in decoded:
        expected = cached[f"cat/{each['video']}"]["tags"][0]["score"]
        assert each["tags"][0]["score"] == pytest.approx(expected, abs=0.01)


def test_evaluate_gives_its_json_and_its_table(here):
    (result,) = json_lines("evaluate --json")
    expected = {"map": 1, "top1": 1, "frame_map": None, "per_tag": {"=dog": 1, "cat": 1}}
    assert expected.items() <= result.items()
    assert result["segment_map"]["0.5"] is None
    assert 2 <= result["videos"] <= 4
    assert (
        json_lines("evaluate --videos videos --workers 1 --json")[0]["videos"] == result["videos"]
    )
    table = run("evaluate")
    assert "mAP 1.000, top-1 1.000" in table.stdout
    assert "held out automatically" in table.stderr


def test_a_head_trains_on_logits_and_refuses_the_other_layer(here):
    run(f"extract --videos videos {NETWORK} --layer logits --out logits")
    run("train-head --features logits --out logits-model --epochs 40")
    assert json_lines("evaluate --model logits-model --json")[0]["map"] == 1
    assert "logits" in run("tag --features features --model logits-model", 1).stderr


def test_info_describes_a_cache_and_a_model(here):
    (cache,), (model,) = json_lines("info features --json"), json_lines("info model --json")
    assert (cache["videos"], cache["frames"], cache["feature_dim"]) == (14, 28, 512)
    assert [each["tag"] for each in model["tags"]] == ["=dog", "cat"]
    assert "learned + BIL" in run("info model").stdout
    assert "resnet18" in run("info features").stdout


def test_the_table_gives_a_video_with_no_tag_its_closest(here):
    lines = run("tag --features features --only cat").stdout.splitlines()
    assert "(no tag; closest: cat 0." in lines[1] and lines[1].startswith("=dog/0.mp4")
    assert lines[-1].split()[:2] == ["cat/6.mp4", "cat"]


@pytest.mark.ffmpeg
def test_the_listed_moments_are_cut_and_subtitled(here, tmp_path):
    result = run(f"tag --features features --only cat --top 2 --clips {tmp_path} --vtt {tmp_path}")
    listed = {line.split()[0] for line in result.stdout.splitlines()[1:]}
    assert len(listed) == len(list(tmp_path.glob("cat/cat/*.mp4"))) == 2
    assert set(tmp_path.rglob("*.vtt")) == {tmp_path / f"{video}.vtt" for video in listed}


@pytest.mark.ffmpeg
def test_a_video_that_changed_since_extraction_is_not_cut(here, tmp_path):
    command = "tag --features features --only cat --top 1"
    video = Path("videos", json_lines(f"{command} --json")[0]["video"])
    original = shutil.copy(video, tmp_path)
    try:
        shutil.copy("new.mp4", video)
        result = run(f"{command} --clips {tmp_path}/clips", 1)
    finally:
        shutil.copy(original, video)
    assert f"{video} has changed" in result.stderr
    assert not (tmp_path / "clips").exists()


@pytest.mark.parametrize("output", ["--csv new.mp4", "--csv videos", "--vtt new.mp4/subtitles"])
def test_a_bad_output_is_refused_before_any_video_is_tagged(here, output):
    before = Path("new.mp4").read_bytes()
    result = run(f"tag --features features --json {output}", 1)
    assert (result.stdout, Path("new.mp4").read_bytes()) == ("", before)
    assert output.split()[1] in result.stderr


@pytest.mark.parametrize("line", ["tag", "tag a --features b", "tag --features b --fps 2"])
def test_tag_explains_a_wrong_mix_of_options(line):
    assert "videos" in run(line, 2).stderr


def test_what_the_terminal_cannot_encode_is_spelled_out():
    result = CliRunner(charset="cp1252").invoke(main, ["train-head", "--help"])
    assert (result.exit_code, r"\u03bb" in result.stdout) == (0, True)


def test_an_ap_that_no_model_could_miss_is_marked(here, tmp_path):
    (tmp_path / "cats.csv").write_text("video,tags\n" + "".join(f"cat/{n},cat\n" for n in range(7)))
    assert "no negative test video" in run(f"evaluate --labels {tmp_path}/cats.csv").stdout


def test_help_needs_no_torch():
    script = """
import sys
from milhead.commands import COMMANDS, main
for words in [], *([name] for name in COMMANDS):
    main([*words, "--help"], standalone_mode=False)
sys.exit(" ".join({"torch", "sklearn", "matplotlib"} & set(sys.modules)) or 0)
"""
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(b"Usage:") == 1 + len(COMMANDS)


def test_every_exported_name_exists():
    import milhead

    assert all(callable(getattr(milhead, name)) for name in dir(milhead))
