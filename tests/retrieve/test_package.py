import re
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import retrieve
from extract.errors import InputError
from retrieve import hub

ROOT = Path(__file__).parents[2]


def test_every_public_name_is_there():
    assert [getattr(retrieve, name).__name__ for name in dir(retrieve)] == dir(retrieve)
    assert {"find_people", "train_retrieval", "search", "evaluate_retrieval"} < set(dir(retrieve))


def test_tagging_imports_neither_retrieval_nor_its_dependency():
    sources = [*ROOT.glob("extract/**/*.py"), *ROOT.glob("milhead/**/*.py")]
    importing = re.compile(r"^\s*(from|import) (retrieve|transformers)\b", re.MULTILINE)
    assert len(sources) > 100
    assert not [path for path in sources if importing.search(path.read_text(encoding="utf-8"))]


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[retrieve\]'"):
        hub.transformers()


def test_a_folder_with_pickled_weights_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        hub.model_folder(str(tmp_path), "--detector")


def test_missing_weights_are_refused_not_drawn_at_random(tmp_path):
    library = hub.transformers()
    sizes = {"vocab_size": 8, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    library.BertModel(library.BertConfig(**sizes), add_pooling_layer=False).save_pretrained(
        tmp_path
    )
    assert not hub.load_pretrained("AutoModel", tmp_path, "--sentence-model").training
    tensors = load_file(tmp_path / "model.safetensors")
    kept = {name: each.clone() for name, each in tensors.items() if "word_embeddings" not in name}
    (tmp_path / "model.safetensors").unlink()
    save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"no weights for .*word_embeddings"):
        hub.load_pretrained("AutoModel", tmp_path, "--sentence-model")
