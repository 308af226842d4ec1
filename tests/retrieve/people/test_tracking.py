import json

import numpy as np
import pytest

from extract.errors import InputError
from retrieve.people.detections import Detections
from retrieve.people.options import PeopleOptions
from retrieve.people.tracking import find_tubes

RATE = 5


def person(frames, x, score=0.9, speed=0.0):
    return {frame: (x + speed * frame, score) for frame in frames}


def tubes_of(people, frame_count, cut=None, times=None, **options):
    detections = []
    for frame in range(frame_count):
        x, scores = np.float32([each[frame] for each in people if frame in each]).reshape(-1, 2).T
        boxes = np.stack([x - 0.05, 0 * x + 0.3, x + 0.05, 0 * x + 0.7], axis=1)
        detections.append(Detections(boxes, scores))
    signatures = np.zeros((frame_count, 16, 16, 3), np.uint8)
    if cut:
        signatures[:cut, ..., 0] = signatures[cut:, ..., 2] = 255
    times = np.arange(frame_count) / RATE if times is None else times
    duration = times[-1] + 1 / RATE if frame_count else 0
    chosen = PeopleOptions(frames_per_second=RATE, **options)
    return find_tubes(times, detections, signatures, duration, chosen)


def spans(tubes):
    return sorted((round(tube.start_seconds, 3), round(tube.end_seconds, 3)) for tube in tubes)


def centres(tube):
    return tube.boxes[:, ::2].mean(axis=1)


def test_tubes_start_and_end_with_their_people():
    tubes = tubes_of([person(range(30), 0.2), person(range(10, 20), 0.7)], 30)
    assert spans(tubes) == [(0, 6), (1.7, 4.1)]


def test_a_short_gap_is_bridged_and_a_long_one_is_not():
    seen = [*range(10), *range(13, 20), *range(30, 40)]
    assert spans(tubes_of([person(seen, 0.5)], 40)) == [(0, 4.1), (5.7, 8)]


def test_a_tube_does_not_jump_to_a_person_far_away():
    tubes = tubes_of([person(range(10), 0.2), person(range(10, 20), 0.6)], 20)
    assert spans(tubes) == [(0, 2.1), (1.7, 4)]


def test_a_tube_does_not_pass_from_one_who_leaves_to_a_neighbour_who_stays():
    tubes = tubes_of([person(range(20), 0.45, 0.99), person(range(15, 40), 0.53)], 40)
    assert spans(tubes) == [(0, 4.1), (2.7, 8)]


def test_a_person_who_clears_their_own_box_in_a_step_keeps_one_tube():
    [tube] = tubes_of([person(range(7), 0.1, speed=0.12)], 7)
    assert centres(tube) == pytest.approx(0.1 + 0.12 * np.arange(7), abs=1e-6)


@pytest.mark.parametrize("linking", ["free", "paper"])
def test_a_cut_ends_every_tube(linking):
    tubes = tubes_of([person(range(20), 0.5)], 20, cut=10, linking=linking)
    assert spans(tubes) == [(0, 1.9), (1.9, 4)]


def test_no_tube_spans_frames_lost_to_damage():
    times = np.r_[0:10, 100:110] / RATE
    assert spans(tubes_of([person(range(20), 0.5)], 20, times=times)) == [(0, 2.1), (19.7, 22)]


def test_the_papers_linking_has_only_people_who_are_in_every_frame():
    [tube] = tubes_of([person(range(20), 0.2), person(range(19), 0.7)], 20, linking="paper")
    assert centres(tube) == pytest.approx(0.2)


@pytest.mark.parametrize(("box_margin", "added"), [(0, 0), (0.1, 0.1 * (0.2 + 0.25))])
def test_a_box_gets_its_margin_on_every_side_within_the_picture(box_margin, added):
    [tube] = tubes_of([person(range(5), 0.06)], 5, box_margin=box_margin)
    expected = [max(0.01 - added, 0), 0.3 - added, 0.11 + added, 0.7 + added]
    np.testing.assert_allclose(tube.boxes, [expected] * 5, atol=1e-6)


def test_two_boxes_on_one_person_give_one_tube():
    [tube] = tubes_of([person(range(9), 0.5, 0.6), person(range(9), 0.505)], 9)
    assert centres(tube) == pytest.approx(0.505)


def test_a_followed_person_outranks_a_glimpse_and_a_long_doubt():
    people = [person(range(3), 0.2, 1.0), person(range(25), 0.5), person(range(200), 0.8, 0.55)]
    tubes = tubes_of(people, 200, min_confidence=0.5)
    assert [centres(tube)[0] for tube in tubes] == pytest.approx([0.5, 0.8, 0.2])


def test_a_score_does_not_depend_on_the_rest_of_the_video():
    [alone] = tubes_of([person(range(10), 0.2)], 10)
    _, among = tubes_of([person(range(50, 60), 0.2), person(range(99), 0.8)], 99)
    assert among.score == pytest.approx(alone.score)


@pytest.mark.parametrize("linking", ["free", "paper"])
def test_a_person_in_a_video_of_one_frame_gets_a_tube(linking):
    assert spans(tubes_of([person([0], 0.5)], 1, linking=linking)) == [(0, 0.2)]


@pytest.mark.parametrize("linking", ["free", "paper"])
@pytest.mark.parametrize("people", [[], [person(range(20), 0.5, 0.3)], [person([7], 0.5)]])
def test_nobody_a_doubt_or_a_blip_gives_no_tube(people, linking):
    assert tubes_of(people, 20, linking=linking) == []
    assert tubes_of(people, 0, linking=linking) == []


def test_everyone_of_a_long_procession_gets_one_tube():
    people = [person(range(10 * n, 10 * n + 30), 0.1 + 0.2 * (n % 5)) for n in range(100)]
    assert [len(tube.boxes) for tube in tubes_of(people, 1020)] == [30] * 100


def test_options_survive_json():
    options = PeopleOptions("folder", 2, np.int64(320), 0.7, "paper")
    stored = json.loads(json.dumps(options.to_json()))
    del stored["method_version"]
    assert PeopleOptions(**stored) == options


@pytest.mark.parametrize(
    ("bad", "option"),
    [
        ({"detector": ""}, "--detector"),
        ({"frames_per_second": float("nan")}, "--detect-fps"),
        ({"size_pixels": 320.5}, "--detect-size"),
        ({"min_confidence": 50}, "--min-confidence"),
        ({"box_margin": -1}, "--box-margin"),
        ({"linking": "other"}, "--linking"),
    ],
)
def test_a_bad_option_is_named(bad, option):
    with pytest.raises(InputError, match=option):
        PeopleOptions(**bad)
