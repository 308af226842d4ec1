"""Kills and torchrun, with real processes."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from extract.errors import InputError
from milhead.finetuning import finetune_e2e
from milhead.model_files import load_model
from milhead.options import FinetuneOptions

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs SIGKILL and the lo interface"
)

ROOT = Path(__file__).parents[3]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# Two steps an epoch: of five videos, and of one, which leaves the second process without a bag.
OPTIONS = FinetuneOptions(epochs=3, batch_frames=25, precision="fp32", rate_factor=0.2)
KILLED_IN_MID_EPOCH = f"""
import os, signal, sys
from milhead.finetuning import running
from milhead.options import FinetuneOptions

def on_step(progress):
    if progress.epoch == 2:
        os.kill(os.getpid(), signal.SIGKILL)

running.SAVE_EVERY_SECONDS, running._MOST_SAVING_SHARE = 0, float("inf")
running.finetune_e2e(
    init=sys.argv[1], out=sys.argv[2], options={OPTIONS!r}, device="cpu", workers=1, on_step=on_step
)
"""


def weights(folder):
    parts = [*folder.glob("backbone-*"), *folder.glob("head-*")]
    return {name: tensor for part in parts for name, tensor in load_file(part).items()}


def finetune(model, out, options=OPTIONS, **more):
    return finetune_e2e(
        init=model.folder, out=out, options=options, device="cpu", workers=1, **more
    )


@pytest.fixture(scope="module")
def undisturbed(model, tmp_path_factory):
    result = finetune(model, tmp_path_factory.mktemp("undisturbed")).model
    assert result.training.chosen.epoch == 3
    return result


def test_a_killed_run_resumes_to_the_weights_of_an_undisturbed_one(model, undisturbed, tmp_path):
    command = [sys.executable, "-c", KILLED_IN_MID_EPOCH, model.folder, tmp_path]
    assert subprocess.run(command, cwd=ROOT, env=ENVIRONMENT).returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="unfinished run with other options"):
        finetune(model, tmp_path, replace(OPTIONS, seed=1))
    steps = []
    resumed = finetune(model, tmp_path, on_step=steps.append).model
    assert [step.epoch for step in steps] == [2, 3, 3]
    torch.testing.assert_close(weights(tmp_path), weights(undisturbed.folder), atol=0, rtol=0)
    assert resumed.training.history == undisturbed.training.history


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_processes_under_torchrun_match_one(model, undisturbed, tmp_path, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    options = f"--epochs 3 --batch-frames 25 --precision fp32 --rate-factor 0.2 --device {device}"
    command = [sys.executable, *launch.split(), "cli.py", "finetune-e2e", *options.split()]
    command += ["--init", model.folder, "--out", tmp_path]
    done = subprocess.run(
        command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Validation mAP") == 1
    tolerance = 1e-5 if device == "cpu" else 1e-2
    torch.testing.assert_close(
        weights(tmp_path), weights(undisturbed.folder), atol=tolerance, rtol=0
    )
    losses = [
        [p.loss for p in each.training.history] for each in (load_model(tmp_path), undisturbed)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=10 * tolerance)
