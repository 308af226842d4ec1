"""What reaches the disk, and when, from inside a long video."""

import os
import time
import tracemalloc
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from extract import recording
from extract.extraction import extract_features
from extract.settings import ExtractOptions, Sampling
from extract.store.cache import open_cache
from extract.video.jobs import Finished, Frames
from tests import stand_in
from tests.shards import contents, flip_byte


@pytest.fixture
def long(tmp_path, monkeypatch):
    """One video, in which every time is shared by three frames."""

    def decode(jobs):
        for index, job in enumerate(jobs):
            long.resumed_after, damage = job.after_seconds, None
            first = 0 if job.after_seconds is None else 3 * int(job.after_seconds) + 3
            for start in range(first, long.frame_count, 8):
                numbers = np.arange(start, min(start + 8, long.frame_count))
                pixels = numbers.astype(np.uint8)[:, None, None, None] * np.ones((32, 32, 3), "u1")
                damage = damage or long.damage_at.get(start)
                yield Frames(index, numbers // 3 * 1.0, pixels, long.frame_count - first, damage)
            yield Finished(index, 50.0, damage)
        long.after_last_video()

    def run(stop_at=None, out="cache", **arguments):
        def interrupt(progress):
            if stop_at and progress.frames_done >= stop_at:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt) if stop_at else nullcontext():
            extract_features(long.video, tmp_path / out, on_progress=interrupt, **arguments)

    stand_in.install(monkeypatch)
    pool = nullcontext(SimpleNamespace(decode=decode))
    monkeypatch.setattr("extract.pipeline.DecoderPool", lambda workers: pool)
    long = SimpleNamespace(video=tmp_path / "long.mp4", out=tmp_path / "cache", run=run)
    long.frame_count, long.after_last_video = 100, lambda: None
    long.damage_at = {}
    long.video.write_bytes(b"long")
    run(out="undisturbed")
    long.expected = contents(tmp_path / "undisturbed")
    return long


def test_an_interrupted_video_goes_on_from_its_last_whole_time(long):
    long.run(stop_at=44)
    long.run(stop_at=20)
    assert long.resumed_after == 13
    long.run()
    assert (long.resumed_after, contents(long.out)) == (19, long.expected)
    assert [path.suffix for path in long.out.iterdir()] == [".h5"]


def test_damage_in_the_part_already_done_is_still_named_after_resuming_twice(long):
    long.damage_at = {16: "the picture is damaged near 5.0 s"}
    long.run(stop_at=44)
    long.damage_at = {}
    long.run(stop_at=20)
    long.run()
    assert open_cache(long.out).damage(0) == "the picture is damaged near 5.0 s"


@pytest.mark.parametrize("harm", ["torn", "flipped"])
def test_only_the_sound_part_of_a_spool_is_used(long, harm):
    long.run(stop_at=44)
    [spool] = long.out.iterdir()
    (os.truncate if harm == "torn" else flip_byte)(spool, spool.stat().st_size // 2 + 100)
    long.run()
    assert (long.resumed_after, contents(long.out)) == (6, long.expected)


def test_a_spool_serves_neither_a_changed_file_nor_other_settings(long):
    long.run(stop_at=44)
    long.run(stop_at=4, options=ExtractOptions(sampling=Sampling(2)))
    assert long.resumed_after is None
    long.video.write_bytes(b"edit")
    long.run()
    assert long.resumed_after is None


def test_an_interrupt_does_not_wait_for_a_long_videos_shard_and_loses_no_rows(long, monkeypatch):
    long.run(stop_at=96)
    monkeypatch.setattr(recording, "SHARD_BYTES", 100_000)

    def interrupt(progress):
        if progress.videos_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract_features(long.video, long.out, on_progress=interrupt)
    assert [path.suffix for path in long.out.iterdir() if path.suffix != ".spool"] == []
    long.run()
    assert (long.resumed_after, contents(long.out)) == (32, long.expected)


def test_a_shard_is_written_while_the_decoder_gives_nothing(long, monkeypatch):
    monkeypatch.setattr(recording, "SAVE_SECONDS", 0.05)

    def stall_until_saved():
        deadline = time.monotonic() + 30
        while not list(long.out.glob("*.h5")):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    long.after_last_video = stall_until_saved
    long.run()
    assert contents(long.out) == long.expected


def test_memory_does_not_grow_with_a_videos_length(long, monkeypatch, tmp_path):
    monkeypatch.setattr(recording, "SHARD_BYTES", 200_000)
    monkeypatch.setattr("extract.store.rows.BLOCK_BYTES", 200_000)
    long.frame_count = 8000
    tracemalloc.start()
    try:
        long.run()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8000 * 2048 / 6
    features = open_cache(long.out).read([0]).features
    np.testing.assert_array_equal(features[:, 0], np.arange(8000) % 256)
