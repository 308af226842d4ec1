"""State dicts: finding, reading, inventing and identifying them."""

import hashlib
import logging
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np

from extract.cores import usable_cores
from extract.errors import InputError, first_line

logger = logging.getLogger(__name__)

Tensors = dict[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.", "backbone.")
_TIMM_VGG_LAYERS = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}
_DIGEST_CHUNK_VALUES = 1 << 20


def hub_client() -> ModuleType:
    """huggingface_hub, without its telemetry."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The caller may have imported it before us.
    return huggingface_hub


def hub_file(backbone: str, repository: str, filename: str) -> Path:
    """A file of the model hub. One that was downloaded before costs no request."""
    hub = hub_client()
    cached = hub.try_to_load_from_cache(repository, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Asked first because it fails at once and says why, where a download retries.
        size_bytes = hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename)).size or 0
        logger.info("Downloading %s (%d MB), once", repository, size_bytes // 10**6)
        return Path(hub.hf_hub_download(repository, filename))
    except Exception as error:  # Each version of the client raises its HTTP library's errors.
        raise InputError(
            f"the weights of {backbone} could not be downloaded from {repository} on the model "
            f"hub ({first_line(error)}). Give a torchvision or timm state dict with "
            "--weights FILE, or choose another network with --backbone, such as resnet18"
        ) from error


def read_tensors(path: Path) -> Tensors:
    """A state dict's tensors, unwrapped and memory-mapped. Floats become float32."""
    import torch
    from safetensors.torch import load_file

    state: object
    try:
        if path.suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            mappable = zipfile.is_zipfile(path)  # Files from before torch 1.6 are not.
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except Exception as error:  # Unpickling a damaged file can raise anything.
        reason = error.strerror if isinstance(error, OSError) and error.strerror else None
        raise InputError(
            f"{path}: {reason or 'not a file of plain tensors'}. --weights takes a .safetensors "
            "file, or a .pth file written by torch.save(model.state_dict(), path)"
        ) from error
    for key in _WRAPPER_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    tensors = {
        name: (value.float() if value.is_floating_point() else value).detach().numpy()
        for name, value in (state.items() if isinstance(state, Mapping) else ())
        if isinstance(name, str) and isinstance(value, torch.Tensor)
        if not name.endswith("num_batches_tracked")
    }
    if not tensors:
        raise InputError(f"{path} holds no state dict. Save model.state_dict() for --weights")
    while any(all(name.startswith(prefix) for name in tensors) for prefix in _WRAPPER_PREFIXES):
        tensors = {name.partition(".")[2]: value for name, value in tensors.items()}
    return _with_torchvision_vgg_names(tensors) if "pre_logits.fc2.weight" in tensors else tensors


def _with_torchvision_vgg_names(tensors: Tensors) -> Tensors:
    """timm keeps VGG's linear layers as convolutions, under names of its own."""
    renamed = {}
    for name, value in tensors.items():
        layer, _, kind = name.rpartition(".")
        if layer in _TIMM_VGG_LAYERS:
            name = f"{_TIMM_VGG_LAYERS[layer]}.{kind}"
            value = value.reshape(len(value), -1) if value.ndim > 2 else value
        renamed[name] = value
    return renamed


def shape_mismatch(tensors: Tensors, shapes: Shapes) -> str | None:
    """The first way in which the tensors are not exactly those described."""
    for name, shape in shapes.items():
        if name not in tensors:
            return f"it lacks {name}"
        if tensors[name].shape != shape:
            return f"its {name} has shape {list(tensors[name].shape)}, not {list(shape)}"
    return next((f"it has an extra {name!r}" for name in tensors if name not in shapes), None)


def random_tensors(shapes: Shapes) -> Tensors:
    """Untrained weights that keep activations near 1, the same bits on every machine.

    They come from a bit generator's raw stream, which NumPy promises never to change.
    """
    tensors = {}
    for name, shape in shapes.items():
        count = math.prod(shape)
        words = np.random.PCG64(zlib.crc32(name.encode())).random_raw(count // 8 + 1)
        levels = words.astype("<u8", copy=False).view(np.int8)[:count].reshape(shape)
        centre, half_width = _random_range(name, shape)
        values = np.multiply(levels, np.float32(half_width / 128), dtype=np.float32)
        values += np.float32(centre + half_width / 256)  # The levels average -0.5.
        tensors[name] = values
    return tensors


def _random_range(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if len(shape) > 1:
        return 0.0, math.sqrt(6 / math.prod(shape[1:]))  # He's variance, for ReLU.
    if name.endswith(("bias", "running_mean")):
        return 0.0, 0.02
    if name.endswith(("bn2.weight", "bn3.weight")):
        return 0.4, 0.1  # A weak residual branch, or the variance would double in every block.
    return 1.0, 0.1


def digest_tensors(tensors: Tensors) -> str:
    """Identifies names, shapes and values, whatever file they came from. ValueError on a NaN.

    Stored caches and models hold this digest, so its definition must never change.
    """

    def digest_chunk(chunk: np.ndarray) -> bytes:
        values = chunk.astype("<f4", copy=False)
        if not np.isfinite(values).all():
            raise ValueError("some of its values are not finite")
        return hashlib.sha256(values.data).digest()

    whole = hashlib.sha256()
    chunks = []
    for name in sorted(tensors):
        whole.update(f"{name} {list(tensors[name].shape)}\n".encode())
        values = tensors[name].ravel()
        chunks += np.split(values, range(_DIGEST_CHUNK_VALUES, values.size, _DIGEST_CHUNK_VALUES))
    with ThreadPoolExecutor(usable_cores()) as threads:
        whole.update(b"".join(threads.map(digest_chunk, chunks)))
    return whole.hexdigest()[:16]
