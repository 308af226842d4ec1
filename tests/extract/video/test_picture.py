import io
import subprocess

import av
import numpy as np
import pytest
from PIL import Image

from extract.errors import InputError
from extract.settings import Geometry, Sampling
from extract.video.decoding import VideoReader
from extract.video.picture import PictureConverter
from extract.video.sampling import frames_at
from tests.extract.video.test_decoding import ffmpeg
from tests.videos import render_video

pytestmark = pytest.mark.ffmpeg
SQUEEZED, CROPPED = Geometry(224), Geometry(224, 256)


def first_frame(path, geometry):
    with VideoReader(path) as video:
        return next(video.frames(Sampling(frames_per_second=1), geometry))[1]


def shown_size(path):
    with VideoReader(path) as video:
        next(video.frames(Sampling(), Geometry(8)))
        return video.shown_size_pixels


def first_frame_by_ffmpeg(path, geometry, filters="null"):
    """The ffmpeg program's picture through PIL, with the arithmetic of Resize and CenterCrop."""
    command = ["ffmpeg", "-v", "error", "-i", path, "-vf", filters, "-frames:v", "1"]
    command += ["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    image = Image.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    size, short = geometry.size_pixels, geometry.short_side_pixels
    width, height = (int(short * side / min(image.size)) if short else size for side in image.size)
    image = image.resize((width, height), Image.Resampling[geometry.interpolation.upper()])
    left, top = round((width - size) / 2), round((height - size) / 2)
    return np.asarray(image.crop((left, top, left + size, top + size)))


def mean_error(pixels, expected):
    return np.abs(pixels.astype(float) - expected).mean()


def render_pattern(path, *options, size="320x240"):
    ffmpeg("-f", "lavfi", "-i", f"testsrc2=s={size}", "-frames:v", 1, *options, path)
    return path


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ("320x240", []),
        ("1280x720", []),
        ("240x426", ["-colorspace", "bt709"]),
        ("320x240", ["-pix_fmt", "yuvj420p", "-colorspace", "bt709"]),
        ("320x240", ["-pix_fmt", "yuv422p"]),
        ("320x240", ["-pix_fmt", "yuv444p"]),
        ("320x240", ["-pix_fmt", "yuv420p10le", "-colorspace", "bt2020nc"]),
        ("320x240", ["-pix_fmt", "yuv420p", "-color_range", "pc", "-c:v", "ffv1"]),
        ("320x240", ["-pix_fmt", "gray", "-c:v", "ffv1"]),
        ("320x240", ["-pix_fmt", "pal8", "-c:v", "png"]),
        ("320x240", ["-c:v", "libx264rgb"]),
    ],
)
def test_pixels_match_the_ffmpeg_program_and_pil(tmp_path, size, options):
    path = render_pattern(tmp_path / "a.mkv", *options, size=size)
    assert mean_error(first_frame(path, CROPPED), first_frame_by_ffmpeg(path, CROPPED)) < 0.5


@pytest.mark.parametrize("geometry", [SQUEEZED, Geometry(224, 224, "bicubic"), Geometry(64)])
def test_other_geometries_match_too(tmp_path, geometry):
    path = render_pattern(tmp_path / "a.mp4", size="640x360")
    assert mean_error(first_frame(path, geometry), first_frame_by_ffmpeg(path, geometry)) < 0.5


def test_palette_sent_once_still_colours_the_frames(tmp_path):
    path = render_pattern(tmp_path / "a.avi", "-c:v", "rawvideo", "-pix_fmt", "pal8")
    assert mean_error(first_frame(path, SQUEEZED), first_frame_by_ffmpeg(path, SQUEEZED)) < 0.5


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(("cosine", "sine"), [(1, 0), (0, 1), (-1, 0), (0, -1)])
def test_rotation_and_mirror_are_applied(tmp_path, cosine, sine, mirror):
    def matrix(a, b, c, d):
        return np.array([a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30], ">i4").tobytes()

    path = render_video(tmp_path / "a.mp4", frame_count=1, size=(320, 240), first_number=1234)
    before, _, after = path.read_bytes().rpartition(matrix(1, 0, 0, 1))
    path.write_bytes(before + matrix(cosine * mirror, sine, -sine * mirror, cosine) + after)
    assert mean_error(first_frame(path, CROPPED), first_frame_by_ffmpeg(path, CROPPED)) < 1
    assert shown_size(path) == ((240, 320) if sine else (320, 240))
    with VideoReader(path) as video:
        first, box = frames_at(video.timeline, np.zeros(1)), (0.5, 0.25, 0.75, 0.5)
        [(_, part)] = video.read(first, Geometry(16), boxes=[box])
    assert mean_error(part, first_frame_by_ffmpeg(path, Geometry(64))[16:32, 32:48]) < 5


@pytest.mark.parametrize("stated_in", ["codec", "container"])
def test_pixel_aspect_decides_what_the_crop_sees(tmp_path, stated_in):
    path = render_pattern(tmp_path / "a.mp4", "-vf", f"setsar={2 if stated_in == 'codec' else 1}")
    if stated_in == "container":
        ffmpeg("-i", path, "-c", "copy", "-aspect", "8:3", path := tmp_path / "b.mkv")
    expected = first_frame_by_ffmpeg(path, CROPPED, "scale=iw*2:ih")
    assert mean_error(first_frame(path, CROPPED), expected) < 4
    assert shown_size(path) == (640, 240)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_looks_like_its_sdr_twin(tmp_path, transfer):
    photo = tmp_path / "sdr.mkv"
    colours = "scale=out_color_matrix=bt709,format=yuv444p,eq=saturation=0.25"
    render_pattern(photo, "-vf", colours, "-colorspace", "bt709", "-qp", 0)
    to_hdr = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:npl=203"
    ffmpeg("-i", photo, "-vf", f"{to_hdr},format=yuv444p10le", "-qp", 0, tmp_path / "hdr.mkv")
    twin = first_frame(photo, SQUEEZED)
    untouched = first_frame_by_ffmpeg(tmp_path / "hdr.mkv", SQUEEZED)
    assert mean_error(first_frame(tmp_path / "hdr.mkv", SQUEEZED), twin) < 8
    assert mean_error(untouched, twin) > 15


def test_interlaced_frames_show_no_comb(tmp_path):
    stripes = "geq=lum='if(mod(Y,2),220,30)':cb=128:cr=128,setfield=tff"
    path = render_pattern(tmp_path / "a.mkv", "-vf", stripes, "-flags", "+ildct", "-crf", 5)
    assert first_frame_by_ffmpeg(path, SQUEEZED).std() > 30
    assert first_frame(path, SQUEEZED).std() < 3


@pytest.mark.parametrize(("width", "height"), [(1, 1), (16000, 2), (3, 9000)])
@pytest.mark.parametrize("geometry", [SQUEEZED, CROPPED])
def test_extreme_shapes_are_converted(width, height, geometry):
    frame = av.VideoFrame.from_ndarray(np.full((height, width, 3), (200, 9, 90), np.uint8))
    assert mean_error(PictureConverter(geometry)(frame), (200, 9, 90)) < 1


def test_awkward_files_match_the_ffmpeg_program(real_data):
    errors = {}
    for path in sorted((real_data / "awkward").iterdir()):
        if path.suffix == ".mp3":
            with pytest.raises(InputError, match="audio only"):
                VideoReader(path)
        elif path.suffix != ".md" and "hdr" not in path.name:
            expected = first_frame_by_ffmpeg(path, SQUEEZED)
            errors[path.name] = mean_error(first_frame(path, SQUEEZED), expected)
    assert len(errors) == 23
    assert max(errors.values()) < 0.5, errors


@pytest.mark.parametrize(
    ("name", "frame_count", "duration_seconds"),
    [
        ("bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4", 120, 4),
        ("dolbyVision-hdr.MOV", 4, 0.133),
        ("fixture-raw.mts", 31, 1.034),
        ("fixture.mpg", 19, 1.333),
        ("iibbibb_editlist_videoonly.mp4", 12, 12),
        ("roadtrip-vp92-10bit.webm", 72, 3.003),
        ("sample.avi", 96, 4.087),
        ("sample_fragmented.mp4", 30, 1.001),
    ],
)
def test_awkward_files_have_their_true_frames(real_data, name, frame_count, duration_seconds):
    with VideoReader(real_data / "awkward" / name) as video:
        times = [time for time, _ in video.frames(Sampling(frame_count=999), Geometry(16))]
        assert times == video.timeline.times_seconds.tolist()
        assert (len(times), video.damage) == (frame_count, None)
        assert video.duration_seconds == pytest.approx(duration_seconds, abs=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_boxes_are_cut_from_their_own_frames_at_full_size(tmp_path, threads):
    path = render_video(tmp_path / "a.mp4", frame_count=30, size=(640, 64))
    times, bars = np.array([0.2, 0.2, 0.21, 0.6, 1.0, 1.0]), [0, 1, 2, 3, 3, 1]
    boxes = [(bar / 12 + 0.01, 0.1, bar / 12 + 0.02, 0.4) for bar in bars]
    with VideoReader(path, threads=threads) as video:
        crops = list(video.read(frames_at(video.timeline, times), Geometry(8), None, boxes))
        later = list(video.read(frames_at(video.timeline, times), Geometry(8), 0.2, boxes))
    bits = [int(time * 25) >> bar & 1 for time, bar in zip(times, bars, strict=True)]
    assert np.allclose([pixels.mean() / 255 for _, pixels in crops], bits, atol=0.1)
    np.testing.assert_equal(later, crops[2:])
