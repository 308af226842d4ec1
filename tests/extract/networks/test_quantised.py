import hashlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from extract.errors import InputError
from extract.networks import calibration, network
from extract.networks.backbones import options_for, resolve_settings
from extract.networks.calibration_pictures import calibration_picture
from extract.networks.devices import has_fused_operators
from extract.networks.quantised import _round_kernels
from extract.settings import ExtractOptions
from tests.extract.networks.references import photographs

EIGHT_BIT = ExtractOptions("resnet18", "random", precision="8bit")


def test_the_calibration_pictures_never_change():
    pictures = np.stack([calibration_picture(index, 224) for index in range(6)])
    assert hashlib.sha256(pictures.data).hexdigest()[:16] == "b0e5a3cca728d65e"


def test_the_calibration_never_changes_and_is_measured_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = resolve_settings(EIGHT_BIT)
    assert settings.precision == "int8-v1-945a39aa"
    monkeypatch.setattr(calibration, "_measure_levels", None)
    assert resolve_settings(options_for(settings)) == settings


def test_8bit_features_are_a_kind_of_their_own():
    floats = resolve_settings(replace(EIGHT_BIT, precision="auto"))
    assert resolve_settings(EIGHT_BIT).differences(floats)


def test_handing_rounding_errors_on_beats_rounding_each_weight():
    weight = torch.from_numpy(np.random.default_rng(0).uniform(-120, 120, (64, 3, 3, 3))).float()
    images = torch.from_numpy(photographs(2)).permute(0, 3, 1, 2).float()
    integers, lost = _round_kernels(weight)
    ours, nearest = (functional.conv2d(images, weight - w) for w in (integers, weight.round()))
    assert ours.norm() < 0.6 * nearest.norm()
    torch.testing.assert_close(lost, (weight - integers).sum((2, 3)), atol=1e-3, rtol=0)


def test_other_backbones_are_refused():
    with pytest.raises(InputError, match=r"8bit works with vgg16.*not dinov2-small"):
        resolve_settings(replace(EIGHT_BIT, backbone="dinov2-small"))


def test_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(network, "choose_devices", lambda name: [torch.device(name)])
    with pytest.raises(InputError, match="--device cpu"):
        network.load_network(EIGHT_BIT, "cuda")


@pytest.mark.skipif(not has_fused_operators(), reason="needs oneDNN on x86")
def test_a_cpu_without_vnni_is_refused_and_runs_auto_in_fp32():
    script = """if True:
        from extract.networks.network import ExtractOptions, load_network
        print(load_network(ExtractOptions("resnet18", "random"), "cpu").settings.precision)
        load_network(ExtractOptions("resnet18", "random", precision="8bit"))
    """
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert result.stdout == "fp32\n"
    assert "InputError: --precision 8bit needs an x86 CPU with the VNNI" in result.stderr
