"""Reading word2vec (binary or text), fastText .vec and GloVe files, plain or gzipped."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import numpy as np

from extract.errors import InputError
from retrieve.text.words import split_words

FREQUENT_WORDS = 100_000
MOST_VALUES = 4096

_BUFFER_BYTES = 1 << 20  # Also the longest line.
_LONGEST_WORD_BYTES = 4096
_OTHER_FORMATS = {
    (b"\x80", b"\x93NUMPY"): "it is a pickle or a part of one, which could run code. In gensim, "
    'export it with model.wv.save_word2vec_format("vectors.bin", binary=True), '
    "leaving out .wv for a .kv file",
    (b"\xba\x16\x4f\x2f",): "it is a whole fastText model. Use the .vec file that goes with it",
    (b"PK\x03\x04", b"BZh9", b"\xfd7zXZ"): "it is an archive. Unpack it first",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "it is UTF-16. Save it as UTF-8",
}

Records = Iterator[tuple[bytes, bytes]]  # Each word, and its values as yet unparsed.


def read_vector_file(path: Path, wanted: Set[str], option: str) -> tuple[list[str], np.ndarray]:
    """The file's first 100,000 words and any `wanted` ones, with unit vectors in float16.

    These files list the most frequent words first. Words are folded as by `split_words`, and
    entries that it would never give, such as phrases, are left out. Of several that fold to one
    word, the first in lower case wins, or else the first.
    """
    try:
        with ExitStack() as stack:
            file: io.BufferedReader
            file = stack.enter_context(io.BufferedReader(io.FileIO(path), _BUFFER_BYTES))
            if file.peek().startswith(b"\x1f\x8b"):
                unzipped = stack.enter_context(gzip.GzipFile(fileobj=file))
                file = io.BufferedReader(unzipped, _BUFFER_BYTES)
            kept = _select(*_records(file), wanted)
        if not kept:
            raise ValueError("it holds no words")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path} cannot be read as word vectors: {reason}. "
            f"{option} takes a whole word2vec, GloVe or fastText .vec file"
        ) from error
    return list(kept), np.stack(list(kept.values()))


def _select(
    records: Records, parse: Callable[[bytes], np.ndarray], wanted: Set[str]
) -> dict[str, np.ndarray]:
    kept: dict[str, np.ndarray] = {}
    settled: set[str] = set()
    for entry, values in records:
        spelling = entry.decode(errors="replace")
        word = spelling.lower() if spelling.isascii() else _fold(spelling)
        if word in settled or not (word in wanted or word in kept or len(kept) < FREQUENT_WORDS):
            continue
        is_lower = spelling == spelling.lower()
        if (word in kept and not is_lower) or split_words(spelling) != [word]:
            continue
        try:
            vector = parse(values)
        except ValueError:
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            raise ValueError(f"the vector of {spelling[:40]!r} has a value that is not a number")
        if vector.any():
            vector = vector.astype(np.float64)
            kept[word] = (vector / np.linalg.norm(vector)).astype(np.float16)
            if is_lower:
                settled.add(word)
    return kept


def _fold(spelling: str) -> str:
    return unicodedata.normalize("NFKC", spelling.casefold())


def _records(file: io.BufferedReader) -> tuple[Records, Callable[[bytes], np.ndarray]]:
    """The entries, and what parses their values. Only those that are kept need parsing."""
    for starts, reason in _OTHER_FORMATS.items():
        if file.peek().startswith(starts):
            raise ValueError(reason)
    if file.peek().startswith(codecs.BOM_UTF8):
        file.read(len(codecs.BOM_UTF8))
    count = None
    if header := re.match(rb"(\d+)[ \t]+(\d+)[ \t\r]*\n", file.peek()):
        count, width = map(int, file.readline().split())
    start = file.peek()[: 32 * MOST_VALUES]
    fields = start.lstrip().partition(b"\n")[0].split()
    numbers = len(list(takewhile(_is_number, reversed(fields[1:]))))
    if not header:
        width = numbers
    if width == 0:
        raise ValueError(
            "it does not start with a word and its numbers" if start else "it is empty"
        )
    if width > MOST_VALUES:
        raise ValueError(f"its vectors have {width} values, and the limit is {MOST_VALUES}")
    if count is not None and numbers != width and _is_binary(start):
        return _binary_records(file, count, width), lambda values: np.frombuffer(values, "<f4")
    return _text_records(file, count, width), lambda values: np.array(values.split(), np.float64)


def _is_binary(start: bytes) -> bool:
    """Whether what follows the first words has bytes that written numbers never have."""
    lines = start.split(b"\n", 20)[:20]
    return any(re.search(rb"[^\t\r -~]", line.partition(b" ")[2]) for line in lines)


def _binary_records(file: io.BufferedReader, count: int, width: int) -> Records:
    """A word, a space, float32 values and, from some writers, a newline."""
    buffer, start, size = b"", 0, 4 * width
    for number in range(count):
        if len(buffer) - start < _LONGEST_WORD_BYTES + size:
            buffer, start = buffer[start:] + file.read(_BUFFER_BYTES), 0
        space = buffer.find(b" ", start, start + _LONGEST_WORD_BYTES)
        end = space + 1 + size
        if space < 0 or end > len(buffer):
            raise ValueError(f"it is cut short or damaged after {number} of its {count} words")
        yield buffer[start:space].lstrip(b"\n"), buffer[space + 1 : end]
        start = end
    if (buffer[start:] + file.read(_BUFFER_BYTES)).strip():
        raise ValueError(f"it holds more than the {count} words of {width} values that it states")


def _text_records(file: io.BufferedReader, count: int | None, width: int) -> Records:
    found = 0
    lines = iter(lambda: file.readline(_BUFFER_BYTES), b"")
    for number, line in enumerate(lines, 1 if count is None else 2):
        if not (line := line.rstrip()):
            continue
        found += 1
        word, _, values = line.partition(b" ")
        # Counting spaces is several times as fast as splitting at them.
        if values.count(b" ") != width - 1 or b"\t" in line:
            fields = line.split()
            word, values = b" ".join(fields[:-width]), b" ".join(fields[-width:])
            extra = fields[1:-width]  # Of a word with spaces, such as ". . ." or "route 66".
            is_long = bool(extra) and b"." in extra[-1] and _is_number(extra[-1])
            if is_long or len(fields) + line[:1].isspace() <= width:
                raise ValueError(f"line {number} has {len(fields) - 1} values, not {width}")
        yield word, values
    if count is not None and found != count:
        raise ValueError(
            f"its first line states {count} words, and {found} follow. "
            "If it was shortened on purpose, delete that line"
        )


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
