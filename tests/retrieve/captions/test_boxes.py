import numpy as np
import pytest
from numpy.testing import assert_allclose

from extract.errors import InputError
from retrieve.captions import read_captions, read_tracks

HEADER = "video,person,time,x1,y1,x2,y2\n"
BOX = "0.1,0.2,0.5,1"


def shown_size(video):
    return 2000, 100 * (video + 1)


def table(*rows):
    return HEADER + "".join(f"{row},{BOX}\n" for row in rows)


def seen_at(subject):
    return subject.track.times_seconds[~np.isnan(subject.track.boxes).any(axis=1)].tolist()


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "b.mp4,1,1.5,200,40,1000,200",
        HEADER + "b.mp4,1,1.5,0.1,0.2,0.5,1.04",
        HEADER + ',,s,px,px,px,px\nb.mp4,1,1.5,200,40,"1,000.0",210',
        "File;Track;Time (s);Left;Top;Right;Bottom\nb;1;0:01,5;0,1;0,2;0,5;1",
        "video;person;t;xmin;xmax;ymin;ymax\n"
        "b;1;1,5;200;1 000;40;200\nb.mp4;01;1.5;200;1.000,0;40;200",
    ],
)
def test_pixels_and_fractions_give_the_same_track(cache, write, text):
    (subject,) = read_tracks(write(text), cache, shown_size)
    assert (subject.video, subject.person, seen_at(subject)) == (1, "1", [1.5])
    assert_allclose(subject.track.boxes, [[0.1, 0.2, 0.5, 1]])


def test_a_regular_step_is_carried_over_the_whole_video(cache, write):
    path = write(table("a,0,1.4", "a,0,1.0", "a,0,1.2", "a,0,2.0", "b,0,0.1", "b,0,0.3"))
    first, second = read_tracks(path, cache, None)
    assert_allclose(first.track.times_seconds, np.arange(25) * 0.2)
    assert_allclose(second.track.times_seconds, np.arange(25) * 0.2 + 0.1)
    assert (seen_at(first), seen_at(second)) == ([1, 1.2, 1.4, 2], [0.1, 0.3])


@pytest.mark.parametrize("decimals", [2, 3, 6])
@pytest.mark.parametrize("frames_a_step", [1, 5])
def test_rounded_frame_times_are_regular(cache, write, decimals, frames_a_step):
    exact = np.arange(0, 150, frames_a_step) / 29.97
    labelled = np.delete(exact, slice(len(exact) // 2, len(exact) * 3 // 4))[3:-3].round(decimals)
    (subject,) = read_tracks(write(table(*(f"a,0,{time}" for time in labelled))), cache, None)
    assert_allclose(subject.track.times_seconds, exact, atol=0.01)
    assert seen_at(subject) == labelled.tolist()


def test_with_no_regular_step_a_track_has_its_videos_times(cache, write):
    text = table("a,0,0", "a,0,1", "a,0,4", "a,1,0.3", "a,1,1", "b,0,2") + "a,0,3,,,,"
    first, second, other = read_tracks(write(text), cache, None)
    assert first.track.times_seconds.tolist() == [0, 0.3, 1, 3, 4]
    assert second.track.times_seconds.tolist() == [0, 0.3, 1, 3, 4]
    assert (seen_at(first), seen_at(second)) == ([0, 1, 4], [0.3, 1])
    assert other.track.times_seconds.tolist() == [2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"a,0,0,10,10,50,50\na,0,1,10,10,50,50\na,0,2,{BOX}", "row 4: .* too small"),
        (f"a,0,0,{BOX}\na,0,1,{BOX}\na,0,2,10,10,50,50", "row 4: .* boxes are fractions"),
        ("a,0,0,0.5,0.5,1.9,1.9", "far out of the picture"),
        ("a,0,0,10,10,50,150", "which is 2000x100"),
        ("a,0,0,1.100,10,1.300,50", "no mark for thousands"),
        ('a,0,0,10,10,"1,300",50', "thousands or decimals"),
        ("a,0,0,60,60,20,30", "not a width and a height"),
        ("a,0,0,10,10,,50", "not a number"),
        ("a,0,0,10,10,inf,50", "not a number"),
        ("a,0,0,5,10,10,50,50", "more cells than headings"),
        (f"a,0,75,{BOX}", "past the end"),
        ("a,0,0,10,10,50,50\na.mp4,0,0,10,10,60,50", "row 3: .* another box at 0 s"),
        ("a,0,0,-1,-1,-1,-1", "no box in any"),
        (
            "".join(f"{v},{p},{t}e-6,{BOX}\n" for v in "ab" for p in range(6) for t in "123"),
            "limit",
        ),
    ],
)
def test_doubtful_boxes_are_refused(cache, write, rows, message):
    with pytest.raises(InputError, match=message):
        read_tracks(write(HEADER + rows), cache, shown_size)


def test_pixels_need_a_size_and_must_not_look_like_percentages(make_cache, write):
    cache = make_cache([f"{at}.mp4" for at in range(10)])
    path = write(HEADER + "".join(f"{at},0,0,20,10,70,100\n" for at in range(10)))
    with pytest.raises(InputError, match="sizes are not known"):
        read_tracks(path, cache, None)
    with pytest.raises(InputError, match="percentages"):
        read_tracks(path, cache, lambda _: (640, 480))


def test_captions_join_boxes_by_person(cache, write, caplog):
    boxes = write(table("a,Anna,1", "a,2.0,2", "b,1,3"), "boxes.csv")
    path = write(
        "video,person,caption\na,Anna,\na,anna,One\na,2,Two\na,ANNA,Three\na,,All\nb,7,Six"
    )
    captions = read_captions(path, cache, boxes=boxes)
    whole, anna, two = captions.subjects
    assert captions.subject_of.tolist() == [1, 2, 1, 0]
    assert (seen_at(anna), seen_at(two), whole.track) == ([1], [2], None)
    assert 'person "7" in "b"' in caplog.text


def test_without_a_person_column_only_a_lone_person_is_joined(cache, write):
    boxes = write(table("a,1,1", "a,2,2", "b,9,3"), "boxes.csv")
    (subject,) = read_captions(write("video,caption\nb,One"), cache, boxes=boxes).subjects
    assert (subject.person, seen_at(subject)) == ("9", [3])
    with pytest.raises(InputError, match="Add a person column"):
        read_captions(write("video,caption\na,One"), cache, boxes=boxes)
    with pytest.raises(InputError, match="boxes for nobody"):
        read_captions(write("video,caption\nc,One"), cache, boxes=boxes)


def test_ucf101s_boxes_are_all_kept(real_data, make_cache):
    path = real_data / "ucf101/person_boxes.csv"
    cache = make_cache(sorted({line.split(",")[0] for line in path.read_text().split()[1:]}))
    subjects = read_tracks(path, cache, lambda _: (320, 240))
    assert sum(len(seen_at(subject)) for subject in subjects) == 8701
    assert {len(subject.track.times_seconds) for subject in subjects} == {25}
