import json

import numpy as np
import pytest
import safetensors.torch
import torch

from extract.errors import InputError
from retrieve import hub
from retrieve.text import sentences
from retrieve.text.sentences import SentenceEncoder

TEXTS = ["A dog runs", "", "a red ball a cat a man jumps", "A dog runs", "snow " * 40, "\udcff dog"]


@pytest.fixture(scope="module")
def encoder():
    return SentenceEncoder()


def configure(folder, pooling, *more_modules):
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 9}')


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, lambda states: np.arange(1, len(states) + 1) @ states),
        (
            {"pooling_mode_max_tokens": True, "pooling_mode_mean_sqrt_len_tokens": True},
            lambda states: np.r_[states.max(0), states.sum(0) / len(states) ** 0.5],
        ),
    ],
)
def test_batches_equal_the_models_own_pooling_of_each_sentence(
    tiny_model, monkeypatch, pooling, pool
):
    monkeypatch.setattr(sentences, "_SORTED_SENTENCES", 3)
    if pooling:
        configure(tiny_model, pooling)
    found = SentenceEncoder(str(tiny_model))(TEXTS)
    network = hub.load_pretrained("AutoModel", tiny_model, "")
    tokenizer = hub.transformers().AutoTokenizer.from_pretrained(tiny_model)
    for text, row in zip([*TEXTS[:-1], "? dog"], found, strict=True):
        tokens = tokenizer([text], truncation=True, max_length=9 if pooling else 11)["input_ids"]
        expected = pool(network(torch.tensor(tokens)).last_hidden_state[0].detach().numpy())
        assert np.allclose(row, expected / np.linalg.norm(expected), atol=1e-5)


def test_a_model_with_further_layers_is_refused(tiny_model):
    configure(tiny_model, {"pooling_mode": "mean"}, "Dense")
    with pytest.raises(InputError, match="Dense module"):
        SentenceEncoder(str(tiny_model))


def test_a_moved_model_is_accepted_and_other_weights_are_not(tiny_model, reopen):
    original = SentenceEncoder(str(tiny_model))
    expected = reopen(original)(TEXTS)
    moved = tiny_model.rename(tiny_model.with_name("moved"))
    with pytest.raises(InputError, match=sentences.OPTION):
        reopen(original)
    assert torch.equal(reopen(original, moved_to=str(moved))(TEXTS), expected)
    weights = safetensors.torch.load((moved / "model.safetensors").read_bytes())
    weights["embeddings.LayerNorm.bias"] += 1
    safetensors.torch.save_file(weights, moved / "model.safetensors")
    with pytest.raises(InputError, match="other weights"):
        reopen(original, moved_to=str(moved))


def test_paraphrases_are_near_in_bulk_as_alone(encoder, monkeypatch):
    texts = ["a dog runs on the grass", "a puppy is running across a lawn", "a man rows a boat"]
    dog, puppy, man = exact = encoder(texts)
    assert dog @ puppy > dog @ man + 0.3
    monkeypatch.setattr(sentences, "_BULK_SENTENCES", 2)
    assert (encoder(texts) * exact).sum(1).min() > 0.999
    assert encoder([]).shape == (0, 384)


def test_rare_words_are_known_and_strings_of_letters_are_not(encoder):
    rare = ["trampoline", "kayaker", "frisbee", "dachshund", "ukulele", "zumba", "café"]
    strings = ["xqzzy", "blorfk", "qwrtp", "zzxcv", "asdfgh", "ᚠᚢᚦ"]
    assert list(filter(encoder.knows, rare + strings)) == rare
