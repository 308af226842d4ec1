import base64
import hashlib
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from extract.errors import InputError
from extract.store.fingerprints import fingerprint
from retrieve.searching import strips
from retrieve.searching.hits import Hit
from retrieve.searching.page import write_hits_page
from retrieve.tubes import Tube
from tests.videos import frame_number, render_video

NOWHERE = Hit("a.mp4", 0, 1, 0.5, None, "", is_still=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.setdefault(tag, []).append(dict(attributes))

    def handle_data(self, text):
        self.texts.append(text)

    def pictures(self):
        sources = [tag["src"].removeprefix("data:image/webp;base64,") for tag in self.tags["img"]]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in sources]

    def placeholders(self):
        return [text for text in self.texts if text.startswith("No pictures")]


def hit_of(path, **fields):
    return replace(NOWHERE, path=path, fingerprint=fingerprint(path, path.stat().st_size), **fields)


def test_strips_show_the_right_frames_and_boxes_in_their_true_shape(tmp_path):
    video, still, broken = (tmp_path / name for name in ("a.mp4", "b.png", "c.mp4"))
    render_video(video, frame_count=30, frames_per_second=10, size=(128, 64))
    Image.new("RGB", (50, 200), "red").save(still)
    broken.write_bytes(b"no video")
    boxes = np.float32([[0, 0.25, 0.25, 1], [0.5, 0.25, 0.75, 1]])
    tube = Tube(np.array([1.05, 2.05]), boxes, 1.05, 2.05, 0.9)
    hits = [
        replace(hit_of(video), path=tmp_path / "gone.mp4"),
        hit_of(video, start_seconds=1.05, end_seconds=2.05, tube=tube),
        replace(hit_of(video), path=broken),
        hit_of(broken),
        hit_of(still, is_still=True),
    ]
    page = Page(write_hits_page("a man", hits, tmp_path / "hits.html", workers=1))
    *frames, picture = page.pictures()
    assert [frame_number(frame) for frame in frames] == [11, 13, 15, 17, 19]
    assert (frames[0].shape, picture.shape) == ((160, 320, 3), (320, 80, 3))
    drawn = [[float(box[n]) for n in ("x", "y", "width", "height")] for box in page.tags["rect"]]
    assert drawn == [[x, 0.25, 0.25, 0.75] for x in (0.05, 0.15, 0.25, 0.35, 0.45)]
    for text, why in zip(page.placeholders(), ("not found", "changed", "decoded"), strict=True):
        assert why in text


def test_the_query_and_names_stay_text_and_only_its_own_style_is_allowed(tmp_path):
    text = '</title><script>{{ 7 * 7 }}</script><img src="x">'
    page = Page(write_hits_page(text, [replace(NOWHERE, video=text + "\udcff")], tmp_path / "a"))
    assert not {"script", "img"} & set(page.tags)
    assert {text, text + "\\udcff"} <= set(page.texts)
    style = next(each for each in page.texts if each.startswith(":root"))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"style-src 'sha256-{digest}'; script-src 'none'" in page.tags["meta"][1]["content"]


def test_it_replaces_its_own_page_however_long_the_query_and_no_other(tmp_path):
    for text in ("&" * 2000, "second"):
        page = Page(write_hits_page(text, [NOWHERE], tmp_path / "a.html"))
    assert "second" in page.texts
    (tmp_path / "a.html").write_text("<title>x · milhead report</title>", "utf-8")
    with pytest.raises(InputError, match="not a search page of ours"):
        write_hits_page("third", [], tmp_path / "a.html")


def test_only_the_first_hits_get_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(strips, "MOST_STRIPS", 1)
    first, second = Page(write_hits_page("a", [NOWHERE] * 2, tmp_path / "a.html")).placeholders()
    assert "does not say where" in first
    assert "only the first" in second
