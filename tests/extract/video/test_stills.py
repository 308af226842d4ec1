import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFilter, ImageOps, JpegImagePlugin

from extract.errors import InputError
from extract.settings import Geometry
from extract.video.stills import read_still
from tests.extract.video.test_picture import first_frame, mean_error
from tests.videos import draw_frame, render_video

SQUEEZED, CROPPED = Geometry(32), Geometry(32, 37, "bicubic")
TEN = Geometry(32, 37, ten_crops=True)
PICTURE = Image.fromarray(draw_frame(1234)).filter(ImageFilter.GaussianBlur(1))


def saved(path, image=PICTURE, **options):
    image.save(path, **options)
    return path


def squeezed(image):
    return np.asarray(image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR))


@pytest.mark.parametrize("size", [(96, 64), (65, 99), (20, 20)])
def test_crops_are_exactly_those_of_torchvision(tmp_path, size):
    from torchvision import transforms

    image = PICTURE.resize(size)
    path = saved(tmp_path / "a.png", image)
    expected = transforms.TenCrop(32)(transforms.Resize(37)(image))
    assert np.array_equal(read_still(path, TEN)[0], np.stack(expected))
    assert np.array_equal(read_still(path, Geometry(32, 37))[0], expected[4])


@pytest.mark.parametrize("geometry", [SQUEEZED, CROPPED, TEN])
def test_a_still_looks_like_the_same_picture_in_a_video(tmp_path, geometry):
    video = render_video(tmp_path / "a.mp4", frame_count=1, first_number=1234)
    shown = first_frame(video, Geometry(96))
    still = saved(tmp_path / "a.png", Image.fromarray(shown).resize((96, 64)))
    assert mean_error(read_still(still, geometry)[0], first_frame(video, geometry)) < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(saved(tmp_path / "reference.png", exif=exif)) as reference:
        expected = ImageOps.exif_transpose(reference)
    pixels, shown_size = read_still(path, SQUEEZED)
    assert mean_error(pixels, squeezed(expected)) < 6
    assert shown_size == expected.size


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("1", "png"), ("P", "png"), ("P", "gif"), ("CMYK", "jpg"), ("RGB", "bmp")],
)
def test_every_mode_keeps_its_colours(tmp_path, mode, suffix):
    image = PICTURE.convert(mode)
    pixels, _ = read_still(saved(tmp_path / f"a.{suffix}", image, quality=95), SQUEEZED)
    assert mean_error(pixels, squeezed(image)) < 2


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    grey = PICTURE.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    pixels, _ = read_still(saved(tmp_path / f"a.{suffix}", deep), SQUEEZED)
    assert np.array_equal(pixels, squeezed(grey))


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("RGBA", (200, 0, 0, 0), {}, (255, 255, 255)),
        ("RGBA", (0, 0, 255, 128), {}, (127, 127, 255)),
        ("LA", (0, 51), {}, (204, 204, 204)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
    ],
)
def test_what_is_transparent_shows_white(tmp_path, mode, colour, options, expected):
    path = saved(tmp_path / "a.png", Image.new(mode, (9, 9), colour), **options)
    assert (read_still(path, SQUEEZED)[0] == expected).all()


def test_a_colour_profile_is_followed_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for profile, channels in (swapped, slice(None, None, -1)), (b"broken", slice(None)):
        pixels, _ = read_still(saved(tmp_path / "a.png", icc_profile=profile), SQUEEZED)
        assert mean_error(pixels, squeezed(PICTURE)[..., channels]) < 1


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    frames = [Image.new("RGB", (9, 9), colour) for colour in ("red", "blue")]
    path = saved(tmp_path / f"a.{suffix}", frames[0], save_all=True, append_images=frames[1:])
    assert mean_error(read_still(path, SQUEEZED)[0], np.array([255, 0, 0])) < 3


def test_a_large_jpeg_is_decoded_small_and_looks_the_same(tmp_path, monkeypatch):
    large, sizes = PICTURE.resize((1203, 805)), set()
    path, load = saved(tmp_path / "a.jpg", large, quality=95), JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda self: sizes.add(self.size) or load(self)
    )
    pixels, shown_size = read_still(path, SQUEEZED)
    assert (sizes, shown_size) == ({(151, 101)}, (1203, 805))
    assert mean_error(pixels, squeezed(large)) < 1.5


@pytest.mark.parametrize("size", [(1, 1), (9000, 1), (1, 9000)])
def test_extreme_shapes_are_read(tmp_path, size):
    path = saved(tmp_path / "a.png", Image.new("L", size, 7))
    assert all((read_still(path, each)[0] == 7).all() for each in (SQUEEZED, CROPPED, TEN))


def encoded(kind, image=PICTURE):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def bmp_claiming(side):
    data = encoded("BMP")
    return data[:18] + struct.pack("<ii", side, side) + data[26:]


BAD = {
    "cut.jpg": (encoded("JPEG")[:-300], "cut short"),
    "cut.png": (encoded("PNG")[:-300], "cut short"),
    "empty.jpg": (b"", "empty"),
    "page.jpg": (b"<html>", "not a picture"),
    "program.jpg": (encoded("EPS"), "not a picture"),
    "phone.HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*JPEG"),
    "clip.mp4": (b"\0\0\0\x18ftypisom", "--videos"),
    "depth.tif": (encoded("TIFF", PICTURE.convert("F")), "floating-point"),
    "large.bmp": (bmp_claiming(9000), "9000x9000.*limit"),
    "huge.bmp": (bmp_claiming(60_000), "limit"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_fails_with_its_reason(tmp_path, name):
    (tmp_path / name).write_bytes(BAD[name][0])
    with pytest.raises(InputError, match=BAD[name][1]):
        read_still(tmp_path / name, SQUEEZED)
