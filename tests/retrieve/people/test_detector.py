import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from extract.errors import InputError
from extract.settings import Geometry, Sampling
from extract.video.decoding import VideoReader
from retrieve import hub
from retrieve.overlap import box_iou
from retrieve.people import fast_detr
from retrieve.people.detector import detector_digest, load_detector
from retrieve.people.network import input_size
from retrieve.people.options import PeopleOptions

SIZE = 256


@pytest.fixture(scope="module")
def detr():
    folder = hub.model_folder(PeopleOptions.detector, "")
    return hub.load_pretrained("AutoModelForObjectDetection", folder, "")


@pytest.fixture(scope="module")
def detector():
    return load_detector(PeopleOptions(size_pixels=SIZE), "cpu")


@pytest.fixture(scope="module")
def portrait():
    """Grace Hopper, to one side of a square."""
    from matplotlib.cbook import get_sample_data

    picture = Image.new("RGB", (SIZE, SIZE), "grey")
    picture.paste(
        Image.open(get_sample_data("grace_hopper.jpg", False)).resize((120, 200)), (9, 56)
    )
    return np.array(picture)


@pytest.fixture
def tiny_folder(tmp_path):
    """An untrained detector of another family, which takes everything for a person."""
    library = hub.transformers()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = library.YolosConfig(
        **sizes, num_hidden_layers=1, num_detection_tokens=5, id2label={0: "cat", 1: "Person"}
    )
    model = library.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[1] = 3
    model.save_pretrained(tmp_path / "tiny")
    library.YolosImageProcessor().save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def assert_agrees_with_pipeline(detector, model, pixels, aspect):
    library, size = hub.transformers(), input_size(SIZE, aspect)
    processor = library.DetrImageProcessor(size=size)
    pipeline = library.pipeline("object-detection", model, image_processor=processor, device="cpu")
    people = pipeline(Image.fromarray(pixels), threshold=0.9)
    people = [each for each in people if each["label"] == "person"]
    [found] = detector(pixels[None], aspect)
    assert people
    for each in people:
        overlaps = box_iou(found.boxes, (np.float32([*each["box"].values()]) / SIZE).clip(0, 1))
        assert overlaps.max() > 0.9
        assert found.scores[overlaps.argmax()] == pytest.approx(each["score"], abs=0.03)


@pytest.mark.parametrize("aspect", [16 / 9, 3 / 4])
def test_people_are_those_of_the_transformers_pipeline(detector, detr, portrait, aspect):
    assert_agrees_with_pipeline(detector, detr, portrait, aspect)


def test_people_of_a_real_video_are_those_of_the_pipeline(detector, detr, real_data):
    with VideoReader(real_data / "activitynet/v_GGSY1Qvo990.mp4") as video:
        _, pixels = next(video.frames(Sampling(1), Geometry(SIZE)))
    assert_agrees_with_pipeline(detector, detr, pixels, 4 / 3)


@pytest.mark.gpu
def test_people_on_a_gpu_are_those_of_the_pipeline(detr, portrait):
    on_gpu = load_detector(PeopleOptions(size_pixels=SIZE), "cuda")
    assert_agrees_with_pipeline(on_gpu, detr, portrait, 1)


@pytest.mark.parametrize("is_fused", [False, True])
def test_in_float32_the_fast_model_is_the_plain_one(detr, is_fused, monkeypatch):
    if not is_fused:
        monkeypatch.setattr(fast_detr, "has_fused_operators", lambda: False)
    fast, pictures = (
        copy.deepcopy(detr),
        torch.linspace(-2, 2, 3 * 64 * 96).sin().view(1, 3, 64, 96),
    )
    assert fast_detr.accelerate(fast, torch.device("cpu"), torch.float32)
    with torch.inference_mode():
        found, expected = fast(pictures), detr(pictures)
    torch.testing.assert_close(found.logits, expected.logits, atol=0.01, rtol=0)
    torch.testing.assert_close(found.pred_boxes, expected.pred_boxes, atol=0.001, rtol=0)


def test_a_frame_gives_the_same_in_any_batch_and_a_flower_is_nobody(detector, portrait):
    flower = np.array(Image.fromarray(load_sample_image("flower.jpg")).resize((SIZE, SIZE)))
    nobody, among = detector(np.stack([flower, portrait]), 1)
    [alone] = detector(portrait[None], 1)
    assert not (nobody.scores > 0.5).any()
    np.testing.assert_array_equal(among.boxes, alone.boxes)


@pytest.mark.parametrize(
    ("aspect", "height", "width"), [(16 / 9, 352, 640), (9 / 16, 640, 352), (500, 32, 640)]
)
def test_the_detector_sees_the_shown_shape(aspect, height, width):
    assert input_size(640, aspect) == {"height": height, "width": width}


def test_another_family_of_detector_runs(tiny_folder, portrait):
    [found] = load_detector(PeopleOptions(str(tiny_folder), 5, SIZE), "cpu")(portrait[None], 2)
    assert found.boxes.shape == (5, 4)
    assert found.scores == pytest.approx(np.e**3 / (np.e**3 + 2), abs=0.01)


def test_a_batch_that_does_not_fit_is_halved(tiny_folder, portrait):
    detector = load_detector(PeopleOptions(str(tiny_folder), 5, SIZE), "cpu")

    def run_out(module, args, kwargs):
        if len(kwargs["pixel_values"]) > 2:
            raise torch.OutOfMemoryError

    detector._model.register_forward_pre_hook(run_out, with_kwargs=True)
    assert len(detector._detect_in_batches(np.stack([portrait] * 7), 1)) == 7


def test_a_detector_without_people_is_refused(tiny_folder):
    config = json.loads((tiny_folder / "config.json").read_text())
    config["id2label"] = {0: "cat", 1: "dog"}
    (tiny_folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match='no label "person"'):
        load_detector(PeopleOptions(str(tiny_folder)), "cpu")


def test_a_detector_without_its_processor_is_refused(tiny_folder):
    (tiny_folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="preprocessor_config"):
        load_detector(PeopleOptions(str(tiny_folder)), "cpu")


def test_the_digest_follows_the_files_and_needs_no_torch(tiny_folder, tmp_path):
    digest = detector_digest(PeopleOptions(str(tiny_folder)))
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    program = (
        "import sys; from retrieve.people.detector import *; "
        "print(detector_digest(PeopleOptions(sys.argv[1])), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, moved], text=True)
    assert printed.split() == [digest, "False"]
    (moved / "model.safetensors").write_bytes(b"other")
    assert detector_digest(PeopleOptions(str(moved))) != digest
