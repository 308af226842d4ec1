import subprocess
from itertools import pairwise

import av
import numpy as np
import pytest

from extract.errors import InputError
from extract.settings import Geometry, Sampling
from extract.video import container, scanning
from extract.video.decoding import VideoReader
from extract.video.fetching import FrameFetcher
from extract.video.picture import PictureConverter
from extract.video.sampling import Selection
from tests.videos import frame_number, render_video

SMALL = Geometry(48)
EVERY_FRAME = Sampling(frame_count=10_000)
OPEN_GOP = {"x264-params": "open-gop=1"}
X265 = "log-level=none:pools=none:frame-threads=1:scenecut=0:min-keyint=24:bframes=3:b-adapt=0"
B_FRAMES = {"bf": "2", "sc_threshold": "1000000000"}
FAST_VPX = {"cpu-used": "8", "deadline": "realtime"}

KINDS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.flv": {},
    "h264.ts": {},
    "h264.avi": {},
    "h264.nut": {},
    "h264.mpg": {},
    "bare.h264": {},
    "no-b-frames.mp4": {"codec_options": {"bf": "0"}},
    "fragmented.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "no-index.mkv": {"container_options": {"live": "1"}},
    "open-gop.mp4": {"codec_options": OPEN_GOP, "keyframe_interval": 23},
    "open-gop.mkv": {"codec_options": OPEN_GOP, "keyframe_interval": 23},
    "open-gop.ts": {"codec_options": OPEN_GOP, "keyframe_interval": 23},
    "open-gop.avi": {"codec_options": OPEN_GOP, "keyframe_interval": 23},
    "open-gop.h264": {"codec_options": OPEN_GOP, "keyframe_interval": 23},
    "refresh.mp4": {"codec_options": {"x264-params": "intra-refresh=1"}},
    "interlaced.ts": {"codec_options": {"x264-params": "interlaced=1"}},
    "hevc.mp4": {"codec": "libx265", "codec_options": {"x265-params": X265}},
    "layers.mp4": {
        "codec": "libx265",
        "codec_options": {"x265-params": f"{X265}:temporal-layers=3"},
    },
    "bare.hevc": {"codec": "libx265", "codec_options": {"x265-params": X265}},
    "vp8.webm": {"codec": "libvpx", "codec_options": FAST_VPX},
    "vp9.webm": {"codec": "libvpx-vp9", "codec_options": FAST_VPX},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4-b.avi": {"codec": "mpeg4", "codec_options": B_FRAMES},
    "mpeg4-b.mp4": {"codec": "mpeg4", "codec_options": B_FRAMES},
    "mpeg2.mpg": {"codec": "mpeg2video", "codec_options": B_FRAMES},
    "mpeg2.ts": {"codec": "mpeg2video", "codec_options": B_FRAMES},
    "mpeg2.m2v": {"codec": "mpeg2video", "codec_options": B_FRAMES},
    "wmv2.wmv": {"codec": "wmv2"},
}


def read(path, sampling=EVERY_FRAME, after_seconds=None):
    """Times, frame numbers and the reader."""
    with VideoReader(path) as video:
        frames = list(video.frames(sampling, SMALL, after_seconds))
    return [time for time, _ in frames], [frame_number(pixels) for _, pixels in frames], video


def decode_everything(path):
    with av.open(str(path)) as video:
        return list(map(PictureConverter(SMALL), video.decode(video=0)))


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


@pytest.mark.parametrize("name", KINDS)
def test_seeking_and_skipping_give_the_pixels_and_times_of_decoding_everything(tmp_path, name):
    path = render_video(tmp_path / name, frame_count=150, **{"keyframe_interval": 24} | KINDS[name])
    expected = decode_everything(path)
    assert [frame_number(pixels) for pixels in expected] == list(range(150))
    wanted = {
        Sampling(frames_per_second=0.4): [0, 62, 125],
        Sampling(frames_per_second=25 / 11): list(range(0, 150, 11)),
        EVERY_FRAME: list(range(150)),
        Sampling(): None,
    }
    with VideoReader(path) as video:
        assert video.duration_seconds == pytest.approx(6)
        for sampling, numbers in wanted.items():
            frames = list(video.frames(sampling, SMALL))
            shown = [int(time * 25 + 1e-6) for time, _ in frames]
            assert shown == numbers if numbers else [n // 25 for n in shown] == list(range(6))
            for number, (_, pixels) in zip(shown, frames, strict=True):
                assert frame_number(pixels) == number
                assert np.array_equal(pixels, expected[number])
            resumed = list(video.frames(sampling, SMALL, after_seconds=frames[-3][0]))
            assert [time for time, _ in resumed] == [time for time, _ in frames[-2:]]
            assert np.array_equal(resumed[0][1], frames[-2][1])
        assert video.damage is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_default_sampling_decodes_only_keyframes_when_every_span_has_one(
    tmp_path, monkeypatch, name
):
    path = render_video(tmp_path / name, frame_count=200, keyframe_interval=20)
    sent = []
    send = FrameFetcher._send

    def spy(self, decoder, packet, number):
        sent.extend([number] if packet else [])
        return send(self, decoder, packet, number)

    monkeypatch.setattr(FrameFetcher, "_send", spy)
    times, numbers, _ = read(path, Sampling())
    assert numbers == sent == [0, 40, 60, 80, 100, 140, 160, 180]
    assert times == pytest.approx([number / 25 for number in numbers])


def test_grid_gives_the_frame_on_screen_at_uneven_times_and_repeats_a_held_one(tmp_path):
    starts = [0, 0.1, 0.49, 0.51, 2.0, 2.2, 2.6]
    path = render_video(tmp_path / "a.mkv", times_seconds=[7 + time for time in starts])
    assert read(path, Sampling(frames_per_second=2))[:2] == (
        [0, 0.5, 1, 1.5, 2, 2.5],
        [0, 2, 3, 3, 4, 5],
    )
    assert read(path, Sampling(frames_per_second=2), after_seconds=1)[0] == [1.5, 2, 2.5]
    assert read(path)[0] == pytest.approx(starts)


def test_grid_is_not_misled_by_timestamps_rounded_to_milliseconds(tmp_path):
    path = render_video(tmp_path / "a.mkv", frame_count=32, frames_per_second=30)
    assert read(path, Sampling(frames_per_second=30))[1] == list(range(32))


def test_any_frames_of_the_timeline_can_be_read(tmp_path):
    with VideoReader(render_video(tmp_path / "a.mp4")) as video:
        for chosen in ([37, 38, 49], [2, 30], []):
            frames = np.array(chosen, np.intp)
            selection = Selection(frames, video.timeline.times_seconds[frames])
            assert [frame_number(pixels) for _, pixels in video.read(selection, SMALL)] == chosen


def test_resuming_after_the_last_frame_gives_nothing(tmp_path):
    assert read(render_video(tmp_path / "a.mp4"), after_seconds=2)[0] == []


def test_one_frame_is_a_video(tmp_path):
    times, _, video = read(render_video(tmp_path / "a.mp4", frame_count=1), Sampling())
    assert (times, video.duration_seconds) == ([0], 0.04)


def test_joined_recordings_of_different_sizes_follow_one_another(tmp_path):
    first = render_video(tmp_path / "1.ts", frame_count=30)
    second = render_video(tmp_path / "2.ts", frame_count=30, size=(144, 192), first_number=30)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    times, numbers, video = read(tmp_path / "a.ts")
    assert numbers == list(range(60))
    assert times == pytest.approx(np.arange(60) / 25)
    assert video.damage is None


def test_recording_that_starts_inside_a_group_starts_at_its_first_whole_frame(tmp_path):
    path = render_video(tmp_path / "a.ts", frame_count=80, **KINDS["open-gop.ts"])
    path.write_bytes(path.read_bytes()[188 * 14 :])
    times, numbers, video = read(path)
    assert numbers == [frame_number(pixels) for pixels in decode_everything(path)]
    assert numbers[0] > 0
    assert (times[0], video.damage) == (0, None)


@pytest.mark.ffmpeg
@pytest.mark.parametrize("has_b_frames", [True, False])
def test_edit_list_hides_the_frames_before_the_cut(tmp_path, has_b_frames):
    source = render_video(tmp_path / "1.mp4")
    if not has_b_frames:  # The header still announces them, so frames are counted.
        ffmpeg("-i", source, "-x264-params", "b-bias=-100", source := tmp_path / "2.mp4")
    ffmpeg("-ss", 0.6, "-i", source, "-c", "copy", tmp_path / "a.mp4")
    times, numbers, video = read(tmp_path / "a.mp4")
    assert numbers == list(range(15, 50))
    assert (times[0], video.duration_seconds, video.damage) == (0, pytest.approx(1.4), None)


@pytest.mark.ffmpeg
def test_b_frames_stamped_in_stored_order_are_shown_in_the_right_order(tmp_path):
    ffmpeg("-i", render_video(tmp_path / "a.avi"), "-c", "copy", tmp_path / "a.mp4")
    assert read(tmp_path / "a.mp4", Sampling(frames_per_second=5))[1] == list(range(0, 50, 5))


@pytest.mark.ffmpeg
@pytest.mark.parametrize("name", ["b.avi", "b.mkv"])
def test_xvid_with_packed_b_frames_gives_whole_frames(tmp_path, name):
    encoders = subprocess.run(["ffmpeg", "-encoders"], capture_output=True, check=True).stdout
    if b"libxvid" not in encoders:
        pytest.skip("needs an ffmpeg program with Xvid")
    source, path = render_video(tmp_path / "1.mp4", size=(192, 144)), tmp_path / "a.avi"
    ffmpeg("-i", source, "-c:v", "libxvid", "-bf", 2, path)
    ffmpeg("-fflags", "+genpts", "-i", path, "-c", "copy", path := tmp_path / name)
    expected = [frame_number(pixels) for pixels in decode_everything(path)]
    times, numbers, video = read(path)
    assert numbers == expected
    assert numbers[:40] == list(range(40))
    assert video.damage is None
    assert set(zip(*read(path, Sampling())[:2], strict=True)) < set(
        zip(times, numbers, strict=True)
    )


@pytest.mark.ffmpeg
def test_invisible_vp8_frames_are_not_counted(tmp_path):
    source, path = render_video(tmp_path / "1.mp4", frame_count=60), tmp_path / "a.webm"
    options = ["-c:v", "libvpx", "-auto-alt-ref", 1, "-lag-in-frames", 16]
    for number in (1, 2):
        ffmpeg("-y", "-i", source, *options, "-pass", number, "-passlogfile", tmp_path / "x", path)
    with VideoReader(path) as video:
        assert len(video.timeline.times_seconds) == 60
    assert read(path)[1] == list(range(60))


@pytest.mark.ffmpeg
def test_longer_audio_does_not_lengthen_the_video(tmp_path):
    source = render_video(tmp_path / "1.mp4")
    ffmpeg("-i", source, "-f", "lavfi", "-i", "sine=d=9", "-c:v", "copy", tmp_path / "a.mp4")
    _, numbers, video = read(tmp_path / "a.mp4", Sampling(frames_per_second=1))
    assert (numbers, video.duration_seconds) == ([0, 25], pytest.approx(2))


def test_tags_that_are_not_utf8_are_harmless(tmp_path):
    path = render_video(tmp_path / "a.mkv")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xfe\xe9"))
    assert read(path)[1] == list(range(50))


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.ts", "mpeg4.avi", "vp9.webm"])
@pytest.mark.parametrize("sampling", [Sampling(), Sampling(frames_per_second=5)])
def test_damage_in_the_middle_keeps_both_ends_and_is_reported(tmp_path, name, sampling):
    path = render_video(tmp_path / name, frame_count=250, **KINDS[name])
    data = bytearray(path.read_bytes())
    start, length = len(data) * 4 // 10, len(data) // 10
    data[start : start + length] = np.random.default_rng(0).bytes(length)
    path.write_bytes(data)
    times, numbers, video = read(path, sampling)
    assert video.damage
    assert all(earlier < later for earlier, later in pairwise(times))
    assert numbers[0] == 0
    assert numbers[-1] >= 225
    if name != "mpeg4.avi":
        assert numbers[-1] == round(times[-1] * 25)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_file_cut_short_keeps_its_start_and_is_reported(tmp_path, name, options):
    path = render_video(tmp_path / name, frame_count=250, container_options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    _, numbers, video = read(path)
    assert numbers[:80] == list(range(80))
    assert video.damage
    assert video.duration_seconds < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_day_long_video_is_read_and_a_week_long_one_refused(tmp_path, name):
    day = render_video(tmp_path / name, times_seconds=np.arange(49) * 1800)
    assert read(day, Sampling(frames_per_second=1 / 43_200))[1] == [0, 24, 48]
    week = render_video(tmp_path / name, times_seconds=np.arange(337) * 1800)
    with pytest.raises(InputError, match=f"hours, and the limit is {scanning.MAX_DURATION_HOURS}"):
        VideoReader(week)


def test_8k_is_read(tmp_path):
    path = tmp_path / "a.avi"
    with av.open(str(path), "w") as output:
        stream = output.add_stream("mjpeg", width=8192, height=4320, pix_fmt="yuvj420p")
        frame = av.VideoFrame(8192, 4320, "yuvj420p")
        for plane in frame.planes:
            np.frombuffer(plane, np.uint8)[:] = 128
        output.mux([*stream.encode(frame), *stream.encode(None)])
    with VideoReader(path) as video:
        [(_, pixels)] = video.frames(Sampling(), SMALL)
    assert np.abs(pixels.astype(int) - 128).max() <= 2


@pytest.mark.parametrize("size", ["W12000 H12000", "W20000 H16"])
def test_larger_pictures_are_refused_before_decoding(tmp_path, size):
    (tmp_path / "a.y4m").write_text(f"YUV4MPEG2 {size} F25:1 C420\nFRAME\n")
    with pytest.raises(InputError, match=f"the limit is {container.MAX_PIXELS:,} pixels"):
        VideoReader(tmp_path / "a.y4m")
