import pytest

from extract.errors import InputError
from milhead.options import TagOptions
from milhead.tagging import tag_cache, tag_videos
from tests.milhead.planted import plant, write_cache
from tests.videos import render_video


def tagged(model, features=None, **options):
    return {each.video: each for each in tag_cache(features, model, TagOptions(**options))}


def test_each_video_gets_its_tags_best_first_with_their_moments(planted_model, planted_videos):
    results = tagged(planted_model)
    assert list(results) == sorted(planted_videos)
    for name, video in planted_videos.items():
        tags = results[name].tags
        assert {found.tag for found in tags} == set(video.tags)
        assert tags == sorted(tags, key=lambda found: -found.score)
        for found in tags:
            best = max(found.moments, key=lambda moment: moment.score)
            first, stop = video.spans[found.tag]
            assert (best.start_seconds, best.end_seconds) == pytest.approx(
                (first - 0.5, stop - 0.5), abs=1
            )


def test_results_do_not_depend_on_how_many_are_made_at_once(planted_model, monkeypatch):
    whole = tagged(planted_model)
    monkeypatch.setattr("milhead.tagging._VIDEOS_AT_ONCE", 5)
    assert tagged(planted_model) == whole


def test_a_video_with_no_tag_has_its_closest(planted_model):
    plain, best = tagged(planted_model)["test02.mp4"], tagged(planted_model, top=1)["test02.mp4"]
    assert (plain.tags, plain.status, best.status) == ([], "no tag", "no tag")
    assert plain.closest == (best.tags[0].tag, best.tags[0].score)


def test_top_gives_so_many_tags_whatever_their_thresholds(planted_model):
    tags = tagged(planted_model, top=2)["test01.mp4"].tags
    assert [(found.tag == "cat", found.passes) for found in tags] == [(True, True), (False, False)]


def test_only_reports_one_tag_in_any_case(planted_model, planted_videos):
    for name, result in tagged(planted_model, only="CAT").items():
        assert [found.tag for found in result.tags] == ["cat"] * (
            "cat" in planted_videos[name].tags
        )
    with pytest.raises(InputError, match='closest is "cat"'):
        tagged(planted_model, only="cats")


def test_only_with_top_lists_the_best_moments_of_all_videos(planted_model):
    def scores(top):
        results = tagged(planted_model, only="dog", top=top).values()
        return sorted(moment.score for each in results for moment in each.tags[0].moments)

    assert scores(5) == scores(10_000)[-5:]


def test_unlabelled_takes_only_videos_the_model_had_no_label_for(
    tmp_path, planted_model, planted_videos
):
    cache = write_cache(tmp_path, planted_videos | {"new.mp4": plant(15, {"dog": (3, 6)}, 1)})
    (result,) = tag_cache(cache, planted_model, unlabelled=True)
    assert (result.video, result.tags[0].tag) == ("new.mp4", "dog")


def test_three_seconds_of_an_hour_are_found(tmp_path, planted_model):
    cache = write_cache(tmp_path, {"hour.mp4": plant(3600, {"dog": (3000, 3003)}, 1)})
    found = tagged(planted_model, cache)["hour.mp4"].tags[0]
    best = max(found.moments, key=lambda moment: moment.score)
    assert found.tag == "dog"
    assert (best.start_seconds, best.end_seconds) == pytest.approx((2999.5, 3002.5), abs=1)


def test_a_model_of_own_features_cannot_read_videos(tmp_path, planted_model):
    with pytest.raises(InputError, match="cannot read videos"):
        list(tag_videos(render_video(tmp_path / "a.mp4", frame_count=2), planted_model))
