import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn.metrics import average_precision_score, precision_recall_curve

from milhead import InputError, ReadOptions, ReportOptions, evaluate, open_cache, write_report
from milhead.commands import main
from milhead.report import spread, writing
from milhead.report.examples import outline
from milhead.report.figures import precision_recall
from tests import stand_in
from tests.milhead.report.planted import (
    FRAMES_PER_SECOND,
    MATHS,
    SCRIPT,
    TAGS,
    TEST_VIDEOS,
    UNSEEN,
    pixels_of,
    read_data,
    train,
)
from tests.videos import frame_number, render_video

NO_PICTURES = {"options": ReportOptions(pictures=0)}
ONE_WORKER = {"read_options": ReadOptions(workers=1)}


def test_examples_are_the_planted_hits_false_alarms_and_misses(planted):
    data = read_data(planted.report)
    tag = data["by_name"][SCRIPT]
    assert {name: example["kind"] for name, example in tag["examples"].items()} == {
        "hit_start.mp4": "hits",
        "hit_early.mp4": "hits",
        "hit_late & 'odd'.mp4": "hits",
        "alarm.mp4": "alarms",
        "miss.mp4": "misses",
    }
    assert (tag["positives"], tag["alarms"], tag["misses"]) == (4, 1, 1)
    assert (tag["precision"], tag["recall"]) == (0.75, 0.75)
    assert tag["confused"] == [[planted.model.tags.index(MATHS), 1]]
    assert data["by_name"][UNSEEN]["ap"] is None


def test_an_example_has_its_found_and_true_segments(planted):
    examples = read_data(planted.report)["by_name"][SCRIPT]["examples"]
    assert examples["hit_early.mp4"]["found"] == [[0.5, 1.5]]
    assert examples["hit_early.mp4"]["truth"] == [[0.5, 1.75]]
    assert "found" not in examples["miss.mp4"]


def test_pictures_are_the_frames_at_their_stated_times(planted):
    for name, example in read_data(planted.report)["by_name"][SCRIPT]["examples"].items():
        tag, second, _ = TEST_VIDEOS[name]
        assert not tag or example["peak"] == second
        assert frame_number(pixels_of(example["best"])) == example["peak"] * FRAMES_PER_SECOND
        times = np.array(example["strip"]["times"])
        numbers = list(map(frame_number, np.hsplit(pixels_of(example["strip"]), 8)))
        assert numbers == np.rint(times * FRAMES_PER_SECOND).tolist()
        assert (times // (10 / 8)).tolist() == list(range(8))


def test_a_changed_or_missing_video_costs_only_its_own_pictures(planted, tmp_path):
    moved = shutil.copytree(planted.folder / "videos", tmp_path / "moved")
    render_video(moved / "alarm.mp4", frames_per_second=FRAMES_PER_SECOND, seed=99)
    (moved / "miss.mp4").unlink()
    out = tmp_path / "report.html"
    write_report(planted.model, out, features=planted.features, videos=moved, **ONE_WORKER)
    examples = read_data(out)["examples"]
    bare = {each["name"] for each in examples if not (each["strip"] or each["best"])}
    assert bare == {"alarm.mp4", "miss.mp4"}
    assert "1 video: changed since scoring" in out.read_text("utf-8")
    assert "1 video: not found" in out.read_text("utf-8")


def test_an_undecodable_video_costs_only_its_own_pictures(planted, tmp_path, monkeypatch):
    broken = tmp_path / "broken.mp4"
    broken.write_bytes(b"not a video" * 100)
    find = writing.Sources.find
    monkeypatch.setattr(
        writing.Sources, "find", lambda self, video: find(self, video) if video else broken
    )
    out = write_report(planted.model, tmp_path / "report.html", **ONE_WORKER)
    assert {each["video"] for each in read_data(out)["examples"] if not each["strip"]} == {0}
    assert "1 video: cannot be decoded" in out.read_text("utf-8")


@pytest.fixture
def network(monkeypatch):
    """One that sees the same in every frame."""
    stand_in.install(monkeypatch, feature_dim=8)
    monkeypatch.setattr(
        stand_in.StandInNetwork, "__call__", lambda _, pixels: np.ones((len(pixels), 8), "f2")
    )


def test_a_fine_tuned_model_has_pictures_but_no_nu(planted, tmp_path, network):
    training = replace(planted.model.training, cache_path=tmp_path / "none")
    model = replace(planted.model, training=training, is_finetuned=True)
    data = read_data(write_report(model, tmp_path / "report.html", **ONE_WORKER))
    assert {tag["nu"] for tag in data["tags"]} == {None}
    assert {bool(example["strip"]) for example in data["examples"]} == {True}


def test_scoring_files_lists_failures_and_exits_non_zero(planted, tmp_path, network):
    render_video(tmp_path / "new/good.mp4", frame_count=3, seed=50)
    (tmp_path / "new/bad.mp4").write_bytes(b"not a video" * 100)
    (tmp_path / "new/labels.csv").write_text("video,tags\ngood.mp4,zebra\nbad.mp4,zebra\n")
    out = tmp_path / "report.html"
    words = ["--model", planted.model.folder, "--videos", tmp_path / "new", "--out", out]
    result = CliRunner().invoke(main, ["report", "--workers", "1", *map(str, words)])
    assert (result.exit_code, "Failed: bad.mp4" in result.stderr) == (1, True)
    assert "1 video could not be scored" in out.read_text("utf-8")
    strip = read_data(out)["by_name"][UNSEEN]["examples"]["good.mp4"]["strip"]
    assert strip["times"] == [0, None, 0.04, None, None, 0.08, None, None]


def test_nu_is_the_mean_deviation_within_positive_training_videos(planted, monkeypatch):
    monkeypatch.setattr(spread, "_SCORES_AT_ONCE", 300)
    model, cache, cpu = planted.model, open_cache(planted.features), torch.device("cpu")
    measured = spread.measure_spread(model, None, cpu)
    for tag, name in enumerate(model.tags):
        deviations = []
        for video, label, split in planted.rows:
            if (label, split) == (name, "train"):
                (scores,) = model.predict_cache(cache, np.array([cache.names.index(video)]), cpu)
                deviations.append(np.std(1 / (1 + np.exp(-scores.frame_logits[:, tag]))))
        assert measured.positives[tag] == len(deviations)
        assert measured.nu[tag] == pytest.approx(np.mean(deviations), abs=1e-5)


def test_nu_is_left_out_without_a_cache(planted, tmp_path):
    training = replace(planted.model.training, cache_path=tmp_path / "gone")
    model = replace(planted.model, training=training)
    assert np.isnan(spread.measure_spread(model, None, torch.device("cpu")).nu).all()


def test_the_curve_is_scikit_learns_and_its_area_is_the_ap():
    generator = np.random.default_rng(0)
    is_positive = generator.random(200) < 0.3
    scores = (generator.normal(size=200) + is_positive).round(1)
    recall, precision = np.array(precision_recall(is_positive, scores, 1000)).T / 1000
    known = np.c_[precision_recall_curve(is_positive, scores)[:2]]
    assert all(
        np.abs(known - point).max(1).min() < 6e-4 for point in zip(precision, recall, strict=True)
    )
    area = np.diff(recall, prepend=0) @ precision
    assert area == pytest.approx(average_precision_score(is_positive, scores), abs=2e-3)
    thinned = precision_recall(is_positive, scores, 5)
    assert (len(thinned), thinned[-1][0]) == (5, 1000)


def test_thinning_a_long_curve_keeps_a_one_frame_peak():
    values = np.zeros(100_000)
    values[54_321] = 1
    kept = outline(values, 200)
    assert len(kept) <= 200
    assert 54_321 in kept


def test_without_test_videos_the_val_videos_are_scored_and_named(planted, tmp_path):
    rows = [row for row in planted.rows if row[2] != "test"]
    model = train(planted.features, rows, tmp_path / "model")
    out = write_report(model, tmp_path / "report.html", **NO_PICTURES)
    assert "because the model has no test videos" in out.read_text("utf-8")
    expected = [result.ap for result in evaluate(model, split="val").per_tag]
    assert [tag["ap"] for tag in read_data(out)["tags"]] == pytest.approx(expected, abs=1e-4)


def test_a_refit_model_is_judged_by_its_twin_that_never_saw_the_val_videos(planted, tmp_path):
    rows = [(name, tag, "train") for name, tag, split in planted.rows if split != "test"]
    model = train(planted.features, rows, tmp_path / "model", epochs=None)
    assert model.training.refit
    out = write_report(model.folder, tmp_path / "report.html", **NO_PICTURES)
    assert "shows its twin" in out.read_text("utf-8")
    shown = [tag["r"] for tag in read_data(out)["tags"]]
    assert shown == pytest.approx(model.validated_head.parameter.tolist(), abs=1e-4)
    assert shown != pytest.approx(model.head.parameter.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "changes", [{"split_sizes": {"train": 42}}, {"split_sizes": {"val": 18}, "refit": True}]
)
def test_a_model_with_no_unseen_videos_is_refused(planted, tmp_path, changes):
    model = replace(planted.model, training=replace(planted.model.training, **changes))
    with pytest.raises(InputError, match=r"has no test videos.*--labels"):
        write_report(model, tmp_path / "report.html")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("spare_bytes", [1_500, 12_000])
def test_the_page_keeps_within_its_limit(planted, tmp_path, monkeypatch, spare_bytes):
    bare = write_report(planted.model, tmp_path / "bare.html", **NO_PICTURES)
    assert read_data(bare)["pictures"] == {}
    limit = bare.stat().st_size + spare_bytes
    assert planted.report.stat().st_size > limit
    monkeypatch.setattr(writing, "MAX_BYTES", limit)
    monkeypatch.setattr(writing, "_NOTES_BYTES", 400)
    out = write_report(planted.model, tmp_path / "report.html", **ONE_WORKER)
    assert out.stat().st_size <= limit
    assert {tag["name"] for tag in read_data(out)["tags"]} == set(TAGS)
    assert read_data(out)["examples"]


@pytest.mark.parametrize("text", ["video,tags", "<!doctype html><title>My report</title>"])
def test_a_file_that_is_not_a_report_is_never_overwritten(planted, tmp_path, text):
    (tmp_path / "report.html").write_text(text)
    for out in tmp_path / "report.html", tmp_path:
        with pytest.raises(InputError, match="is not a report of ours"):
            write_report(planted.model, out)
    assert (tmp_path / "report.html").read_text() == text


def test_a_failed_write_leaves_the_earlier_report(planted, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    out = shutil.copyfile(planted.report, tmp_path / "report.html")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        write_report(planted.model, out, **NO_PICTURES)
    assert list(tmp_path.iterdir()) == [out]
    assert out.read_bytes() == planted.report.read_bytes()


def test_the_command_needs_no_option_and_replaces_its_report(planted, tmp_path, monkeypatch):
    shutil.copytree(planted.model.folder, tmp_path / "model")
    (tmp_path / "report.html").write_bytes(planted.report.read_bytes()[:2000])
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["report"])
    assert (result.exit_code, result.stdout[:17]) == (0, "Wrote report.html")
    assert read_data(tmp_path / "report.html")["videoCount"] == len(TEST_VIDEOS)
