import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Words in the reason of a skip for what no installation can supply: hardware and research data.
EXCUSES_IN_CI = ("CUDA", "GPU", "research data", "VNNI", "x86")


def pytest_configure(config):
    """Give the tests a cache folder of their own. Downloaded weights stay where they are."""
    patch, folder = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="milhead-tests-")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(usual / "huggingface"))
    patch.setenv("XDG_CACHE_HOME", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)


def require_program(name):
    """The program's path. Without it a test skips."""
    return shutil.which(name) or pytest.skip(f"needs the {name} program")


def pytest_runtest_setup(item):
    if item.get_closest_marker("ffmpeg"):
        require_program("ffmpeg")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _strict_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _strict_in_ci((yield))


def _strict_in_ci(report):
    """CI installs every program and package, so there a skip for the lack of one is a failure."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if not any(excuse in reason for excuse in EXCUSES_IN_CI):
            report.outcome, report.longrepr = "failed", f"Not allowed in CI. {reason}"
    return report


@pytest.fixture(scope="session")
def real_data():
    """Research data sets, which cannot ship with the project."""
    folder = os.environ.get("MILHEAD_TEST_DATA") or Path(__file__).parents[2] / "shared/data"
    if not Path(folder).is_dir():
        pytest.skip("needs the research data: set MILHEAD_TEST_DATA")
    return Path(folder)
