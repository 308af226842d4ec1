import pytest

from tests.milhead import planted


@pytest.fixture(scope="session")
def planted_videos():
    return planted.make_videos(train=42, val=14, test=21)


@pytest.fixture(scope="session")
def planted_model(tmp_path_factory, planted_videos):
    """Trained with every default. Tests that change its folder work on a copy."""
    return planted.train(tmp_path_factory.mktemp("planted"), planted_videos)
