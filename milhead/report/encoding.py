"""The page's data as bytes. What is measured against the size limit is what gets written."""

from jinja2.utils import htmlsafe_json_dumps


def to_bytes(text: str) -> bytes:
    """UTF-8, in which a byte of a file name that was not text becomes a question mark."""
    return text.encode(errors="replace")


def to_json(value: object) -> bytes:
    """JSON that can stand inside a script element, whatever its strings hold."""
    text = htmlsafe_json_dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return to_bytes(text)
