"""A tiny labelled set, and a model on a network so small that training costs nothing."""

import pytest
import torch

from extract.extraction import extract_features
from extract.settings import ExtractOptions
from milhead.options import TrainOptions
from milhead.training import train_head
from tests.videos import render_video

TINY = "test_resnet"  # One of timm's.
SPLITS = ["train"] * 3 + ["val", "test"]


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    rows = ["video,tags,split"]
    for seed, tag in enumerate(["red", "blue"]):
        for number, split in enumerate(SPLITS):
            name = f"{tag}_{number}.mp4"
            render_video(folder / name, seed=seed, frame_count=10, first_number=17 * number)
            rows.append(f"{name},{tag},{split}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="package")
def model(videos, tmp_path_factory):
    """Barely trained, so that fine-tuning has something to gain."""
    folder = tmp_path_factory.mktemp("start")
    options = ExtractOptions(TINY, "random", precision="fp32")
    extract_features(videos, folder / "features", options, device="cpu", workers=1)
    return train_head(
        folder / "features", out=folder / "model", options=TrainOptions(epochs=1), device="cpu"
    )
