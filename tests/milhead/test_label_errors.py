from dataclasses import replace

from milhead.label_errors import find_label_errors
from milhead.options import TrainOptions
from tests.milhead.planted import train


def test_a_forgotten_and_a_wrong_tag_come_first(tmp_path, planted_videos):
    forgotten, wrong = planted_videos["train01.mp4"], planted_videos["train03.mp4"]
    videos = planted_videos | {
        "train01.mp4": replace(forgotten, tags=()),
        "train03.mp4": replace(wrong, tags=("bird", "dog")),
    }
    model = train(tmp_path, videos, options=TrainOptions(epochs=1))
    errors = {error.video: error for error in find_label_errors(model, top=2)}
    assert {name: (error.tag, error.is_labelled) for name, error in errors.items()} == {
        "train01.mp4": ("cat", False),
        "train03.mp4": ("bird", True),
    }
    assert errors["train01.mp4"].best_frame_seconds in range(*forgotten.spans["cat"])


def test_a_tag_with_one_positive_is_not_judged(tmp_path, planted_videos, caplog):
    videos = planted_videos | {"train02.mp4": replace(planted_videos["train02.mp4"], tags=("owl",))}
    model = train(tmp_path, videos, options=TrainOptions(epochs=1))
    moved = (tmp_path / "features").rename(tmp_path / "moved")
    assert "owl" not in {error.tag for error in find_label_errors(model, features=moved)}
    assert 'Not checked, as too few videos have or lack them: "owl"' in caplog.text
