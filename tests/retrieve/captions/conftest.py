import numpy as np
import pytest

from extract.store.cache import open_cache
from tests.shards import write_shard


@pytest.fixture(scope="session")
def make_cache(tmp_path_factory):
    """A cache of videos that last five seconds. `copies` maps a name to the one it is a copy of."""

    def make(names, copies=None):
        numbers = {name: at for at, name in enumerate(names)}
        contents = {name: numbers[(copies or {}).get(name, name)] for name in names}
        folder = tmp_path_factory.mktemp("cache")
        write_shard(
            folder, {name: np.full((5, 2), divmod(at, 100)) for name, at in contents.items()}
        )
        return open_cache(folder)

    return make


@pytest.fixture(scope="session")
def cache(make_cache):
    return make_cache(["a.mp4", "b.mp4", "pets/c.webp"])


@pytest.fixture
def write(tmp_path):
    def write(text, name="captions.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
