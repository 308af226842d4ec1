import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from extract.errors import InputError
from extract.extraction import extract_features
from extract.pipeline import Rows
from extract.settings import ExtractOptions, Sampling
from extract.store.cache import open_cache
from retrieve.commands.find_people import command
from retrieve.people.describing import RowPlan, row_times
from retrieve.people.finding import find_people
from retrieve.people.options import PeopleOptions
from retrieve.people.stored import read_tubes
from retrieve.tubes import Tube
from tests.retrieve.people import stand_in
from tests.retrieve.people_caches import make_tube, people_contents
from tests.shards import contents, flip_byte

PEOPLE = PeopleOptions(frames_per_second=5, size_pixels=128, box_margin=0)
WORDS = ["--detect-fps", "5", "--detect-size", "128", "--workers", "1", "--box-margin", "0"]


def walking(seconds):
    return 0.05 + seconds / 20, 0.1, 0.3 + seconds / 20, 0.5


def standing(_):
    return 0.5, 0.625, 0.75, 0.875


def find(videos, out, people=PEOPLE, **arguments):
    return find_people(videos, out, people=people, workers=1, **arguments)


def everything(out):
    return contents(out), people_contents(out)


@pytest.fixture
def loaded(monkeypatch):
    return stand_in.install(monkeypatch)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A folder with `videos`, and their cache `people` from an undisturbed run."""
    folder = tmp_path_factory.mktemp("done")
    stand_in.render_squares(folder / "videos/a.mp4", 10, {"red": walking, "green": standing})
    stand_in.render_squares(folder / "videos/b.mp4", 1, {}, size=(64, 96))
    with pytest.MonkeyPatch.context() as patch:
        loaded = stand_in.install(patch)
        summary = find(folder / "videos", folder / "people")
    assert (summary.new_count, summary.new_tube_count, summary.nobody_count) == (2, 2, 1)
    assert loaded.detectors[0].aspects == {192 / 128: 50, 64 / 96: 5}
    assert sum(loaded.networks[0].batch_sizes) == 10 + 2 * 10  # Each frame once, for both tubes.
    return folder


def test_tubes_follow_the_squares_with_their_crops_and_the_frames_of_extract(
    done, loaded, tmp_path
):
    extract_features(done / "videos", tmp_path, ExtractOptions(sampling=Sampling(1)), workers=1)
    frames, tubes = open_cache(tmp_path).read([0]), read_tubes(open_cache(done / "people"))
    assert tubes.videos.tolist() == [0, 0]
    assert [tubes.shown_size_pixels(video) for video in (0, 1)] == [(192, 128), (64, 96)]
    for at, (box_at, red) in enumerate([(walking, 255), (standing, 0)]):
        tube, rows = tubes.tube(at), tubes.read([at])
        assert np.allclose(tube.boxes, [box_at(time) for time in tube.times_seconds], atol=0.02)
        assert rows.times_seconds.tolist() == list(range(10))
        assert np.array_equal(rows.features[:, tubes.blocks["frame"]], frames.features)
        assert np.allclose(np.median(rows.features[:, tubes.blocks["box"]], axis=1), red, atol=6)


def test_finished_moved_and_copied_videos_need_no_network(done, loaded, tmp_path):
    shutil.copytree(done, tmp_path, dirs_exist_ok=True)
    videos, out, before = tmp_path / "videos", tmp_path / "people", people_contents(done / "people")
    assert find(videos, out).moved_count == 2
    (videos / "a.mp4").rename(videos / "c.mp4")
    shutil.copy(videos / "b.mp4", videos / "d.mp4")
    assert find(videos, out).moved_count == 2
    assert find(videos, out).already_done_count == 3
    assert not loaded.detectors and not loaded.networks
    a, b = before.values()
    assert people_contents(out) == {"b.mp4": b, "c.mp4": a, "d.mp4": b}


def test_other_settings_and_the_other_kind_of_cache_are_refused(done, loaded, tmp_path):
    videos, out = done / "videos", done / "people"
    with pytest.raises(InputError, match=r"--detect-fps: 5\.0, not 2\.0"):
        find(videos, out, replace(PEOPLE, frames_per_second=2))
    with pytest.raises(InputError, match=r"detector: .*, not other"):
        find(videos, out, replace(PEOPLE, detector="other"))
    with pytest.raises(InputError, match=r"people \(from find-people\), not frames"):
        extract_features(videos, out, ExtractOptions(sampling=Sampling(1)))
    extract_features(videos / "b.mp4", tmp_path, workers=1)
    with pytest.raises(InputError, match=r"frames \(from extract\), not people"):
        find(videos, tmp_path)


def test_a_video_whose_boxes_are_damaged_is_redone(done, loaded, tmp_path):
    out = shutil.copytree(done / "people", tmp_path / "people")
    boxes = open_cache(out).tables([0])["boxes"].rows.tobytes()
    [shard] = [path for path in out.iterdir() if boxes in path.read_bytes()]
    flip_byte(shard, shard.read_bytes().index(boxes))
    assert find(done / "videos", out).new_count == 1
    assert everything(out) == everything(done / "people")


def interrupt(loaded, where, call, *arguments):
    calls = []

    def hook(caller):
        calls.append(caller)
        if calls.count(where) == call:
            raise KeyboardInterrupt

    loaded.hook = hook
    with pytest.raises(KeyboardInterrupt):
        find(*arguments)
    loaded.hook = lambda _: None


def test_ctrl_c_in_either_pass_loses_next_to_nothing(done, loaded, tmp_path):
    interrupt(loaded, "detector", 4, done / "videos", tmp_path)
    interrupt(loaded, "network", 5, done / "videos", tmp_path)
    find(done / "videos", tmp_path)
    assert everything(tmp_path) == everything(done / "people")
    assert sum(detector.frame_count for detector in loaded.detectors) <= 55 + 2 + 8  # A batch.
    assert sum(sum(network.batch_sizes) for network in loaded.networks) <= 30 + 4
    assert {path.suffix for path in tmp_path.iterdir()} == {".h5"}


def test_spooled_rows_are_dropped_if_the_tubes_come_out_otherwise(
    done, loaded, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("retrieve.people.finding.find_tubes", lambda *_: [make_tube(end_seconds=10)])
        interrupt(loaded, "network", 4, done / "videos", tmp_path)
    find(done / "videos", tmp_path)
    assert everything(tmp_path) == everything(done / "people")


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_kills_in_both_passes_give_the_same_cache(done, loaded, tmp_path):
    for last_call in 4, 9:
        program = [sys.executable, "-m", stand_in.__name__, str(last_call), *WORDS]
        places = ["--videos", done / "videos/a.mp4", "--out", tmp_path]
        assert subprocess.run(program + places, cwd=Path(__file__).parents[3]).returncode == -9
    find(done / "videos", tmp_path)
    assert everything(tmp_path) == everything(done / "people")
    assert loaded.detectors[0].frame_count == 1 + 5
    assert sum(loaded.networks[0].batch_sizes) < 30


def test_the_command_counts_tubes_and_names_a_failure(loaded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in.render_squares(tmp_path / "videos/a.mp4", 2, {"red": walking})
    stand_in.render_squares(tmp_path / "videos/b.mp4", 0.1, {})
    (tmp_path / "videos/c.mp4").write_text("<html>")
    result = CliRunner().invoke(command, ["--videos", "videos", *WORDS])
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:2] == [
        "people: 2 new (1 tube, 2 rows), 0 already done, 0 moved, 1 failed.",
        "Nobody was found in 1 of the new videos.",
    ]
    assert "Finding people: 3/3 videos" in result.stderr
    assert "c.mp4: it is not a video" in result.stderr
    search = "milhead search 'a man in a red shirt' --features people\n"
    assert result.stdout.endswith(f"with milhead train-retrieval, then {search}")
    (tmp_path / "retriever").mkdir()
    again = CliRunner().invoke(command, ["--videos", "videos/a.mp4", *WORDS])
    assert again.stdout.endswith(f"Next: {search}")


def test_without_the_extra_nothing_is_downloaded_or_written(done, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr("extract.extraction.resolve_settings", pytest.fail)
    monkeypatch.setattr("retrieve.hub.model_folder", pytest.fail)
    with pytest.raises(InputError, match="retrieve extra"):
        find(done / "videos", tmp_path / "people")
    assert not any(tmp_path.iterdir())


def test_progress_goes_on_through_the_second_pass(done, loaded, tmp_path):
    seen = []
    find(done / "videos/a.mp4", tmp_path, on_progress=seen.append)
    total = 50 + 10 + 2 * 10  # Detections, whole frames and boxes.
    assert (seen[-1].frames_done, seen[-1].frames_expected) == (total, total)
    assert {each.frames_expected for each in seen if each.frames_done > 50} == {total}


def test_each_frame_is_detected_in_its_own_shape(loaded, tmp_path):
    parts = [
        stand_in.render_squares(tmp_path / "part.ts", 1, {"red": walking}, size).read_bytes()
        for size in ((192, 128), (64, 96))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    find(tmp_path / "a.ts", tmp_path / "people")
    assert loaded.detectors[0].aspects == {192 / 128: 5, 64 / 96: 5}
    assert read_tubes(open_cache(tmp_path / "people")).shown_size_pixels(0) == (192, 128)


@pytest.mark.parametrize(
    ("times", "expected"), [([0.8, 1.0, 3.2], [1, 2, 3]), ([1.2, 1.4, 1.6], [1.4]), ([0.0], [0])]
)
def test_a_tube_has_a_row_at_each_whole_second_and_at_least_one(times, expected):
    tube = Tube(np.array(times), np.zeros((len(times), 4), "f4"), times[0], times[-1] + 0.1, 1)
    assert row_times(tube).tolist() == expected


def test_lost_frames_take_their_rows_and_any_tube_that_has_no_other():
    plan = RowPlan([make_tube(start_seconds=1, end_seconds=2), make_tube(score=0.5)], (4, 3))
    # The frame and the box at 0 s, and at 2 s, in lots that part a frame from its box.
    lots = [([0.0], [10]), ([0.0, 2.0], [11, 20]), ([2.0], [21])]
    rows = [plan.join(Rows(0, np.array(t), np.array(f)[:, None], 7, None)) for t, f in lots]
    assert np.concatenate([each.features for each in rows]).tolist() == [[11, 10], [21, 20]]
    tables = plan.tables(np.concatenate([each.times_seconds for each in rows]))
    assert tables["tubes"][["score", "row_count"]].tolist() == [(0.5, 2)]
    assert tables["row_tubes"]["tube"].tolist() == [0, 0]
