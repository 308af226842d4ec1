import shutil
import subprocess
from dataclasses import replace

import av
import numpy as np
import pytest

from extract.errors import InputError
from extract.store.fingerprints import fingerprint
from milhead.clips import cut_clips
from milhead.tagging import FoundTag, Moment, VideoTags
from tests.videos import frame_number, render_video

needs_ffmpeg = pytest.mark.ffmpeg


def found_in(path, *spans, tag="cat", name=None, **fields):
    moments = [Moment(start, end, score) for start, end, score in spans]
    return VideoTags(name or path.name, path, [FoundTag(tag, 0.9, True, moments)], **fields)


def cut_one(path, start, end):
    clips = cut_clips([found_in(path, (start, end, 0.9))], path.parent / "clips")
    assert not clips.failures
    (clip,) = clips.paths
    return clip


def shown(clip):
    """The numbers of the frames, and their times."""
    with clip.open("rb") as file, av.open(file) as container:
        frames = list(container.decode(video=0))
    numbers = [frame_number(frame.to_ndarray(format="rgb24")) for frame in frames]
    return numbers, [frame.time for frame in frames]


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)], check=True)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("late.mkv", {"times_seconds": 10 + np.arange(150) / 25}),
        ("late.mp4", {"times_seconds": 10 + np.arange(150) / 25}),
        ("broadcast.ts", {"keyframe_interval": 60}),
        ("reordered.avi", {}),
        ("raw.h264", {}),
        ("old.mpg", {"codec": "mpeg2video"}),
        ("flash.flv", {}),
    ],
)
def test_a_clip_holds_exactly_the_frames_of_its_moment(tmp_path, name, options):
    video = render_video(tmp_path / name, frame_count=150, **options)
    numbers, times = shown(cut_one(video, 4.2, 5.0))
    assert numbers == list(range(105, 125))
    np.testing.assert_allclose(times, np.arange(20) / 25, atol=1e-3)


@needs_ffmpeg
def test_a_clock_that_ticks_once_a_frame_costs_no_frame(tmp_path):
    video = render_video(tmp_path / "a.avi", codec="mpeg4", frames_per_second=30000 / 1001)
    for first in range(10, 14):
        clip = cut_one(video, first * 1.001 / 30, (first + 3) * 1.001 / 30)
        assert shown(clip)[0] == [first, first + 1, first + 2]


@needs_ffmpeg
def test_no_frame_is_lost_after_a_keyframe_that_starts_an_open_group(tmp_path, real_data):
    video = shutil.copy(real_data / "awkward/iibbibb_editlist_videoonly.mp4", tmp_path / "a.mp4")
    assert shown(cut_one(video, 8, 12))[1] == [0, 1, 2, 3]


@needs_ffmpeg
def test_the_first_and_the_last_frame_can_be_cut(tmp_path):
    assert shown(cut_one(render_video(tmp_path / "a.mp4"), 0, 2))[0] == list(range(50))


@needs_ffmpeg
def test_uneven_frames_keep_their_times_from_the_one_on_screen_at_the_start(tmp_path):
    video = render_video(tmp_path / "a.mkv", times_seconds=[0, 0.5, 0.51, 0.52, 2, 2.3, 4, 5])
    numbers, times = shown(cut_one(video, 0.515, 3))
    assert numbers == [2, 3, 4, 5]
    np.testing.assert_allclose(times, [0, 0.01, 1.49, 1.79], atol=1e-3)


@needs_ffmpeg
def test_joined_recordings_are_cut_by_our_times_though_clock_and_size_change(tmp_path):
    first = render_video(tmp_path / "1.ts", frame_count=300)
    second = render_video(tmp_path / "2.ts", first_number=300, size=(192, 96))
    (joined := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert shown(cut_one(joined, 11.8, 12.4))[0] == list(range(295, 310))


@needs_ffmpeg
@pytest.mark.parametrize(
    ("suffix", "picture_at", "sound_at", "beep_in_clip"),
    [(".mkv", 1.5, 0, 0.5), (".mp4", 1.5, 0, 0.5), (".ts", 1.5, 0, 0.5), (".mkv", 0, 3.2, 0.7)],
)
def test_sound_stays_with_its_picture(tmp_path, suffix, picture_at, sound_at, beep_in_clip):
    silent, video = render_video(tmp_path / "a.mp4", frame_count=125), tmp_path / f"b{suffix}"
    beep_at = picture_at + 3 + beep_in_clip - sound_at
    sound = f"aevalsrc='sin(3000*t)*gt(t,{beep_at})':d=6:s=16000"
    run_ffmpeg(
        *("-itsoffset", picture_at, "-i", silent),
        *("-itsoffset", sound_at, "-f", "lavfi", "-i", sound),
        *("-c:v", "copy", "-c:a", "aac", video),
    )
    clip = cut_one(video, 3, 4)
    assert shown(clip)[0] == list(range(75, 100))
    with av.open(str(clip)) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    heard_at = frames[0].time + np.argmax(abs(samples) > 0.3) / 16000
    assert heard_at == pytest.approx(beep_in_clip, abs=0.02)
    assert len(samples) / 16000 == pytest.approx(1, abs=0.1)


@needs_ffmpeg
def test_an_odd_size_becomes_playable_h264_of_the_same_shape(tmp_path):
    odd = tmp_path / "odd.mkv"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=97x65:d=1", "-c:v", "ffv1", odd)
    with av.open(str(cut_one(odd, 0.2, 0.6))) as container:
        stream = container.streams.video[0]
        assert "mp4" in container.format.name
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert float(stream.display_aspect_ratio) == pytest.approx(97 / 65, abs=1e-3)


@needs_ffmpeg
def test_the_best_moment_is_cut_unless_all_are_asked_for(tmp_path):
    result = found_in(render_video(tmp_path / "a.mp4"), (0, 0.2, 0.5), (1, 1.2, 0.8))
    (best,) = cut_clips([result], tmp_path / "best").paths
    assert best == tmp_path / "best/cat/a.mp4_1.0-1.2s.mp4"
    every = cut_clips([result], tmp_path / "every", every_moment=True).paths
    assert [shown(clip)[0][0] for clip in every] == [0, 25]


@needs_ffmpeg
def test_awkward_names_work_and_stay_inside_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video = render_video(tmp_path / "-y 12:30 é%d.mp4").relative_to(tmp_path)
    result = found_in(video, (0, 0.2, 0.5), tag="../..", name="/../" + video.name)
    (clip,) = cut_clips([result], "-out: 1").paths
    assert clip.resolve().is_relative_to(tmp_path / "-out: 1")
    assert shown(clip)[0] == [0, 1, 2, 3, 4]


@needs_ffmpeg
def test_a_second_run_adds_nothing_and_keeps_a_file_of_the_users(tmp_path):
    video = render_video(tmp_path / "a.mp4")
    clip = cut_one(video, 0, 0.2)
    assert cut_one(video, 0, 0.2) == clip
    clip.write_text("my own edit")
    other = cut_one(video, 0, 0.2)
    assert clip.read_text() == "my own edit"
    assert set(clip.parent.iterdir()) == {clip, other}


@needs_ffmpeg
def test_gone_changed_and_disguised_videos_are_named_and_the_rest_are_cut(tmp_path):
    video = render_video(tmp_path / "a.mp4")
    (playlist := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    good = found_in(video, (0, 0.2, 0.5), fingerprint=fingerprint(video, video.stat().st_size))
    results = [
        replace(good, video="gone", path=tmp_path / "gone.mp4"),
        replace(good, video="changed", path=render_video(tmp_path / "b.mp4", seed=1)),
        replace(good, video="playlist", path=playlist, fingerprint=""),
        replace(good, video="foreign", path=None),
        good,
    ]
    clips = cut_clips(results, tmp_path / "clips")
    assert list(clips.failures) == ["gone", "changed", "playlist", "foreign"]
    assert "has changed" in clips.failures["changed"]
    assert "playlist" in clips.failures["playlist"]
    assert [path for path in (tmp_path / "clips").rglob("*") if path.is_file()] == clips.paths
    assert len(clips.paths) == 1


def test_a_missing_ffmpeg_is_an_error_before_any_result_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs the ffmpeg program"):
        cut_clips(iter(pytest.fail, None), tmp_path / "clips")


@needs_ffmpeg
def test_an_unwritable_folder_is_an_error_before_any_result_is_asked_for(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="Cannot write to"):
        cut_clips(iter(pytest.fail, None), tmp_path / "file/clips")
