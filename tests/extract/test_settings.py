import json
from dataclasses import replace

import pytest

from extract.errors import InputError
from extract.settings import ExtractOptions, FeatureSettings, Geometry, Sampling
from extract.store.spool import spool_kind
from tests.shards import SETTINGS

CENTRE = replace(SETTINGS.preprocessing, geometry=Geometry(32, 40))


def test_settings_survive_json():
    settings = replace(SETTINGS, preprocessing=CENTRE, sampling=Sampling(frames_per_second=0.1))
    assert FeatureSettings.from_json(json.loads(json.dumps(settings.to_json()))) == settings


@pytest.mark.parametrize("key", list(SETTINGS.to_json()))
def test_a_missing_or_malformed_field_is_an_input_error(key):
    stored = SETTINGS.to_json() | {key: [1]}
    with pytest.raises(InputError):
        FeatureSettings.from_json(stored)
    del stored[key]
    with pytest.raises(InputError, match=key):
        FeatureSettings.from_json(stored)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"weights_digest": "ffff"}, "weights"),
        ({"backbone": "vgg16", "weights_digest": "ffff"}, "vgg16"),
        ({"layer": "logits"}, "layer: fc7, not logits"),
        ({"preprocessing": CENTRE}, "--crop centre"),
        ({"precision": "int8-a"}, "precision: fp32, not int8-a"),
    ],
)
def test_a_difference_is_named(change, named):
    [difference] = SETTINGS.differences(replace(SETTINGS, **change))
    assert named in difference


def test_float_precisions_and_the_place_of_the_weights_make_no_difference():
    assert not SETTINGS.cache_differences(replace(SETTINGS, precision="bf16", weights="/w.pth"))


def test_sampling_matters_to_a_cache_but_not_to_a_model():
    other = replace(SETTINGS, sampling=Sampling(frame_count=8))
    assert not SETTINGS.differences(other)
    assert "--frames 8" in SETTINGS.cache_differences(other)[0]


@pytest.mark.parametrize(
    "values",
    [(1, 1), (0,), (-1,), (float("nan"),), (float("inf"),), ("1",), (None, 0), (None, 1.5)],
)
def test_impossible_sampling_is_refused(values):
    with pytest.raises(InputError, match=r"--f(ps|rames)"):
        Sampling(*values)


def test_an_unknown_choice_lists_the_known_ones():
    with pytest.raises(InputError, match="full, centre"):
        ExtractOptions(crop="center")


def test_the_first_release_s_settings_and_spools_are_spelt_as_they_were():
    released = (
        '{"backbone": "resnet18", "layer": "fc7", "precision": "fp32", "preprocessing": '
        '{"geometry": {"interpolation": "bilinear", "short_side_pixels": null, "size_pixels": 32}, '
        '"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}, '
        '"sampling": {"frame_count": null, "frames_per_second": null}, '
        '"weights": "random", "weights_digest": "0123456789abcdef"}'
    )
    assert FeatureSettings.from_json(json.loads(released)) == SETTINGS
    assert json.dumps(SETTINGS.to_json(), sort_keys=True) == released
    assert (spool_kind(SETTINGS), SETTINGS.format_version) == ("0a3af9c5b1c4e32f", 1)


def test_ten_crops_are_other_features_than_the_centre_crop():
    centre, ten = (
        replace(SETTINGS, preprocessing=replace(SETTINGS.preprocessing, geometry=geometry))
        for geometry in (Geometry(32, 40), Geometry(32, 40, ten_crops=True))
    )
    assert FeatureSettings.from_json(ten.to_json()) == ten
    assert "--crop ten" in ten.differences(centre)[0]
    assert spool_kind(ten) != spool_kind(centre)
