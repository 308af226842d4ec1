"""The report as one HTML file."""

from collections.abc import Sequence
from dataclasses import dataclass

from milhead.report.encoding import to_bytes, to_json
from milhead.report.examples import Example
from milhead.report.figures import Json
from milhead.report.page_files import PageKind, content_policy, read_template, template_environment
from milhead.report.pictures import Gallery
from milhead.report.summary import Summary

_SCRIPTS = ("charts.js", "examples.js", "training.js", "tags.js")
REPORT = PageKind("report", "--out", mark=b" milhead report</title>")


@dataclass(frozen=True)
class Content:
    """What every report holds. Examples and pictures take the room that this leaves."""

    summary: Summary
    tags: list[Json]
    training: Json


def render(content: Content, examples: Sequence[Example], gallery: Gallery) -> bytes:
    summary = content.summary
    data = {
        "split": summary.split,
        "videoCount": summary.video_count,
        "parameter": summary.parameter,
        "tags": content.tags,
        "training": content.training,
        "examples": [example.shown for example in examples],
        "pictures": gallery.pictures,
    }
    style, script = _read("base.css") + _read("report.css"), "\n".join(map(_read, _SCRIPTS))
    environment = template_environment()
    environment.filters["fraction"] = lambda value: "–" if value is None else f"{value:.3f}"
    html = environment.from_string(_read("report.html")).render(
        **vars(summary),
        tags=content.tags,
        training=content.training,
        example_count=len(examples),
        pictured_count=sum(str(example.video) in gallery.pictures for example in examples),
        picture_notes=gallery.notes(),
        data=to_json(data).decode(),
        style=style,
        script=script,
        policy=content_policy(style, script),
    )
    return to_bytes(html)


def _read(name: str) -> str:
    return read_template("milhead.report", name)
