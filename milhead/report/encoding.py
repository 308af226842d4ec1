"""The page's data as bytes. What is measured against the size limit is what gets written."""

import base64
import io

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from PIL import Image

_WEBP_QUALITY = 55


def to_bytes(text: str) -> bytes:
    """UTF-8, in which a byte of a file name that was not text becomes a question mark."""
    return text.encode(errors="replace")


def to_json(value: object) -> bytes:
    """JSON that can stand inside a script element, whatever its strings hold."""
    text = htmlsafe_json_dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return to_bytes(text)


def to_webp(pixels: np.ndarray) -> str:
    """RGB [height, width, 3] as WebP, in base64."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", quality=_WEBP_QUALITY, method=2)
    return base64.b64encode(buffer.getvalue()).decode()
