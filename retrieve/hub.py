"""Pretrained transformers models, from the model hub or a folder. None of their files can run."""

import logging
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from extract.errors import InputError, first_line
from extract.networks.weights import hub_client
from milhead.labels.wording import first_few

logger = logging.getLogger(__name__)

_WANTED = [
    "*.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "model.safetensors",
    "model-*.safetensors",
]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]


def model_folder(name_or_folder: str, option: str) -> Path:
    """Where the model's files are. One that was downloaded before costs no request.

    `option` is the command-line option that names the model.
    """
    require_extra()
    folder = Path(name_or_folder).expanduser()
    if not folder.exists():
        folder = _snapshot(name_or_folder, option)
    if not _is_whole(folder):
        raise InputError(
            f"{name_or_folder} has no config.json and model.safetensors. Give {option} a model as "
            "transformers saves it; pickled weights are never loaded"
        )
    return folder


def require_extra() -> None:
    """Fail before the work, not in the middle of it."""
    if find_spec("transformers") is None:
        raise InputError(
            "This needs the retrieve extra. In milhead's folder, run: pip install '.[retrieve]'"
        )


def transformers() -> ModuleType:
    """The library, without its progress bars and reports."""
    require_extra()
    hub_client()  # It shares that library's switch for telemetry.
    import transformers as library

    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def load_pretrained(auto_class_name: str, folder: Path, option: str) -> Any:
    """The model in `folder`, through such a class as AutoModel, ready for inference."""
    auto_class = getattr(transformers(), auto_class_name)
    try:
        model, report = auto_class.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(
            f"The model in {folder} cannot be loaded ({first_line(error)}). "
            f"Give another with {option}"
        ) from error
    # The library fills missing weights with random ones. BERT's pooler is never used.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(
            f"The model in {folder} has no weights for {first_few(missing)}. "
            f"Fetch it again, or give another with {option}"
        )
    return model.eval()


def _snapshot(name: str, option: str) -> Path:
    hub = hub_client()

    def fetch(*, local_files_only: bool) -> Path:
        return Path(
            hub.snapshot_download(
                name,
                allow_patterns=_WANTED,
                ignore_patterns=_UNWANTED,
                local_files_only=local_files_only,
            )
        )

    with suppress(OSError, ValueError):
        if _is_whole(folder := fetch(local_files_only=True)):
            return folder
    try:
        # Asked first because it fails at once and says why, where a download retries.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"))
        logger.info("Downloading %s, once", name)
        return fetch(local_files_only=False)
    except Exception as error:  # Each version of the client raises its HTTP library's errors.
        raise InputError(
            f"{name} is no folder, and could not be downloaded from the model hub "
            f"({first_line(error)}). Give {option} a model's name or its folder"
        ) from error


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))
