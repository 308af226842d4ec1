import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from extract.errors import InputError
from extract.networks import models, threads
from extract.networks.backbones import resolve_settings
from extract.networks.network import load_module, load_network
from extract.networks.quantised import has_exact_8bit
from extract.settings import ExtractOptions
from tests.extract.networks.references import (
    assert_equal_in_float16,
    cosines,
    normalised,
    photographs,
    torchvision_features,
    torchvision_model,
)

RANDOM = ExtractOptions("resnet18", "random")
needs_8bit = pytest.mark.skipif(not has_exact_8bit(), reason="needs a CPU with VNNI")
PRECISIONS = ["fp32", "auto", pytest.param("8bit", marks=needs_8bit)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For a torchvision name: options with its state dict, and its features of two photographs."""
    folder, made = tmp_path_factory.mktemp("weights"), {}

    def save(name):
        if name not in made:
            model, path = torchvision_model(name), folder / f"{name}.pth"
            torch.save(model.state_dict(), path)
            options = ExtractOptions(name, str(path), precision="fp32")
            made[name] = options, torchvision_features(model, photographs(2))
        return made[name]

    yield save
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("layer", ["fc7", "logits"])
@pytest.mark.parametrize("name", ["vgg19", "resnet18", "resnet50"])
def test_fp32_equals_torchvision(saved, name, layer):
    options, expected = saved(name)
    network = load_network(replace(options, layer=layer), "cpu")
    assert network.feature_dim == expected[layer].shape[1]
    assert_equal_in_float16(network(photographs(2)), expected[layer])


@pytest.mark.parametrize("name", ["vgg19", "resnet50"])
def test_plain_torch_equals_torchvision_where_onednn_is_absent(saved, name, monkeypatch):
    monkeypatch.setattr(models, "has_fused_operators", lambda: False)
    monkeypatch.setattr(models, "FusedOperators", None)
    options, expected = saved(name)
    network = load_network(replace(options, layer="logits"), "cpu")
    assert_equal_in_float16(network(photographs(1)), expected["logits"][:1])


@pytest.mark.parametrize("name", ["vgg19", "resnet18", "resnet50"])
def test_auto_is_close_to_torchvision(saved, name):
    options, expected = saved(name)
    network = load_network(replace(options, precision="auto"), "cpu")
    assert cosines(network(photographs(2)), expected["fc7"]).min() > 0.9995


@needs_8bit
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_8bit_keeps_what_tells_frames_apart(saved, name):
    options, expected = saved(name)
    features = load_network(replace(options, precision="8bit"), "cpu")(photographs(2))
    assert cosines(features, expected["fc7"]).min() > 0.999
    differences = (np.diff(rows.astype(float), axis=0) for rows in (features, expected["fc7"]))
    assert cosines(*differences) > 0.99
    assert np.linalg.norm(features.astype(float)) == pytest.approx(
        np.linalg.norm(expected["fc7"]), rel=0.02
    )


@pytest.mark.parametrize("name", ["resnet18", "vgg16"])
def test_published_weights_keep_their_fidelity_on_real_frames(real_data, name):
    from benchmarks.fidelity import sample_frames

    options = ExtractOptions(name, precision="fp32")
    exact = load_network(options, "cpu")
    videos = sorted((real_data / "activitynet").iterdir())
    frames = sample_frames(videos, 6, exact.settings.preprocessing.geometry)
    reference = exact(frames)
    found = cosines(load_network(replace(options, precision="auto"), "cpu")(frames), reference)
    assert found.mean() >= 0.999
    assert found.min() >= 0.995
    if has_exact_8bit():
        network = load_network(replace(options, precision="8bit"), "cpu")
        assert cosines(network(frames), reference).mean() >= 0.995


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_frames_bits_do_not_depend_on_its_batch_or_the_cores(precision, monkeypatch):
    options = replace(RANDOM, layer="logits", precision=precision)
    network = load_network(options, "cpu")
    frames = photographs(35)
    whole = network(frames)
    assert len(np.unique(whole, axis=0)) == len(frames)
    assert np.array_equal(network(frames[[34, 31, 2]]), whole[[34, 31, 2]])
    monkeypatch.setattr(threads, "usable_cores", lambda: 1)
    assert np.array_equal(load_network(options, "cpu")(frames[17:18]), whole[17:18])


def test_vggs_linear_layers_give_the_same_bits_in_any_row(saved):
    network = load_network(replace(saved("vgg19")[0], precision="auto"), "cpu")
    frames = photographs(3)
    assert np.array_equal(network(frames[2:]), network(frames)[2:])


def test_odd_arrays_are_taken_and_left_unchanged():
    network = load_network(RANDOM, "cpu")
    frames = photographs(2)
    expected = network(frames)
    assert np.array_equal(frames, photographs(2))
    frames.flags.writeable = False
    assert np.array_equal(network(frames[::-1]), expected[::-1])
    assert network(frames[:0]).shape == (0, 512)
    with pytest.raises(ValueError, match="224, 224, 3"):
        network(photographs(1, size=64))


def test_features_beyond_float16_come_back_as_infinity(saved, tmp_path):
    state = torch.load(saved("resnet18")[0].weights)
    state["layer4.1.bn2.bias"] += 70_000
    save_file(state, tmp_path / "loud.safetensors")
    network = load_network(ExtractOptions("resnet18", str(tmp_path / "loud.safetensors")), "cpu")
    assert np.isposinf(network(photographs(1))).all()


def test_a_head_with_another_class_count_gives_that_many_logits(tmp_path):
    model = torchvision_model("resnet18", num_classes=7)
    torch.save(model.state_dict(), tmp_path / "seven.pt")
    options = ExtractOptions("resnet18", str(tmp_path / "seven.pt"), "logits", precision="fp32")
    expected = torchvision_features(model, photographs(1))["logits"]
    assert_equal_in_float16(load_network(options, "cpu")(photographs(1)), expected)


@pytest.mark.parametrize("layer", ["fc7", "logits"])
@pytest.mark.parametrize("name", ["test_vit.r160_in1k", "test_efficientnet.r160_in1k"])
def test_any_timm_network_runs_with_its_own_preprocessing(name, layer, tmp_path):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=5).eval().requires_grad_(False)
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    config, frames = timm.data.resolve_model_data_config(model), photographs(2, size=160)
    images = normalised(frames, config["mean"], config["std"])
    expected = model.forward_head(model.forward_features(images), pre_logits=layer == "fc7").numpy()
    options = ExtractOptions(name, str(tmp_path / "weights.safetensors"), layer, precision="fp32")
    assert_equal_in_float16(load_network(options, "cpu")(frames), expected)
    network = load_network(replace(options, precision="auto"), "cpu")
    assert cosines(network(frames), expected).min() > 0.999
    assert np.array_equal(network(frames[1:]), network(frames)[1:])


def test_dinov2_runs_at_224_and_has_no_logits():
    options = ExtractOptions("dinov2-small", "random")
    assert load_network(options, "cpu")(photographs(1)).shape == (1, 384)
    with pytest.raises(InputError, match=r"no logits.*--layer fc7"):
        resolve_settings(replace(options, layer="logits"))


def test_the_trainable_module_gives_the_same_features_and_gradients(saved):
    options, expected = saved("resnet18")
    module = load_module(options)
    features = module(normalised(photographs(2)))
    np.testing.assert_allclose(features.detach(), expected["fc7"], rtol=1e-3, atol=1e-4)
    features.sum().backward()
    assert next(module.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("precision", PRECISIONS)
def test_resolved_settings_are_compatible_with_the_networks(precision):
    options = replace(RANDOM, precision=precision)
    assert not resolve_settings(options).differences(load_network(options, "cpu").settings)


def test_the_callers_torch_state_is_left_alone():
    count = torch.get_num_threads()
    load_network(RANDOM, "cpu")(photographs(1))
    assert torch.get_num_threads() == count
    assert torch.is_grad_enabled()


def test_start_up_imports_only_what_it_needs():
    script = """if True:
        import sys
        from extract.networks.backbones import ExtractOptions, resolve_settings
        options = ExtractOptions("resnet18", "random")
        resolve_settings(options)
        assert "torch" not in sys.modules
        from extract.networks.network import load_network
        load_network(options, "cpu")
        assert not {"timm", "torchvision", "huggingface_hub"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda", "all"])
@pytest.mark.parametrize("name", ["vgg19", "resnet50"])
def test_gpu_features_equal_torchvisions(saved, name, device):
    options, expected = saved(name)
    assert_equal_in_float16(load_network(options, device)(photographs(2)), expected["fc7"])
    network = load_network(replace(options, precision="auto"), device)
    assert network.settings.precision == "fp16"
    order = np.random.default_rng(0).integers(2, size=network.batch_frames + 3)
    features = network(photographs(2)[order])
    assert cosines(features, expected["fc7"][order]).min() > 0.999
    nearest = np.argmax([cosines(features, row[None]) for row in expected["fc7"]], axis=0)
    assert np.array_equal(nearest, order)


@pytest.mark.gpu
def test_a_timm_network_on_the_gpu_is_close_to_the_cpus():
    options = ExtractOptions("dinov2-small", "random")
    expected = load_network(replace(options, precision="fp32"), "cpu")(photographs(2))
    assert cosines(load_network(options, "cuda")(photographs(2)), expected).min() > 0.999
