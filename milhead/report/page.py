"""The report as one HTML file."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from extract.errors import InputError
from milhead.labels.wording import counted
from milhead.output_paths import require_writable_folder, write_whole, writing_to
from milhead.report.encoding import to_bytes, to_json
from milhead.report.examples import Example
from milhead.report.figures import Json
from milhead.report.pictures import Gallery
from milhead.report.summary import Summary

_SCRIPTS = ("charts.js", "examples.js", "training.js", "tags.js")
_TITLE_END = b" milhead report</title>"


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
    style, script = _read("report.css"), "\n".join(map(_read, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["counted"] = counted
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
        policy=(
            f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
            f"script-src {_digest(script)}; base-uri 'none'; form-action 'none'"
        ),
    )
    return to_bytes(html)


def require_room(out: Path) -> None:
    """Fail before the work, not after, where a report must not or cannot be written."""
    with writing_to(out):
        if out.exists() and not _is_report_or_empty(out):
            raise InputError(f"{out} exists and is not a report of ours. Give --out another name")
    require_writable_folder(out.resolve().parent)


def save(html: bytes, out: Path) -> None:
    """An earlier report stays whole until the new one is. A link is followed."""
    require_room(out)
    with writing_to(out):
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        write_whole(out.resolve(), html)


def _is_report_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or _TITLE_END in start


def _read(name: str) -> str:
    return (files("milhead.report") / "templates" / name).read_text("utf-8")


def _digest(text: str) -> str:
    """How a Content-Security-Policy names the one inline script or style that it allows."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
