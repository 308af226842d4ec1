"""A pretrained person detector. Importing this, and `detector_digest`, cost no torch."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from extract.networks.memo import file_version, remembered
from retrieve import hub
from retrieve.people.options import DETECTOR_OPTION, PeopleOptions

if TYPE_CHECKING:
    from retrieve.people.network import PersonDetector


def load_detector(options: PeopleOptions, device: str | None = None) -> "PersonDetector":
    """The detector on the named device; by default one GPU if there is one."""
    from extract.networks.devices import choose_device
    from retrieve.people.network import PersonDetector

    return PersonDetector(
        hub.model_folder(options.detector, DETECTOR_OPTION), options, choose_device(device)
    )


def detector_digest(options: PeopleOptions) -> str:
    """Identifies the detector's files, wherever they lie. Stored caches hold it."""
    folder = hub.model_folder(options.detector, DETECTOR_OPTION)
    paths = sorted([*folder.glob("*config.json"), *folder.glob("model*.safetensors")])
    return hashlib.sha256(" ".join(map(_file_digest, paths)).encode()).hexdigest()[:16]


def _file_digest(path: Path) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return remembered(["file", str(path.resolve()), file_version(path)], compute)
