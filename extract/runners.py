"""Running a model over frames: one frame a core on the CPU, and in large batches on a GPU."""

import ctypes
import logging
import math
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from extract.cores import usable_cores
from extract.errors import InputError
from extract.models import Model

logger = logging.getLogger(__name__)

_LINEAR_ROWS = 32
_GPU_BATCH_FRAMES = {"cuda": 128, "mps": 32}
_GPU_BATCHES_A_CALL = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


class CoreThreads(ThreadPoolExecutor):
    """A thread for each core, in which torch uses no further threads.

    With no OpenMP team there is no barrier to spin at while a decoder has one of the cores,
    and no sum whose order depends on the number of cores.
    """

    def __init__(self) -> None:
        _keep_freed_memory()
        callers_count = torch.get_num_threads()
        self.count = min(usable_cores(), callers_count)
        super().__init__(self.count, thread_name_prefix="network")
        everyone = threading.Barrier(self.count)

        def start(_: int) -> None:
            torch.get_num_threads()  # A thread's first call resets its count to the process's.
            torch.set_num_threads(1)
            torch.set_grad_enabled(False)
            everyone.wait()

        try:
            list(self.map(start, range(self.count)))
        except BaseException:
            everyone.abort()
            raise
        finally:
            torch.set_num_threads(callers_count)


def _keep_freed_memory() -> None:
    """Stop glibc giving each feature map back to the kernel, only to fault it in again."""
    tuned_by_user = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned_by_user:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


class CpuRunner:
    """Every operator sees one fixed shape, so a frame's features never depend on its batch."""

    def __init__(self, model: Model, threads: CoreThreads) -> None:
        self.model, self._threads = model, threads
        self.batch_frames = _LINEAR_ROWS * math.ceil(8 * threads.count / _LINEAR_ROWS)

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._run(batch) for batch in pixels.split(self.batch_frames)])

    def _run(self, pixels: Tensor) -> Tensor:
        rows = list(self._threads.map(self.model.trunk, pixels.split(1)))
        starts = range(0, len(rows), _LINEAR_ROWS)
        return torch.cat([self._finish(rows[start : start + _LINEAR_ROWS]) for start in starts])

    def _finish(self, frames: list[Tensor]) -> Tensor:
        """The linear layers, whose weights are too large to read once for every frame."""
        rows = torch.cat(frames)
        if self.model.linear_layers:
            rows = functional.pad(rows, (0, 0, 0, _LINEAR_ROWS - len(rows)))
        for blocks in self.model.linear_layers:
            outputs = [self._threads.submit(partial(block, rows)) for block in blocks]
            rows = torch.cat([output.result() for output in outputs], dim=1)
        return rows[: len(frames)].half()


class GpuRunner:
    """A call holds several batches, so that each is uploaded while the one before computes."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.model, self._device = model, device
        self._batch_size = _GPU_BATCH_FRAMES.get(device.type, 32)
        self.batch_frames = _GPU_BATCHES_A_CALL * self._batch_size
        self._uploads = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, pixels: Tensor) -> Tensor:
        while True:
            try:
                with torch.inference_mode():
                    batches = pixels.split(self._batch_size)
                    return torch.cat([self._run(batch) for batch in batches]).cpu()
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
