import pytest

from retrieve.training import train_retrieval
from tests.retrieve.planted import QUICK, plant


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The folder of a retriever that knows colours and actions, its cache and its captions."""
    folder = tmp_path_factory.mktemp("planted")
    features, captions = plant(folder)
    train_retrieval(features, captions, folder / "retriever", QUICK)
    return folder / "retriever", features, captions
