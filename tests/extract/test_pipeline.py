import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from extract.extraction import extract_features
from extract.pipeline import Rows, VideoFailure, compute_features, stream_features
from extract.settings import ExtractOptions
from extract.video.decoding import VideoReader
from extract.video.discovery import find_videos
from extract.video.jobs import Failed, Finished, Frames
from tests import stand_in
from tests.shards import SETTINGS, contents
from tests.videos import render_video


def frames(job_index, values):
    pixels = np.array(values, np.uint8)[:, None, None, None] * np.ones((32, 32, 3), np.uint8)
    return Frames(job_index, np.array(values, float), pixels, len(values))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), max_size=20), st.integers(1, 12))
def test_batches_span_videos_and_each_video_gets_its_own_rows_in_order(chunks, batch_frames):
    events, expected, total = [], {job: [] for job in range(4)}, 0
    for position, (job, count) in enumerate(chunks):
        events.append(frames(job, range(total, total + count)))
        expected[job] += range(total, total + count)
        total += count
        if job not in [later for later, _ in chunks[position + 1 :]]:
            events.append(Finished(job, 1.0, None))
            expected[job].append("end")
    network, found = stand_in.StandInNetwork(batch_frames=batch_frames), {j: [] for j in range(4)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("extract.pipeline.BATCH_WAIT_SECONDS", 1e9)
        for event in compute_features(iter(events), network):
            if isinstance(event, Rows):
                assert event.features[:, 0].tolist() == event.times_seconds.tolist()
            found[event.job_index] += (
                list(event.times_seconds) if isinstance(event, Rows) else ["end"]
            )
    assert found == expected
    assert set(network.batch_sizes[:-1]) <= {batch_frames}


def test_a_stalled_decoder_does_not_hold_back_a_finished_video(monkeypatch):
    monkeypatch.setattr("extract.pipeline.BATCH_WAIT_SECONDS", 0.01)
    released = threading.Event()

    def decoded():
        yield from (frames(0, [1]), Finished(0, 1.0, None))
        assert released.wait(30)

    events = compute_features(decoded(), stand_in.StandInNetwork())
    assert [type(next(events)), type(next(events))] == [Rows, Finished]
    released.set()
    assert not list(events)


def test_features_that_are_not_finite_fail_their_video_alone():
    class Overflowing(stand_in.StandInNetwork):
        def __call__(self, pixels):
            features = super().__call__(pixels)
            features[features == 255] = np.inf
            return features

    decoded = [frames(0, [1]), frames(1, [2, 255]), frames(2, [3])]
    decoded += [Finished(job, 1.0, None) for job in range(3)]
    events = list(compute_features(iter(decoded), Overflowing()))
    assert [event.features[0, 0] for event in events if isinstance(event, Rows)] == [1, 3]
    [failure] = [event for event in events if isinstance(event, Failed)]
    assert (failure.job_index, "not finite" in failure.reason) == (1, True)


def test_streaming_and_the_cache_both_give_the_networks_features_of_the_decoded_frames(tmp_path):
    from extract.networks.network import load_network

    video = render_video(tmp_path / "videos/good.mp4")
    (tmp_path / "videos/bad.mp4").write_text("no video")
    options = ExtractOptions("resnet18", "random", precision="fp32")
    network, progress = load_network(options), []
    with VideoReader(video) as reader:
        sampled = reader.frames(options.sampling, network.settings.preprocessing.geometry)
        times, pixels = zip(*sampled, strict=True)
    expected = network(np.stack(pixels)).tobytes(), list(times), 2.0

    files = find_videos([video.parent]).files
    streamed = stream_features(files, options, workers=1, on_progress=progress.append)
    bad, good = sorted(streamed, key=lambda result: result.file.name)
    assert isinstance(bad, VideoFailure)
    assert (good.features.tobytes(), list(good.times_seconds), good.duration_seconds) == expected
    assert (progress[-1].videos_done, progress[-1].frames_expected) == (2, len(times))
    extract_features(video.parent, tmp_path / "cache", options, workers=1)
    assert contents(tmp_path / "cache") == {"good.mp4": expected}


def test_streaming_refuses_a_network_that_is_not_the_expected_one(monkeypatch):
    stand_in.install(monkeypatch)
    with pytest.raises(InputError, match="layer: logits, not fc7"):
        next(stream_features([], ExtractOptions(), expected=replace(SETTINGS, layer="logits")))
