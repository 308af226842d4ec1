"""The page as Chromium shows it. Any console message, script error or request fails a test."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from milhead import ReportOptions, Variant, write_report
from milhead.pooling import POOLINGS
from tests.conftest import require_program
from tests.milhead.report.planted import MARKUP, MATHS, SCRIPT, TAGS, UNSEEN, read_data, train
from tests.shards import write_own_shard

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NO_PICTURES = {"options": ReportOptions(pictures=0)}


@pytest.fixture(scope="module")
def tab():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        page = browser.new_page(offline=True)
        page.faults, page.requests_made = [], []
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("request", lambda request: page.requests_made.append(request.url))
        yield page
        browser.close()


@pytest.fixture
def show(tab):
    opened = []

    def show(path, fragment="", width=1280):
        opened.append(path.as_uri())
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 720})
        tab.goto(path.as_uri() + fragment)
        return tab

    tab.faults.clear()
    tab.requests_made.clear()
    yield show
    assert tab.faults == []
    assert [url.partition("#")[0] for url in tab.requests_made if url[:5] != "data:"] == opened


def column(page, key):
    return page.locator(f"td.{key}").all_text_contents()


def test_names_stay_text_and_pictures_load(planted, show):
    page = show(planted.report, f"#tag-{planted.model.tags.index(SCRIPT)}")
    assert sorted(column(page, "name")) == sorted(TAGS)
    assert sorted(page.locator(".bars bdi").all_text_contents()) == sorted([SCRIPT, MATHS, MARKUP])
    assert page.text_content("#tag-name") == SCRIPT
    assert "hit_late & 'odd'.mp4" in page.locator(".hits .video").all_text_contents()
    assert page.evaluate("window.ran") is None
    widths = page.evaluate(
        "Promise.all([...document.images].map(each => each.decode().then(() => each.naturalWidth)))"
    )
    assert widths == [160, 640] * 5
    counts = [page.locator(f".example .{kind}").count() for kind in ("line", "found", "truth")]
    assert counts == [5, 4, 1]


def test_the_policy_blocks_a_script_that_is_not_the_pages_own(planted, show, tmp_path):
    out = tmp_path / "edited.html"
    out.write_bytes(planted.report.read_bytes().replace(b"<main>", b"<script>ran=1</script><main>"))
    page = show(out)
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.faults.pop()
    assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none';")


def test_columns_sort_both_ways_with_undefined_values_last(planted, show):
    page = show(planted.report)
    falling = column(page, "ap")
    assert falling[:-1] == sorted(falling[:-1], reverse=True) != sorted(falling[:-1])
    page.click("th.ap button")
    assert column(page, "ap") == [*sorted(falling[:-1]), "–"]
    assert page.get_attribute("th.ap", "aria-sort") == "ascending"
    page.click("th.trained button")
    assert column(page, "trained") == ["14", "7", "7", "7"]


def test_filtering_and_clicking_choose_a_tag(planted, show):
    page = show(planted.report)
    page.fill("#filter", "ZEB")
    assert column(page, "name") == [UNSEEN]
    assert page.text_content("#curve") == "No test video has this tag."
    page.fill("#filter", "no such tag")
    assert page.text_content("#row-count") == "0 of 4 tags"
    page.fill("#filter", "")
    page.click(f"tr[data-tag='{planted.model.tags.index(SCRIPT)}'] td.ap")
    assert "precision 0.750, recall 0.750" in page.text_content("#operating-point")
    assert page.locator("#curve .operating").count() == 1
    page.click(".alarms .labelled a")
    page.wait_for_selector(f"tr[data-tag='{planted.model.tags.index(MATHS)}'][aria-current=true]")
    assert page.text_content("#tag-name") == MATHS
    names = column(page, "name")
    page.click("#next")
    assert page.text_content("#tag-name") == names[names.index(MATHS) + 1]


def test_training_figures_are_drawn_and_fit_a_phone(planted, show):
    page = show(planted.report, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#val-map .dot").count() == len(planted.model.training.history)
    assert page.locator("#r-course .thread").count() == page.locator("#r-nu circle").count() == 4
    r, nu = zip(*[(tag["r"], tag["nu"]) for tag in read_data(planted.report)["tags"]], strict=True)
    assert page.text_content("#correlation").endswith(f" {np.corrcoef(r, nu)[0, 1]:.2f}")


@pytest.mark.parametrize("pooling", POOLINGS)
def test_r_is_drawn_for_just_the_poolings_that_learn_it(planted, show, tmp_path, pooling):
    model = train(planted.features, planted.rows, tmp_path / "model", Variant(pooling, "bl"), 1)
    page = show(write_report(model, tmp_path / "report.html", **NO_PICTURES))
    is_learned = pooling in ("learned", "auto-pool")
    assert page.locator("#r-nu svg").count() == page.locator("th.r").count() == is_learned
    assert page.locator("#no-parameter").count() == (not is_learned)


def test_missing_history_is_said_in_place_of_its_curves(planted, show, tmp_path):
    record = planted.model.training
    for history in [replace(point, val_map=None) for point in record.history], []:
        model = replace(planted.model, training=replace(record, history=history))
        page = show(write_report(model, tmp_path / "report.html", **NO_PICTURES))
        assert page.text_content("#val-map") == "No validation history was recorded."
        assert page.locator("#loss .line").count() == bool(history)


def test_many_tags_from_other_softwares_features(show, tmp_path):
    generator = np.random.default_rng(0)
    bags = {f"</script>{at}": generator.normal(size=(1 + at % 3, 4)) for at in range(180)}
    rows = [
        (name, ";".join(f"tag {at % 60 * 10 + each}" for each in range(10)), split)
        for at, (name, split) in enumerate(
            zip(bags, np.repeat(["train", "val", "test"], 60), strict=True)
        )
    ]
    write_own_shard(tmp_path / "features/own.h5", bags)
    model = train(tmp_path / "features", rows, tmp_path / "model", epochs=1)
    page = show(write_report(model, tmp_path / "report.html"))
    assert "features from other software" in page.text_content(".chips")
    assert page.locator("#precision figcaption").all_text_contents()[1:] == ["Best 30", "Worst 30"]
    assert page.locator("tbody tr").count() == 500
    page.click("th.name button")
    page.click("#more")
    assert column(page, "name") == [f"tag {at}" for at in range(600)]
    assert page.locator(".example .line").count() > 0
    assert page.locator("img").count() == 0
