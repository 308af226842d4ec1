"""Running a model over frames: one frame a core on the CPU, and in large batches on a GPU."""

import logging
import math

import numpy as np
import torch
from torch import Tensor

from extract.errors import InputError
from extract.networks.models import Model
from extract.networks.threads import CoreThreads

logger = logging.getLogger(__name__)

_LINEAR_ROWS = 32
_GPU_BATCH_FRAMES = {"cuda": 128, "mps": 32}
_GPU_BATCHES_A_CALL = 4


class CpuRunner:
    """Every operator sees one fixed shape, so a frame's features never depend on its batch."""

    def __init__(self, model: Model, threads: CoreThreads) -> None:
        self.model, self._threads = model, threads
        self.batch_frames = _LINEAR_ROWS * math.ceil(8 * threads.count / _LINEAR_ROWS)

    def __call__(self, pixels: Tensor) -> np.ndarray:
        features = np.empty((len(pixels), self.model.feature_dim), np.float16)
        for first in range(0, len(pixels), self.batch_frames):
            frames = pixels[first : first + self.batch_frames].split(1)
            rows = list(self._threads.map(self.model.trunk, frames))
            for start in range(0, len(rows), _LINEAR_ROWS):
                finished = self._finish(rows[start : start + _LINEAR_ROWS])
                features[first + start :][: len(finished)] = finished
        return features

    def _finish(self, frames: list[Tensor]) -> np.ndarray:
        """The linear layers, whose weights are too large to read once for every frame."""
        # Even copies go to our threads: on the caller's, torch would wake an OpenMP team.
        submit, count = self._threads.submit, len(frames)
        rows = submit(torch.cat, frames + frames[:1] * (_LINEAR_ROWS - count)).result()
        for blocks in self.model.linear_layers:
            outputs = [submit(block, rows) for block in blocks]
            rows = submit(torch.cat, [output.result() for output in outputs], dim=1).result()
        return submit(rows[:count].half).result().numpy()


class GpuRunner:
    """A call holds several batches, so that each is uploaded while the one before computes."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.model, self._device = model, device
        self._batch_size = _GPU_BATCH_FRAMES.get(device.type, 32)
        self.batch_frames = _GPU_BATCHES_A_CALL * self._batch_size
        self._uploads = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, pixels: Tensor) -> np.ndarray:
        while True:
            try:
                with torch.inference_mode():
                    batches = pixels.split(self._batch_size)
                    return torch.cat([self._run(batch) for batch in batches]).cpu().numpy()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if min(self._batch_size, len(pixels)) == 1:
                    raise no_memory_error(self._device) from error
            self._batch_size = min(self._batch_size, len(pixels)) // 2
            logger.info("%s is out of memory; trying batches of %d", self._device, self._batch_size)

    def _run(self, pixels: Tensor) -> Tensor:
        rows = self.model.trunk(self._upload(pixels))
        for [layer] in self.model.linear_layers:
            rows = layer(rows)
        return rows.half()

    def _upload(self, pixels: Tensor) -> Tensor:
        if self._uploads is None:
            return pixels.to(self._device)
        computing = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._uploads):
            pixels = pixels.pin_memory().to(self._device, non_blocking=True)
        computing.wait_stream(self._uploads)
        pixels.record_stream(computing)
        return pixels


def is_out_of_memory(error: RuntimeError) -> bool:
    """Apple's backend raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def no_memory_error(device: torch.device) -> InputError:
    return InputError(
        f"{device} has too little free memory for the network and one frame. "
        "Free some, or choose another --device or a smaller --backbone"
    )
