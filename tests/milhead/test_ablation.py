import csv
import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import logsigmoid

import milhead
from milhead import InputError, TrainOptions, Variant
from milhead.ablation import Ablation, Row, tables
from milhead.ablation.baseline import logistic_regression
from milhead.commands import main
from milhead.pooling import POOLINGS
from tests.shards import write_own_shard

TAGS = ("cat", "dog", "fox")
QUICK = TrainOptions(epochs=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """90 videos of 20 frames, of which two show the video's tag."""
    folder, random = tmp_path_factory.mktemp("ablation"), np.random.default_rng(0)
    looks = random.normal(size=(3, 48))
    bags, labels, segments = {}, ["video,tags,split"], ["video,tag,start,end"]
    for number in range(90):
        name, tag, first = f"v{number:02}", number % 3, random.integers(18)
        bags[name] = random.normal(size=(20, 48))
        bags[name][first : first + 2] += looks[tag]
        labels.append(f"{name},{TAGS[tag]},{'train' if number < 60 else 'test'}")
        segments.append(f"{name},{TAGS[tag]},{first},{first + 2}")
    write_own_shard(folder / "features/own.h5", bags)
    (folder / "labels.csv").write_text("\n".join(labels))
    (folder / "unsplit.csv").write_text("\n".join(row.rpartition(",")[0] for row in labels))
    (folder / "segments.csv").write_text("\n".join(segments))
    return folder


def ablate(folder, variants, options=QUICK, labels="labels.csv", **keywords):
    keywords.setdefault("seeds", 1)
    return milhead.ablate(folder / "features", folder / labels, variants, options, **keywords)


def test_the_command_gives_the_papers_rows_in_every_format(folder, tmp_path):
    arguments = ["ablate", "--features", folder / "features", "--labels", folder / "labels.csv"]
    arguments += [
        "--segments",
        folder / "segments.csv",
        "--epochs",
        25,
        "--out",
        tmp_path,
        "--json",
    ]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    rows = json.loads(result.stdout)
    assert [f"{row['pooling']} {row['loss']}" for row in rows] == [
        *("max bl", "mean bl", "learned bl", "mean bil", "learned bil", "mean-feature logistic")
    ]
    assert rows[0]["map"] == pytest.approx(rows[0]["map_max_in_test"])
    assert rows[4]["map"] > max(0.9, rows[5]["map"])
    assert rows[4]["frame_map"] > 0.8
    assert rows[4]["frame_map_std"] > 0
    assert rows[0]["videos"] == {"train": 51, "val": 9, "test": 30}
    assert json.loads((tmp_path / "ablation.json").read_text()) == rows
    with (tmp_path / "ablation.csv").open(encoding="utf-8") as file:
        stored = list(csv.DictReader(file))
    assert (float(stored[4]["map"]), stored[4]["test_videos"]) == (rows[4]["map"], "30")
    for name in "ablation.md", "ablation.tex":
        text = (tmp_path / name).read_text("utf-8")
        assert f"{rows[4]['frame_map']:.3f}" in text
        assert "51 train, 9 val, 30 test" in text
    assert (tmp_path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_scores_as_the_model_that_train_head_makes(folder, tmp_path):
    variants = [Variant("max", "bl"), Variant(), Variant("attention", "bl", negatives="bag")]
    row = ablate(folder, variants, TrainOptions(), segments=folder / "segments.csv").rows[1]
    model = milhead.train_head(folder / "features", folder / "labels.csv", tmp_path)
    alone = milhead.evaluate(model, segments=folder / "segments.csv")
    assert row.mean("map") == pytest.approx(alone.map, abs=0.003)
    assert row.mean("frame_map") == pytest.approx(alone.frame_map, abs=0.003)
    losses = [point.loss for point in model.training.history]
    assert [point.loss for point in row.histories[0]] == pytest.approx(losses, rel=0.02)


def test_every_pooling_and_loss_learns(folder):
    variants = milhead.ablation_variants(["all"], [0.1], bag_negatives=True, softmax=True)
    ablation = ablate(folder, variants, TrainOptions(epochs=15))
    assert len(ablation.rows) == 4 * (5 + 7 + 1) + 1
    for row in ablation.rows:  # Chance is about 0.4. Bag negatives overfit so few videos.
        assert row.mean("map") > (0.55 if "bag negatives" in row.name else 0.7), row.name


def test_a_users_own_pooling_gets_a_row_and_learns_its_parameter(folder, monkeypatch):
    def sharpened(logits, bags, gain):
        return logsigmoid(gain * bags.max(logits))

    monkeypatch.setitem(POOLINGS, "sharpened", None)  # So that it is removed afterwards.
    variants = milhead.ablation_variants([milhead.Pooling("sharpened", sharpened, learned=True)])
    row = ablate(folder, variants[-1:], TrainOptions(epochs=25)).rows[0]
    assert row.name == "sharpened + BL"
    assert row.histories[0][-1].r != pytest.approx([1, 1, 1], abs=0.05)


@pytest.mark.parametrize(("labels", "count"), [("labels.csv", 60), ("unsplit.csv", 90)])
def test_folds_cover_every_video_but_the_test_rows(folder, labels, count):
    ablation = ablate(folder, [Variant()], labels=labels, folds=3)
    assert ablation.video_counts == {"cross-validated": count}
    assert len(ablation.rows[0].histories) == 3
    assert ablation.rows[0].mean("top1") > 0.7  # Chance is a third.


def test_without_labels_the_models_test_split_is_used(folder, tmp_path):
    options = TrainOptions(epochs=8, seed=5)
    model = milhead.train_head(
        folder / "features", folder / "unsplit.csv", tmp_path, options=options
    )
    ablation = milhead.ablate(
        folder / "features", None, [Variant()], options, seeds=1, model=tmp_path
    )
    assert str(tmp_path) in ablation.split
    assert ablation.video_counts == model.training.split_sizes


def test_more_folds_than_videos_are_refused(folder):
    with pytest.raises(InputError, match="only 60 videos"):
        ablate(folder, [Variant()], folds=61)


def test_the_baseline_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 6)) / 3
    targets = features[:, :2] + random.normal(size=(200, 2)) / 3 > 0.2
    weights, biases = logistic_regression(torch.tensor(features).float(), targets, 30)
    for tag in range(2):
        expected = LogisticRegression(C=30, tol=1e-8).fit(features, targets[:, tag])
        assert weights[:, tag].numpy() == pytest.approx(expected.coef_[0], abs=0.03)
        assert float(biases[tag]) == pytest.approx(expected.intercept_[0], abs=0.03)


def test_names_stay_text_in_markdown_and_latex():
    row = Row(Variant("a|b"), {"map": [0.5, 0.7]})
    ablation = Ablation([row], "x", r"<b>100%_\input{y}", {"test": 1}, 1, 2)
    assert r"| a\|b + BIL | 0.600 ± 0.141 |" in tables.to_markdown(ablation)
    assert r"\<b\>" in tables.to_markdown(ablation)
    assert r"100\%\_\textbackslash{}input\{y\}" in tables.to_latex(ablation)


@pytest.mark.parametrize("name", ["ablation.tex", "ablation.json"])
def test_a_users_file_in_the_output_folder_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is in the way"):
        milhead.write_ablation(Ablation([], "", "", {}, 0, 0), tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_closed_pipe_does_not_cost_the_files(folder, tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr("milhead.commands.ablate.print_table", closed)
    arguments = ["ablate", "--features", folder / "features", "--labels", folder / "labels.csv"]
    CliRunner().invoke(main, list(map(str, [*arguments, "--epochs", 1, "--out", tmp_path])))
    assert len(json.loads((tmp_path / "ablation.json").read_text())) == 6
    tables.require_room_for_ablation(tmp_path)  # The next run may replace them.
