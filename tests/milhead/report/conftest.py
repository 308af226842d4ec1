from types import SimpleNamespace

import pytest

from milhead import ReadOptions, write_report
from tests.milhead.report.planted import train, write_collection


@pytest.fixture(scope="package")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "features").mkdir()
    rows = write_collection(folder)
    model = train(folder / "features", rows, folder / "model", epochs=100)
    report = write_report(
        model.folder,
        folder / "report.html",
        segments=folder / "segments.csv",
        read_options=ReadOptions(workers=1),
    )
    return SimpleNamespace(
        folder=folder, features=folder / "features", rows=rows, model=model, report=report
    )
