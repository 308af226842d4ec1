"""One command compares text features, aggregations and α₄."""

import csv
import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from extract.errors import InputError
from milhead.commands import main
from retrieve import recipes
from retrieve.evaluation import ablating
from retrieve.evaluation.ablating import ablate_retrieval
from retrieve.evaluation.ablation_results import write_retrieval_ablation
from retrieve.evaluation.evaluating import evaluate_retrieval
from retrieve.evaluation.variants import GROUPS, choose_variants
from retrieve.options import RetrievalOptions
from retrieve.text.words import split_words
from retrieve.training import fit_retriever, train_retrieval
from retrieve.training_set import TrainingSet
from tests.retrieve.planted import ACTIONS, COLOURS, plant

BRIEF = RetrievalOptions(text="words", epochs=2)


@pytest.fixture(autouse=True)
def small_branches(monkeypatch):
    built = replace(recipes._BEST.architecture, hidden_dim=32, embedding_dim=16)
    monkeypatch.setattr(recipes, "_BEST", replace(recipes._BEST, architecture=built))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("videos"), frames=2)


def test_the_rows_are_the_papers_and_each_is_one_change():
    default, *variants = choose_variants(RetrievalOptions("paper"), "tubes", GROUPS)
    changes = {"text": [], "aggregation": [], "alpha4": []}
    for variant in variants:
        found, usual = (
            {"text": one.architecture.text, "aggregation": one.architecture.aggregation}
            | {"alpha4": one.alpha_4}
            for one in (variant.recipe, default.recipe)
        )
        changes[variant.group].append(found[variant.group])
        assert found | {variant.group: None} == usual | {variant.group: None}
    assert changes["alpha4"] == [0, 5, 50, 500]
    assert (len(set(changes["text"])), len(set(changes["aggregation"]))) == (7, 5)
    stills = choose_variants(RetrievalOptions("paper", alpha_4=0), "stills", ["alpha4"])
    assert [one.recipe.alpha_4 for one in stills] == [0, 0, 1, 10, 100]
    assert stills[0].recipe == stills[1].recipe


def test_an_option_is_refused_only_if_no_row_uses_it():
    options = RetrievalOptions(margin=0.3, word_vectors="glove.txt")
    assert choose_variants(options, "videos", GROUPS)[-1].recipe.margin == 0.3
    with pytest.raises(InputError, match="--margin"):
        choose_variants(options, "videos", ["text"])
    with pytest.raises(InputError, match="--word-vectors"):
        choose_variants(options, "videos", ["alpha4"])


def test_equal_rows_train_once_and_captions_are_encoded_once(videos, monkeypatch):
    encoded, trained = Counter(), []

    class WordCounts:
        dim = 8

        def __init__(self, name):
            self.name = name

        def __call__(self, sentences):
            encoded[self.name] += len(sentences)
            rows = [[word in split_words(text) for word in COLOURS + ACTIONS] for text in sentences]
            return torch.tensor(rows).float()

    def fit(data, recipe, *rest):
        trained.append(recipe)
        return fit_retriever(data, recipe, *rest)

    monkeypatch.setattr(TrainingSet, "_make_encoder", lambda _, name, dim: WordCounts(name))
    monkeypatch.setattr(ablating, "fit_retriever", fit)
    ablation = ablate_retrieval(*videos, RetrievalOptions(epochs=1), split="test")
    assert (len(ablation.rows), len(trained), len(set(trained))) == (17, 15, 15)
    assert encoded == {"sentence": 128, "fv": 128}
    names = [row[0] for row in ablation.cells()]
    assert {"text sentence+words (default)", "aggregation mean (default)"} <= set(names)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_row_scores_what_training_and_evaluating_would(videos, tmp_path, split):
    row = ablate_retrieval(*videos, BRIEF, only="alpha4", split=split).rows[-1]
    options = replace(BRIEF, loss="dspe++", alpha_4=row.variant.recipe.alpha_4)
    alone = evaluate_retrieval(train_retrieval(*videos, tmp_path, options), *videos, split=split)
    (run,) = row.runs
    assert (run.text_to_item, run.item_to_text) == (alone.text_to_item, alone.item_to_text)
    assert run.text_to_item.r1 < 1


def test_a_row_that_diverges_or_collapses_is_reported_and_the_rest_go_on(videos, monkeypatch):
    def fit(data, recipe, *rest):
        if recipe.loss == "dspe":
            recipe = replace(recipe, rate=float("inf"))
        retriever = fit_retriever(data, recipe, *rest)
        if recipe.loss == "dspe++" and recipe.alpha_4 > recipes._BEST.alpha_4:
            retriever.branches.item.standardise.scale.zero_()  # Every item looks the same.
        return retriever

    monkeypatch.setattr(ablating, "fit_retriever", fit)
    rows = ablate_retrieval(*videos, BRIEF, only="alpha4").to_json()
    assert [row["note"] for row in rows] == [None, "failed", None, None, "collapsed"]
    assert [row["text_to_item"]["r1"] is None for row in rows] == [False, True, False, False, False]


def test_vectors_that_lie_close_but_rank_well_have_not_collapsed(videos, monkeypatch):
    monkeypatch.setattr(ablating, "COLLAPSED_SPREAD", 2)
    default, *_ = ablate_retrieval(*videos, replace(BRIEF, epochs=20), only="alpha4").rows
    assert (default.mean("text_to_item", "median_rank"), default.note) == (1, "")


def test_the_command_prints_and_writes_the_table_over_seeds(planted, tmp_path):
    options = {"features": planted[1], "captions": planted[2], "out": tmp_path, "seeds": 2}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += ["--text=words", "--epochs=2", "--only=aggregation"]
    assert (
        "no frames to aggregate"
        in CliRunner().invoke(main, ["ablate-retrieval", *arguments]).stderr
    )
    result = CliRunner().invoke(main, ["ablate-retrieval", *arguments, "--only=alpha4"])
    assert "Aggregations are not compared" in result.stdout and "Scored on val" in result.stdout
    rows = json.loads((tmp_path / "ablation.json").read_text())
    first = rows[0]["text_to_item"]
    assert f"{first['r5']:.3f} ± {first['r5_std']:.3f}" in result.stdout
    assert any(row["text_to_item"]["r5_std"] for row in rows)
    with (tmp_path / "ablation.csv").open(encoding="utf-8") as file:
        assert float(next(csv.DictReader(file))["text_to_item_r5"]) == first["r5"]
    assert (tmp_path / "ablation.tex").read_text("utf-8").replace(str(planted[2]), "").isascii()


def test_only_an_earlier_retrieval_ablation_is_replaced(videos, tmp_path):
    ablation = ablate_retrieval(*videos, BRIEF, only="alpha4")
    assert write_retrieval_ablation(ablation, tmp_path) == write_retrieval_ablation(
        ablation, tmp_path
    )
    (tmp_path / "ablation.json").write_text('[{"map_max_in_test_std": 0}]')
    with pytest.raises(InputError, match="is in the way"):
        write_retrieval_ablation(ablation, tmp_path)
