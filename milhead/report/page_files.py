"""What all our HTML pages share: they work offline, and replace only a page of their own kind."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from extract.errors import InputError
from milhead.labels.wording import counted
from milhead.output_paths import (
    is_empty_or_marked,
    require_writable_folder,
    write_whole,
    writing_to,
)


@dataclass(frozen=True)
class PageKind:
    noun: str
    option: str
    """The one that names the file."""
    mark: bytes
    """Stands near the start of every such page."""

    def require_room(self, out: Path) -> None:
        """Fail before the work, not after, where a page must not or cannot be written."""
        with writing_to(out):
            if out.exists() and not is_empty_or_marked(out, self.mark):
                raise InputError(
                    f"{out} exists and is not a {self.noun} of ours. "
                    f"Give {self.option} another name"
                )
        require_writable_folder(out.resolve().parent)

    def save(self, html: bytes, out: Path) -> None:
        """An earlier page stays whole until the new one is. A link is followed."""
        self.require_room(out)
        with writing_to(out):
            out.resolve().parent.mkdir(parents=True, exist_ok=True)
            write_whole(out.resolve(), html)


def template_environment() -> jinja2.Environment:
    """One in which every value stays text."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["counted"] = counted
    return environment


def read_template(package: str, name: str) -> str:
    return (files(package) / "templates" / name).read_text("utf-8")


def content_policy(style: str, script: str | None = None) -> str:
    """A Content-Security-Policy that allows embedded pictures, this style and this script."""
    scripts = _digest(script) if script else "'none'"
    return (
        f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {scripts}; base-uri 'none'; form-action 'none'"
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
