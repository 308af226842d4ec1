import os
import socket
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from extract.errors import InputError
from extract.networks import backbones
from extract.networks.backbones import BACKBONES, options_for, resolve_settings
from extract.networks.layers import ARCHITECTURES
from extract.networks.network import load_network
from extract.networks.weights import digest_tensors, random_tensors, read_tensors
from extract.settings import ExtractOptions, Geometry, Sampling

RANDOM = ExtractOptions("resnet18", "random")


@pytest.fixture(scope="module")
def state():
    tensors = random_tensors(ARCHITECTURES["resnet18"].tensor_shapes())
    return {name: torch.from_numpy(value) for name, value in tensors.items()}


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache of the model hub's, with no way to a network."""

    def refuse(*_, **__):
        raise OSError("no network in this test")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return tmp_path


def settings_of(path, backbone="resnet18", **options):
    return resolve_settings(ExtractOptions(backbone, str(path), **options))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_descriptions_have_torchvisions_tensors(name):
    import torchvision

    with torch.device("meta"):
        state = torchvision.models.get_model(name).state_dict()
    shapes = {key: tuple(value.shape) for key, value in state.items() if value.is_floating_point()}
    assert ARCHITECTURES[name].tensor_shapes() == shapes


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.name)
def test_built_in_recipes_are_the_published_ones(backbone):
    import timm

    config = timm.get_pretrained_cfg(backbone.timm_name)
    assert backbone.repository == config.hf_hub_id
    assert (backbone.recipe.mean, backbone.recipe.std) == (config.mean, config.std)
    geometry = Geometry(224, int(224 / config.crop_pct), config.interpolation)
    assert backbone.recipe.geometry == geometry


def test_random_weights_and_their_digest_never_change():
    assert resolve_settings(RANDOM).weights_digest == "6407e0dbd90b7779"


@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: torch.save(state, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save(
            {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in reversed(state.items())}}, path
        ),
        lambda state, path: torch.save(
            {
                k: v.to(memory_format=torch.channels_last) if v.ndim == 4 else v
                for k, v in state.items()
            }
            | {"bn1.num_batches_tracked": torch.tensor(9)},
            path,
        ),
    ],
    ids=["plain", "legacy", "wrapped", "channels-last"],
)
def test_the_digest_is_of_the_tensors_not_the_file(state, save, tmp_path):
    save(state, tmp_path / "weights.pth")
    assert not settings_of(tmp_path / "weights.pth").differences(resolve_settings(RANDOM))


def test_timms_and_torchvisions_vgg_files_have_one_digest(tmp_path):
    first, second, third = torch.rand(6, 98), torch.rand(6, 6), torch.rand(3, 6)
    names = "classifier.0.weight", "classifier.3.weight", "classifier.6.weight"
    torch.save(dict(zip(names, (first, second, third), strict=True)), tmp_path / "a.pth")
    timms = {
        "pre_logits.fc1.weight": first.view(6, 2, 7, 7),
        "pre_logits.fc2.weight": second.view(6, 6, 1, 1),
        "head.fc.weight": third,
    }
    save_file(timms, tmp_path / "b.safetensors")
    assert len({digest_tensors(read_tensors(path)) for path in tmp_path.iterdir()}) == 1


def test_a_file_is_digested_again_only_when_it_changes(state, tmp_path, monkeypatch):
    path = tmp_path / "weights.safetensors"
    save_file(state, path)
    before, stamps = settings_of(path), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(backbones, "read_tensors", None)
        assert settings_of(path) == before
    changed = state["layer4.1.conv2.weight"].clone()
    changed[-1, -1, -1, -1] += 1e-6
    save_file(state | {"layer4.1.conv2.weight": changed}, path)
    os.utime(path, ns=(stamps.st_atime_ns, stamps.st_mtime_ns))
    assert settings_of(path).weights_digest != before.weights_digest


def test_an_unwritable_cache_folder_only_costs_time(state, tmp_path, monkeypatch):
    save_file(state, tmp_path / "weights.safetensors")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "weights.safetensors"))
    assert not settings_of(tmp_path / "weights.safetensors").differences(resolve_settings(RANDOM))


def test_a_copy_of_published_weights_keeps_their_preprocessing(real_data):
    for name in "resnet18", "resnet50":
        options = ExtractOptions(name, crop="centre")
        copy = replace(options, weights=str(backbones.Checkpoint(options).path))
        assert not resolve_settings(copy).differences(resolve_settings(options))


def test_other_weights_take_torchvisions_preprocessing_unless_a_timm_tag_is_named():
    def geometry(**changes):
        return resolve_settings(replace(RANDOM, **changes)).preprocessing.geometry

    assert geometry() == Geometry(224, None, "bilinear")
    assert geometry(crop="centre") == Geometry(224, 256, "bilinear")
    assert geometry(crop="centre", backbone="resnet18.a1_in1k") == Geometry(224, 235, "bicubic")


def test_a_file_without_a_classifier_gives_fc7_only(state, tmp_path):
    path = tmp_path / "trunk.safetensors"
    save_file({key: value for key, value in state.items() if not key.startswith("fc.")}, path)
    assert load_network(replace(RANDOM, weights=str(path)), "cpu").feature_dim == 512
    with pytest.raises(InputError, match=r"trunk\.safetensors has no classifier"):
        settings_of(path, layer="logits")


@pytest.mark.parametrize(
    ("change", "backbone", "reason"),
    [
        ({}, "vgg16", "lacks features.0.weight"),
        ({}, "resnet50", "has shape"),
        ({}, "test_vit", "Missing key|pos_embed"),
        ({"layer1.2.conv1.weight": torch.ones(1)}, "resnet18", "extra"),
        ({"bn1.bias": torch.full((64,), torch.nan)}, "resnet18", "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(state, change, backbone, reason, tmp_path):
    save_file(state | change, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=rf"w\.safetensors.*({reason}).*--backbone"):
        load_network(ExtractOptions(backbone, str(tmp_path / "w.safetensors")), "cpu")


@pytest.mark.parametrize("name", ["missing.pth", "text.pth", "text.safetensors", "list.pt"])
def test_a_file_that_is_no_state_dict_is_named(name, tmp_path):
    (tmp_path / "text.pth").write_text("not weights")
    (tmp_path / "text.safetensors").write_text("not weights")
    torch.save([torch.ones(1)], tmp_path / "list.pt")
    with pytest.raises(InputError, match=rf"{name}.*--weights"):
        settings_of(tmp_path / name)


def test_a_pickled_module_is_refused_because_loading_it_would_run_code(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pth")
    with pytest.raises(InputError, match="not a file of plain tensors"):
        settings_of(tmp_path / "whole.pth")


@pytest.mark.parametrize(
    ("name", "closest"),
    [
        ("vgg-19", "vgg19"),
        ("dinov2_small", "dinov2-small"),
        ("resnet18.a1_in1", "resnet18.a1_in1k"),
    ],
)
def test_an_unknown_backbone_names_the_closest(name, closest):
    with pytest.raises(InputError, match=f'closest is "{closest}"'):
        resolve_settings(ExtractOptions(name))


def test_weights_that_cannot_be_downloaded_name_the_ways_out(hub_cache):
    with pytest.raises(InputError, match=r"vgg19.*--weights.*--backbone"):
        resolve_settings(ExtractOptions())
    assert "torch" not in huggingface_hub.utils.build_hf_headers()["user-agent"]


def test_downloaded_weights_need_no_network(state, hub_cache):
    repository = hub_cache / "models--timm--resnet18.a1_in1k"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    save_file(state, repository / "snapshots/abc/model.safetensors")
    settings = resolve_settings(ExtractOptions("resnet18"))
    assert settings.weights is None
    assert settings.weights_digest == resolve_settings(RANDOM).weights_digest


def test_options_made_from_settings_give_those_settings_again(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(state, "here.safetensors")
    sampling = Sampling(frame_count=3)
    settings = settings_of("here.safetensors", layer="logits", crop="centre", sampling=sampling)
    monkeypatch.chdir(tmp_path.parent)
    assert resolve_settings(options_for(settings)) == settings
    moved = (tmp_path / "here.safetensors").rename(tmp_path / "there.safetensors")
    assert not resolve_settings(options_for(settings, str(moved))).differences(settings)


def test_random_weights_keep_a_deep_networks_features_in_range():
    frames = np.full((1, 224, 224, 3), 255, np.uint8)
    features = load_network(ExtractOptions("resnet101", "random", precision="fp32"), "cpu")(frames)
    assert 0.1 < features.max() < 10_000
