"""Users' values and counts as messages show them."""

import json
from collections.abc import Callable, Sequence

LONGEST_SHOWN = 200


def quoted(text: str) -> str:
    """In quotes, on one line, with control characters spelled out."""
    shown = text[:LONGEST_SHOWN] + ("…" if len(text) > LONGEST_SHOWN else "")
    return f'"{shown}"' if shown.isprintable() else json.dumps(shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(texts: Sequence[str], show: Callable[[str], str] = quoted, limit: int = 3) -> str:
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(show, texts[:limit])) + more
