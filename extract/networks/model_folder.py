"""What extraction needs of a model's folder, so that `--weights` can name one."""

import json
from pathlib import Path

from extract.errors import InputError
from extract.settings import FeatureSettings

INDEX = "model.json"


def read_model_folder(folder: Path) -> tuple[FeatureSettings, Path | None]:
    """The settings of the model's features and, if it is fine-tuned, its weights file."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        stored, name = index["settings"], index["files"].get("backbone")
        path = folder / Path(name).name if name else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{folder} is a folder, but has no readable {INDEX}. "
            "--weights takes a model that `milhead finetune-e2e` made, or a state dict"
        ) from error
    if stored is None:
        raise InputError(
            f"The model in {folder} was trained on features from other software, so it names no "
            "network. Leave --weights out, or give a state dict"
        )
    return FeatureSettings.from_json(stored), path
