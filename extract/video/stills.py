"""From a picture's file to the network's input, looking as it does in a viewer."""

import functools
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from extract.errors import InputError
from extract.settings import Geometry
from extract.video.container import MAX_PIXELS, open_file
from extract.video.cropping import cut_input, plan_resize
from extract.video.discovery import VIDEO_SUFFIXES

STILL_SECONDS = 1.0
"""The duration that a still is given, as is any video of one frame in a user's own shard."""
MAX_JPEG_PIXELS = 16384 * 16384
"""Higher than for other pictures, because a JPEG is decoded at a reduced size."""

# Only these are tried: some of Pillow's others, such as EPS, hand the file to an interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
# A reduced JPEG keeps this many times the size needed, so that resizing still decides its look.
_OVERSAMPLING = 2
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS // 2  # Pillow refuses from twice this.


def read_still(path: Path, geometry: Geometry) -> tuple[NDArray[np.uint8], tuple[int, int]]:
    """The input, as `cut_input` gives it, and the width and height at which the picture is shown.

    Its errors are `InputError`s that give the reason; the caller names the file.
    """
    with io.BufferedReader(open_file(path)) as file, warnings.catch_warnings(action="ignore"):
        try:
            image, (width, height), scale = _load(file, geometry)
        except Image.DecompressionBombError as error:
            raise _too_large("it is too large") from error
        except UnidentifiedImageError as error:
            raise InputError(_why_unknown(path.suffix.lower())) from error
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise InputError(f"the picture is damaged or cut short ({error})") from error
        orientation, profile = _orientation(image), image.info.get("icc_profile")
        image = _opaque(image)
    rows, columns, *size = plan_resize(width, height, 1.0, geometry)
    box = columns.start * scale, rows.start * scale, columns.stop * scale, rows.stop * scale
    image = image.resize((size[0], size[1]), Image.Resampling[geometry.interpolation.upper()], box)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        width, height = (height, width) if orientation >= 5 else (width, height)
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
    image = transform.apply(image) if transform else image.convert("RGB")
    return cut_input(np.asarray(image), geometry), (width, height)


def _load(file: IO[bytes], geometry: Geometry) -> tuple[Image.Image, tuple[int, int], float]:
    """The first frame, its full size, and the share of that at which it was decoded."""
    image = Image.open(file, formats=_readable_formats())
    size = image.size
    least = _OVERSAMPLING * max(geometry.size_pixels, geometry.short_side_pixels or 0)
    if reduced := image.draft(None, (least, least)):  # Only a JPEG can be.
        image.load()
        return image, size, reduced[1][2] / size[0]
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_large(f"it is {size[0]}x{size[1]}")
    image.load()  # Turns a TIFF by itself, which changes its size.
    return image, image.size, 1.0


@functools.cache
def _readable_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # A viewer shows a picture whose EXIF is broken as it is stored.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _opaque(image: Image.Image) -> Image.Image:
    """As 8-bit grey, RGB or CMYK, with white behind what is transparent."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise InputError(
                "its values are floating-point, signed or 32-bit, so it has no fixed look. "
                "Save it with 8 or 16 bits"
            )
        return Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        front = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or does not fit the picture."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith("sRGB"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _too_large(fact: str) -> InputError:
    return InputError(
        f"{fact}, and the limit is {MAX_PIXELS:,} pixels (8192x8192), or for a JPEG "
        f"{MAX_JPEG_PIXELS:,} (16384x16384). Scale it down first"
    )


def _why_unknown(suffix: str) -> str:
    if suffix in (".heic", ".heif"):
        return "HEIC pictures cannot be read. Export it as JPEG or PNG first"
    if suffix in VIDEO_SUFFIXES - {".gif"}:
        return "it is a video, not a picture. Give it to --videos"
    return f"it is not a picture ({', '.join(_readable_formats())}), or its header is damaged"
