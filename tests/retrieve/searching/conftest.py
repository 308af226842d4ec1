from dataclasses import replace

import pytest

from retrieve import recipes
from retrieve.retriever import Retriever
from retrieve.training import train_retrieval
from tests.retrieve.planted import QUICK, plant


@pytest.fixture(scope="package")
def retriever(tmp_path_factory):
    """Trained on stills. Tests must not change its folder."""
    folder = tmp_path_factory.mktemp("retriever")
    narrow = replace(recipes._BEST.architecture, hidden_dim=64, embedding_dim=16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "_BEST", replace(recipes._BEST, architecture=narrow))
        return train_retrieval(*plant(folder), folder / "retriever", QUICK, device="cpu")


@pytest.fixture(autouse=True)
def indexes(tmp_path, monkeypatch):
    """The folder of this test's indexes."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/milhead/search"


@pytest.fixture
def embedded(monkeypatch):
    """Gives the number of vectors that were computed since it was last called."""
    counts, embed_rows = [], Retriever.embed_rows

    def counting(self, features, offsets, columns):
        counts.append(len(offsets) - 1)
        return embed_rows(self, features, offsets, columns)

    monkeypatch.setattr(Retriever, "embed_rows", counting)
    return lambda: sum(counts.pop() for _ in range(len(counts)))
