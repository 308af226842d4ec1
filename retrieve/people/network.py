"""Frames in, people's boxes out."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from extract.networks.threads import CoreThreads
from retrieve import hub
from retrieve.people.detections import Detections
from retrieve.people.options import PeopleOptions


class PersonDetector:
    """Call it on uint8 frames [n, size, size, 3] and their shown width over height."""

    def __init__(self, folder: Path, options: PeopleOptions, device: torch.device) -> None:
        self._model = hub.load_pretrained("AutoModelForObjectDetection", folder, "--detector")
        self._processor = hub.transformers().AutoImageProcessor.from_pretrained(folder)
        self._threads = CoreThreads()
        self.batch_frames = 4 * self._threads.count

    def __call__(self, pixels: NDArray[np.uint8], aspect: float) -> list[Detections]:
        size = pixels.shape[1]
        shape = {"height": round(size / max(aspect, 1)), "width": round(size * min(aspect, 1))}

        def detect(frame: NDArray[np.uint8]) -> Detections:
            outputs = self._model(**self._processor(frame, size=shape, return_tensors="pt"))
            [found] = self._processor.post_process_object_detection(outputs, 0.1)
            kept = found["labels"] == self._model.config.label2id["person"]
            return Detections(
                found["boxes"][kept].clip(0, 1).numpy(), found["scores"][kept].numpy()
            )

        return list(self._threads.map(detect, pixels))
