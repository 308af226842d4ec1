import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def require_program(name):
    """The program's path. Without it a test skips, except in CI, which installs it."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the {name} program")
    return path


def pytest_runtest_setup(item):
    if item.get_closest_marker("ffmpeg"):
        require_program("ffmpeg")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    """Research data sets, which cannot ship with the project."""
    folder = os.environ.get("MILHEAD_TEST_DATA") or Path(__file__).parents[2] / "shared/data"
    if not Path(folder).is_dir():
        pytest.skip("needs the research data: set MILHEAD_TEST_DATA")
    return Path(folder)
