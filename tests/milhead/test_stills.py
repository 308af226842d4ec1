"""Still pictures and ten crops, from the command line to a model."""

import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from extract.errors import InputError
from extract.extraction import extract_features
from extract.settings import ExtractOptions, Geometry
from extract.store.cache import open_cache
from extract.store.compaction import compact_cache
from extract.video.stills import read_still
from milhead.commands.extract import command
from milhead.options import TrainOptions
from milhead.own_videos import own_videos
from milhead.tagging import tag_videos
from milhead.training import train_head
from tests import stand_in
from tests.shards import contents
from tests.videos import draw_frame, render_video


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    stand_in.install(monkeypatch, batch_frames=32)
    monkeypatch.chdir(tmp_path)
    for tag, first in ("low", 0), ("high", 4080):
        (tmp_path / "all" / tag).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(draw_frame(first + number)).save(f"all/{tag}/{number}.png")
    return tmp_path / "all"


def run(*words):
    return CliRunner().invoke(command, [*words, "--workers", "1"])


def test_pictures_become_videos_of_one_frame_and_a_bad_one_fails_by_name(pictures):
    render_video(pictures / "clip.mp4", frame_count=1)
    (pictures / "bad.JPG").write_text("<html>")
    result = run("--images", "all")
    assert result.exit_code == 1
    assert "bad.JPG: it is not a picture" in result.stderr
    assert "Passed over, as videos, which are for --videos (1):\n  clip.mp4" in result.stderr
    assert "20 new (20 frames), 0 already done, 0 moved, 1 failed" in result.stdout
    assert "or milhead train-retrieval --features features --captions FILE" in result.stdout
    red = np.asarray(Image.open("all/low/3.png").resize((32, 32), Image.BILINEAR))[..., 0]
    assert contents("features")["low/3.png"] == (red.astype("f2").tobytes(), [0.0], 1.0)

    (pictures / "bad.JPG").unlink()
    (pictures / "low/3.png").rename(pictures / "moved.png")
    assert "0 new (0 frames), 19 already done, 1 moved" in run("--images", "all").stdout
    with pytest.raises(InputError, match=r"still pictures \(--images\), not"):
        extract_features("all", "features")


def test_videos_and_pictures_are_not_taken_for_each_other(pictures):
    for source in "all", "all/low/0.png":
        assert "extract --images" in str(run("--videos", source).exception)
    (pictures / "list.txt").write_text("low/0.png\n")
    assert "1 new" in run("--images", "all/list.txt").stdout
    render_video("clips/a.mp4", frame_count=1)
    assert "--videos" in str(run("--images", "clips").exception)
    assert "leave --fps" in str(run("--images", "all", "--fps", "2").exception)
    assert run("--images", "all", "--videos", "clips").exit_code == run().exit_code == 2


def test_a_listed_picture_and_a_named_stream_of_pictures_are_read_as_videos(pictures):
    (pictures / "list.txt").write_text("low/0.png\n")
    with (pictures / "stream.ppm").open("wb") as stream:
        for number in range(3):
            Image.fromarray(draw_frame(number)).save(stream, "ppm")
    summary = extract_features(["all/list.txt", "all/stream.ppm"], workers=1)
    assert not summary.failures
    assert open_cache("features").frame_counts.tolist() == [1, 3]


def test_ten_crops_give_one_mean_row_and_a_model_that_tags_videos(pictures):
    for part in 1, 2:
        extract_features("all", options=ExtractOptions(crop="ten"), stills=True, shard=(part, 2))
    compact_cache("features")
    cache = open_cache("features")
    crops, _ = read_still(pictures / cache.names[0], Geometry(32, 40, ten_crops=True))
    assert np.allclose(cache.read([0]).features, crops[..., 0].reshape(10, -1).mean(0), atol=0.1)

    model = train_head("features", options=TrainOptions(epochs=20))
    with h5py.File(cache.catalogue.shards[0].path) as shard:
        index = json.loads((model.folder / "model.json").read_text())
        assert shard.attrs["format_version"] == index["version"] == 2
    render_video("clips/a.mp4", frame_count=15, first_number=4080)
    counts = []
    [video] = tag_videos("clips", on_progress=lambda progress: counts.append(progress.frames_done))
    assert ([found.tag for found in video.tags], counts[-1]) == (["high"], 5)
    with pytest.raises(InputError, match="still pictures"):
        own_videos(model)
