"""Flickr8k and Flickr30k: the token file, and the lists of the standard split beside it."""

import re
from itertools import islice
from pathlib import Path

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.listing import place
from milhead.labels.names import stem_of
from milhead.labels.published import file_beside
from milhead.labels.wording import first_few, quoted
from milhead.labels.workbooks import is_workbook
from retrieve.captions.listing import Listing, Mention

TOKEN_FILE_NAME = r"flickr_?\d+k\.token(\.txt)?|results_\d+\.token"
TABLE_NAME = r"captions\.txt|results\.csv"
"""As Kaggle's copies call them."""
LIST_NAMES = {
    "train": r"flickr_?8k\.trainImages\.txt|train\.txt",
    "val": r"flickr_?8k\.devImages\.txt|val\.txt",
    "test": r"flickr_?8k\.testImages\.txt|test\.txt",
}
_TOKEN_LINE = re.compile(r"([^\t]+?\.\w+)#\d+(?:\s+(.*))?")


def is_token_file(file: LabelFile) -> bool:
    if is_workbook(file):
        return False
    lines = filter(None, map(str.strip, file.text()))
    return any(_TOKEN_LINE.fullmatch(line) and "\t" in line for line in islice(lines, 1))


def read_tokens(file: LabelFile) -> Listing:
    """Nothing in a token file is quoted, so all that follows the first tab is the caption."""
    listing = Listing(str(file.path))
    numbers: dict[str, int] = {}
    for row, line in file.lines():
        if not (found := _TOKEN_LINE.fullmatch(line)):
            raise InputError(
                f"{place(file.path, row)}: {quoted(line)} is not a name, # and a number, a tab and "
                "a caption. Keep each caption on one line"
            )
        if (number := numbers.setdefault(found[1], len(numbers))) == len(listing.mentions):
            listing.mentions.append(Mention(found[1], row=row))
        listing.add_text(number, found[2] or "")
    return listing


def add_standard_split(listing: Listing, path: Path) -> set[str]:
    """Give the mentions the splits of the lists beside `path`. Returns the splits that have one."""
    if any(mention.split for mention in listing.mentions):
        return set()
    stems = [stem_of(mention.video) for mention in listing.mentions]
    lists: dict[str, Path] = {}
    split_of: dict[str, str] = {}
    for split, name in LIST_NAMES.items():
        if (found := file_beside(path, name)) is None:
            continue
        lines = [line for _, line in LabelFile(found).lines()]
        listed = dict.fromkeys(map(stem_of, lines))
        if listed.keys().isdisjoint(stems):
            raise InputError(
                f"{found} should list the {split} pictures of {path.name}, one a line, but has "
                f"{first_few(lines) or 'none'}. Mend it, or move it to another folder"
            )
        lists[split] = found
        for stem in listed:
            if split_of.setdefault(stem, split) != split:
                raise InputError(
                    f"{quoted(stem)} is in both {lists[split_of[stem]]} and {found.name}. "
                    "Keep each picture in one split"
                )
    if lists:
        listing.source += " and the split lists beside it"
        listing.mentions = [
            mention._replace(split=split_of.get(stem, ""))
            for mention, stem in zip(listing.mentions, stems, strict=True)
        ]
    return set(lists)
