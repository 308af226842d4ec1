"""Frames in, people's boxes out."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from extract.errors import InputError
from extract.networks.devices import fastest_float
from extract.networks.runners import is_out_of_memory, no_memory_error
from extract.networks.threads import CoreThreads
from retrieve import hub
from retrieve.people.detections import LEAST_SCORE, Detections
from retrieve.people.fast_detr import accelerate
from retrieve.people.options import DETECTOR_OPTION, PeopleOptions

logger = logging.getLogger(__name__)

_STRIDE_PIXELS = 32
_CPU_FRAMES_A_CORE = 4
_GPU_BATCH_FRAMES = 32


class PersonDetector:
    """Call it on uint8 frames [n, size, size, 3] and their shown width over height."""

    def __init__(self, folder: Path, options: PeopleOptions, device: torch.device) -> None:
        self._model = hub.load_pretrained("AutoModelForObjectDetection", folder, DETECTOR_OPTION)
        self._person_labels = _person_labels(self._model.config.id2label, options.detector)
        self._processor = _load_processor(folder, options.detector)
        self._size_pixels, self._device = options.size_pixels, device
        self._threads = CoreThreads() if device.type == "cpu" else None
        self._model.float()
        try:
            accelerate(self._model, device, fastest_float(device))
            self._model.to(device)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise no_memory_error(device) from error
            raise
        self._gpu_frames = _GPU_BATCH_FRAMES
        self.batch_frames = (
            _CPU_FRAMES_A_CORE * self._threads.count if self._threads else _GPU_BATCH_FRAMES
        )
        """The best number of frames for one call. Any number works."""

    def __call__(self, pixels: NDArray[np.uint8], aspect: float) -> list[Detections]:
        if self._threads is None:
            return self._detect_in_batches(pixels, aspect)
        # One frame a core, so that a frame's boxes never depend on its batch.
        found = self._threads.map(lambda frame: self._detect(frame[None], aspect), pixels)
        return [detections for [detections] in found]

    def _detect_in_batches(self, pixels: NDArray[np.uint8], aspect: float) -> list[Detections]:
        found: list[Detections] = []
        while len(found) < len(pixels):
            batch = pixels[len(found) :][: self._gpu_frames]
            try:
                found += self._detect(batch, aspect)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise no_memory_error(self._device) from error
                self._gpu_frames = len(batch) // 2
                logger.info("%s is out of memory; trying %d frames", self._device, self._gpu_frames)
        return found

    @torch.inference_mode()
    def _detect(self, pixels: NDArray[np.uint8], aspect: float) -> list[Detections]:
        frames = torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2)
        size = self._processor.size
        if not size.get("height"):  # Otherwise it was trained on one shape, squeezed as ours are.
            size = input_size(self._size_pixels, aspect)
        inputs = self._processor(
            frames, size=size, do_resize=True, do_pad=False, return_tensors="pt"
        )
        outputs = self._model(pixel_values=inputs["pixel_values"])
        found = self._processor.post_process_object_detection(outputs, threshold=LEAST_SCORE)
        return [self._people(objects) for objects in found]

    def _people(self, objects: dict[str, torch.Tensor]) -> Detections:
        boxes, scores, labels = (
            objects[key].cpu().numpy() for key in ("boxes", "scores", "labels")
        )
        boxes = boxes.clip(0, 1)
        kept = np.isin(labels, self._person_labels) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return Detections(boxes[kept], scores[kept])


def input_size(size_pixels: int, aspect: float) -> dict[str, int]:
    """The picture's own shape, in whole cells of a backbone's last map, so that shapes are few."""
    sides = {"height": size_pixels / max(aspect, 1), "width": size_pixels * min(aspect, 1)}
    return {
        name: _STRIDE_PIXELS * max(round(side / _STRIDE_PIXELS), 1) for name, side in sides.items()
    }


def _person_labels(names: dict[int, str], detector: str) -> list[int]:
    labels = [label for label, name in names.items() if str(name).casefold() == "person"]
    if not labels:
        raise InputError(
            f'{detector} has no label "person"; its first labels are {list(names.values())[:5]}. '
            f"Give {DETECTOR_OPTION} one that has, such as {PeopleOptions.detector}"
        )
    return labels


def _load_processor(folder: Path, detector: str) -> Any:
    auto_class = hub.transformers().AutoImageProcessor
    refusal = (
        f"{detector} has no preprocessor_config.json of an object detector. "
        f"Save its image processor beside it, or give another with {DETECTOR_OPTION}"
    )
    try:
        processor = auto_class.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(refusal) from error
    if not hasattr(processor, "post_process_object_detection"):
        raise InputError(refusal)
    return processor
