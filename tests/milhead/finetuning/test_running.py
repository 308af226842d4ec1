import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from extract.errors import InputError
from extract.networks.backbones import resolve_settings
from extract.settings import ExtractOptions
from extract.video.workers import DecoderPool
from milhead.commands import main
from milhead.evaluation import evaluate
from milhead.finetuning import finetune_e2e
from milhead.finetuning.validation import Verdict
from milhead.model_files import load_known_videos, load_model, save_model
from milhead.options import FinetuneOptions, ReadOptions
from tests.milhead.finetuning.conftest import TINY

OPTIONS = FinetuneOptions(epochs=2, precision="fp32", rate_factor=0.2)
ON_CPU = {"device": "cpu", "workers": 1}


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def watched(model, tmp_path_factory):
    """A run of `model`, with the files that it decoded and the scores that it judged."""
    decoded, judged, decode, judge = set(), [], DecoderPool.decode, Verdict.of
    before, out = contents(model.folder), tmp_path_factory.mktemp("tuned") / "model-e2e"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            DecoderPool,
            "decode",
            lambda pool, jobs: decode(pool, (decoded.add(job.path.name) or job for job in jobs)),
        )
        patch.setattr(
            Verdict, "of", lambda scores, tags: judged.append(scores) or judge(scores, tags)
        )
        result = finetune_e2e(init=model.folder, out=out, options=OPTIONS, **ON_CPU)
    assert contents(model.folder) == before and not result.failures
    assert result.model.training.chosen_step > 0
    return result.model, decoded, judged


@pytest.fixture
def tuned(watched):
    return watched[0]


def test_test_videos_are_never_decoded(watched):
    assert watched[1] == {f"{tag}_{at}.mp4" for tag in ("red", "blue") for at in range(4)}


def test_scores_before_the_first_step_equal_the_cached_heads(model, watched):
    cached = evaluate(model, split="val", read_options=ReadOptions("cpu")).predictions
    np.testing.assert_allclose(watched[2][0].log_p, cached.log_p, atol=1e-5)


def test_a_moved_model_scores_its_own_videos_as_validation_did(watched, tmp_path):
    tuned, _, judged = watched
    moved = load_model(shutil.copytree(tuned.folder, tmp_path / "moved"))
    assert moved.settings.weights == str(tmp_path / "moved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("extract.networks.network.fastest_float", lambda _: torch.float32)
        result = evaluate(moved, split="val", read_options=ReadOptions(**ON_CPU))
    kept = judged[int(tuned.training.chosen.epoch)]
    np.testing.assert_allclose(result.predictions.log_p, kept.log_p, atol=1e-5)
    assert not np.allclose(kept.log_p, judged[0].log_p, atol=1e-3)


def test_the_old_cache_is_refused_with_a_command_that_makes_one_that_suits(model, tuned, videos):
    refusal = run("evaluate", "--model", tuned.folder, "--features", model.training.cache_path)
    program, *words = shlex.split(refusal.output.rpartition("with: ")[2])
    assert refusal.exit_code == 1 and program == "milhead"
    assert words[:3] == ["extract", "--weights", str(tuned.folder)]
    assert run(*words, "--workers", 1).exit_code == 0
    assert tuned.open_cache().settings.preprocessing == model.settings.preprocessing
    tagged = run("tag", videos / "red_4.mp4", "--model", tuned.folder, "--top", 1, "--json")
    assert json.loads(tagged.stdout)["tags"][0]["tag"] == "red"


def test_extraction_refuses_options_or_weights_that_are_not_the_models(tuned, tmp_path):
    with pytest.raises(InputError, match="Leave --layer out"):
        resolve_settings(ExtractOptions(weights=str(tuned.folder), layer="logits"))
    with pytest.raises(InputError, match=r"no readable model\.json"):
        resolve_settings(ExtractOptions(weights=str(tmp_path)))
    (part,) = shutil.copytree(tuned.folder, tmp_path / "copy").glob("backbone-*")
    part.write_bytes(part.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="Copy the model again"):
        resolve_settings(ExtractOptions(weights=str(part.parent)))


def test_a_run_that_only_harms_gives_back_its_start(model, tmp_path, monkeypatch):
    judge, losses = Verdict.of, iter(range(10))
    monkeypatch.setattr(
        Verdict, "of", lambda *given: replace(judge(*given), map=0.5, log_loss=next(losses))
    )
    kept = finetune_e2e(init=model.folder, out=tmp_path, options=OPTIONS, **ON_CPU).model
    assert kept.settings.weights_digest == model.settings.weights_digest
    torch.testing.assert_close(kept.head.tensors, model.head.tensors, atol=0, rtol=0)


def test_a_refit_head_is_judged_by_its_twin_and_keeps_its_lead(model, tuned, tmp_path):
    refit = replace(model.head, tensors={k: v + 1 for k, v in model.head.tensors.items()})
    training = replace(model.training, refit=True)
    start = replace(
        model, head=refit, validated_head=model.head, training=training, folder=tmp_path / "a"
    )
    save_model(start, load_known_videos(model))
    result = finetune_e2e(init=start.folder, out=tmp_path / "b", options=OPTIONS, **ON_CPU).model
    assert result.training.history == tuned.training.history
    torch.testing.assert_close(
        result.head.tensors, {k: v + 1 for k, v in tuned.head.tensors.items()}
    )


def test_it_starts_from_videos_alone_and_names_a_bad_one(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(videos, "clips")
    for name in "red_0.mp4", "blue_4.mp4":  # One to train on, and one to test on.
        (tmp_path / "clips" / name).write_text(name)
    network = "--backbone", TINY, "--weights", "random", "--workers", 1
    result = run("finetune-e2e", "--videos", "clips", "--epochs", 1, "--recipe", "paper", *network)
    assert result.exit_code == 1 and "Skipped: red_0.mp4" in result.stderr
    assert "blue_4" not in result.stderr and not list(tmp_path.glob("model-e2e/.*"))
    made = load_model("model-e2e")
    assert made.training.split_sizes == {"test": 2, "train": 6, "val": 2}
    assert made.head.tensors["weight"].abs().max() < 1e-3  # A new layer, after one step at 1e-6.


def test_another_pooling_gets_a_head_of_its_own(model, tmp_path):
    options = replace(OPTIONS, epochs=1)
    made = finetune_e2e(init=model.folder, out=tmp_path, options=options, pooling="max", **ON_CPU)
    assert made.model.head.variant.describe() == "max + BL"
    assert load_known_videos(made.model).labels.splits == load_known_videos(model).labels.splits


def test_videos_that_a_backbone_learned_from_cannot_become_test_videos(tuned, videos, tmp_path):
    labels = (videos / "labels.csv").read_text().replace("red,train", "red,test", 1)
    (tmp_path / "labels.csv").write_text(labels)
    with pytest.raises(InputError, match=r'trained with 1 test video .*"red_0'):
        finetune_e2e(labels=tmp_path / "labels.csv", init=tuned.folder, out=tmp_path / "out")


def test_out_may_be_neither_the_start_nor_a_foreign_folder(model, videos, tmp_path):
    for out, message in (model.folder, "to start from"), (videos, "in the way"):
        before = contents(out)
        with pytest.raises(InputError, match=message):
            finetune_e2e(init=model.folder, out=out)
        assert contents(out) == before


def test_without_a_network_to_start_from_the_message_says_what_to_give(
    model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no model at model.*--videos"):
        finetune_e2e()
    save_model(replace(model, settings=None, folder=tmp_path / "model"), load_known_videos(model))
    with pytest.raises(InputError, match=r"other software.*--backbone"):
        finetune_e2e()
    assert not (tmp_path / "model-e2e").exists()


def test_a_model_on_8_bit_features_is_fine_tuned_in_floating_point(model, tuned, tmp_path):
    settings = replace(model.settings, precision="int8-v1-0")
    save_model(replace(model, settings=settings, folder=tmp_path / "a"), load_known_videos(model))
    result = finetune_e2e(init=tmp_path / "a", out=tmp_path / "b", options=OPTIONS, **ON_CPU)
    assert not result.model.settings.differences(tuned.settings)


@pytest.mark.gpu
def test_a_gpu_starts_from_the_cached_score_and_stores_a_model_for_the_cpu(model, tmp_path):
    options = replace(OPTIONS, precision="auto")
    made = finetune_e2e(init=model.folder, out=tmp_path, options=options, device="cuda").model
    assert made.training.history[0].val_map == pytest.approx(model.training.chosen.val_map)
    assert evaluate(made.folder, read_options=ReadOptions("cpu")).map is not None
