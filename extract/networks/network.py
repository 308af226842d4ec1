"""Frames in, features out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from extract.errors import InputError
from extract.networks.backbones import Checkpoint
from extract.networks.devices import choose_devices, fastest_float
from extract.networks.models import build_model
from extract.networks.quantised import has_exact_8bit
from extract.networks.runners import CpuRunner, GpuRunner, is_out_of_memory, no_memory_error
from extract.networks.threads import CoreThreads
from extract.settings import ExtractOptions, FeatureSettings

_PRECISION_NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


class FeatureNetwork:
    """A loaded backbone: call it on uint8 frames [n, size, size, 3] for float16 [n, dim].

    A value beyond float16's range comes back as infinity, in its own frame's row alone.
    """

    def __init__(self, settings: FeatureSettings, runners: Sequence[CpuRunner | GpuRunner]) -> None:
        self.settings = settings
        self.feature_dim = runners[0].model.feature_dim
        self.batch_frames = sum(runner.batch_frames for runner in runners)
        """The best number of frames for one call. Any number works."""
        self._runners = runners
        self._threads = ThreadPoolExecutor(len(runners), thread_name_prefix="device")

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        size = self.settings.preprocessing.geometry.size_pixels
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (size, size, 3):
            raise ValueError(
                f"expected uint8 [n, {size}, {size}, 3], not {pixels.dtype} {list(pixels.shape)}"
            )
        if not len(pixels):
            return np.empty((0, self.feature_dim), np.float16)
        frames = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        if len(self._runners) == 1:
            return self._runners[0](frames)
        shares = frames.chunk(len(self._runners))
        results = self._threads.map(lambda run, share: run(share), self._runners, shares)
        return np.concatenate(list(results))


def load_network(options: ExtractOptions, device: str | None = None) -> FeatureNetwork:
    """The network on the named device; by default one GPU if there is one, with "all" every GPU."""
    devices = _8bit_devices(device) if options.precision == "8bit" else choose_devices(device)
    checkpoint = Checkpoint(options)
    dtype = torch.float32 if options.precision == "fp32" else fastest_float(devices[0])
    if dtype == torch.float32 and devices[0].type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # Its default keeps no more digits than fp16.
    runners = [_load_runner(checkpoint, device, dtype) for device in devices]
    return FeatureNetwork(checkpoint.settings(_PRECISION_NAMES[dtype]), runners)


def load_module(options: ExtractOptions) -> torch.nn.Module:
    """A trainable float32 module from normalised images [n, 3, size, size] to the chosen layer."""
    from extract.networks import timm_modules

    return timm_modules.load_module(Checkpoint(options))


def _8bit_devices(name: str | None) -> list[torch.device]:
    devices = choose_devices(name or "cpu")
    if devices[0].type != "cpu":
        raise InputError(
            f"--precision 8bit runs on the CPU, not on {devices[0]}. "
            "Use --precision auto on a GPU, or --device cpu"
        )
    if not has_exact_8bit():
        raise InputError(
            "--precision 8bit needs an x86 CPU with the VNNI instructions, which this machine "
            "lacks. Extract with --precision auto; a model trained on 8-bit features needs such "
            "a CPU to tag new videos"
        )
    return devices


def _load_runner(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype
) -> CpuRunner | GpuRunner:
    if device.type == "cpu":
        threads = CoreThreads()
        return CpuRunner(build_model(checkpoint, device, dtype, threads.map), threads)
    try:
        return GpuRunner(build_model(checkpoint, device, dtype), device)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise no_memory_error(device) from error
        raise
