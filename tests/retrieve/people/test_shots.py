import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from retrieve.people.shots import find_cuts, frame_signatures


def scene(seed, width=96):
    blobs = gaussian_filter(np.random.default_rng(seed).normal(size=(96, width, 3)), (6, 6, 0))
    return (120 + 45 * blobs / blobs.std()).clip(0, 255)


def cuts(frames):
    return find_cuts(frame_signatures(np.clip(frames, 0, 255).astype(np.uint8))).tolist()


@pytest.mark.parametrize("lengths", [(6, 6, 6), (1, 8, 1), (5, 2, 5), (1, 1), (1030, 3)])
def test_each_new_scene_begins_a_shot(lengths):
    signatures = frame_signatures(np.uint8([scene(seed) for seed in range(len(lengths))]))
    found = find_cuts(np.repeat(signatures, lengths, axis=0))
    assert found.tolist() == np.cumsum(lengths)[:-1].tolist()


@pytest.mark.parametrize("speed_pixels", [4, 15, 40])
def test_a_pan_that_starts_and_stops_is_no_cut(speed_pixels):
    wide = scene(0, 500)
    lefts = speed_pixels * np.clip(np.arange(-5, 13), 0, 8)
    assert cuts([wide[:, left : left + 96] for left in lefts]) == []


@pytest.mark.parametrize("length", [1, 2])
def test_a_flash_is_no_cut(length):
    assert cuts([scene(0)] * 5 + [np.full((96, 96, 3), 255)] * length + [scene(0)] * 5) == []


def test_a_change_of_exposure_is_no_cut():
    assert cuts([scene(0)] * 5 + [0.6 * scene(0)] * 5) == []


def test_a_splash_is_no_cut():
    frames = np.array([scene(0)] * 16)
    frames[5:11, 40:] = [scene(seed)[40:] for seed in range(1, 7)]
    assert cuts(frames) == []


@pytest.mark.parametrize("count", [0, 1, 5])
def test_black_frames_and_no_frames_have_no_cut(count):
    assert cuts(np.zeros((count, 128, 128, 3))) == []
