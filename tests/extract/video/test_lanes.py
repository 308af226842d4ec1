import threading
from itertools import count, cycle, islice

import pytest

from extract.settings import Geometry, Sampling
from extract.video.decoding import VideoReader
from extract.video.fetching import FrameFetcher
from extract.video.lanes import interleave
from tests.extract.video.test_decoding import KINDS
from tests.videos import render_video


def outcome(path, threads):
    with VideoReader(path, threads=threads) as video:
        frames = video.frames(Sampling(frames_per_second=7), Geometry(48))
        return [(time, pixels.tobytes()) for time, pixels in frames], video.damage


def test_lanes_run_only_a_little_ahead_and_stop_with_their_reader():
    lanes, before = [count(0), count(1000)], set(threading.enumerate())
    items = interleave(lanes, cycle([0, 0, 1]))
    assert list(islice(items, 6)) == [0, 1, 1000, 2, 3, 1001]
    items.close()
    assert set(threading.enumerate()) <= before
    assert next(lanes[0]) < 100


def test_a_lanes_error_comes_in_its_turn():
    items = interleave([iter("ab"), (1 / n for n in [1, 0])], [0, 1, 0, 1])
    assert list(islice(items, 3)) == ["a", 1, "b"]
    with pytest.raises(ZeroDivisionError):
        next(items)


@pytest.mark.parametrize("name", ["open-gop.mkv", "refresh.mp4", "vp9.webm", "mpeg4-b.avi"])
def test_threads_share_a_video_and_give_the_frames_of_one(tmp_path, monkeypatch, name):
    path = render_video(tmp_path / name, frame_count=80, **KINDS[name])
    expected, decoders, send = outcome(path, 1), set(), FrameFetcher._send

    def spy(*arguments):
        decoders.add(threading.current_thread())
        return send(*arguments)

    monkeypatch.setattr(FrameFetcher, "_send", spy)
    assert outcome(path, 3) == expected
    assert len(decoders - {threading.current_thread()}) == 3


def test_damage_found_by_any_thread_is_reported(tmp_path, monkeypatch):
    path, send = render_video(tmp_path / "a.mp4"), FrameFetcher._send

    def fail_at_two_keyframes(self, decoder, packet, number):
        if packet and number in (12, 36):
            self._note_fault(number)
        return send(self, decoder, packet, number)

    monkeypatch.setattr(FrameFetcher, "_send", fail_at_two_keyframes)
    assert outcome(path, 3)[1] == "the picture is damaged near 0.5 s"
