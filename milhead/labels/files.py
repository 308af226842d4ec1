"""The bytes and the text of a label file, within the limits."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from extract.errors import InputError

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 10_000_000
# Given every code page to choose from, a detector misreads short Western European files.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass(frozen=True)
class LabelFile:
    """A file that is read once, however many formats look at it."""

    path: Path

    @cached_property
    def data(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                if self.path.stat().st_size <= MAX_FILE_BYTES:
                    data = file.read(-1 if self.path.is_file() else MAX_FILE_BYTES + 1)
                    if len(data) <= MAX_FILE_BYTES:
                        return data
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        raise InputError(
            f"{self.path} is larger than the limit of {MAX_FILE_BYTES // 10**6:,} MB. "
            "Keep only the video, tags, split and group columns"
        )

    @cached_property
    def encoding(self) -> str:
        import chardet

        data = self.data
        if max(data.count(b"\n"), data.count(b"\r")) > MAX_ROWS:
            raise InputError(
                f"{self.path} has more than the limit of {MAX_ROWS:,} rows. "
                "Keep only the rows of the videos that you use"
            )
        found = chardet.detect(data, max_bytes=max(len(data), 1), include_encodings=ENCODINGS)
        if found["encoding"] is None:
            raise InputError(f"{self.path} is not text or an xlsx workbook. Save it as CSV or xlsx")
        return found["encoding"]

    def text(self) -> TextIO:
        """A new stream from the start, with line ends as they are."""
        return io.TextIOWrapper(io.BytesIO(self.data), self.encoding, "replace", newline="")

    def lines(self) -> list[tuple[int, str]]:
        """The lines that are not empty, stripped, with their numbers."""
        numbered = enumerate(map(str.strip, self.text()), 1)
        return [(number, line) for number, line in numbered if line]
