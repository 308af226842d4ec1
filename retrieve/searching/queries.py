"""What makes a query worth running. Nothing here waits for a network."""

from collections.abc import Callable

from extract.errors import InputError
from milhead.labels.wording import first_few, quoted
from retrieve.text.words import split_words

MOST_CHARACTERS = 2000
_ADVICE = 'Describe what to find, such as "a dog runs on the beach"'


def query_words(text: str) -> list[str]:
    """Its distinct words. InputError if it has none, or is absurdly long."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"The query has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Shorten it to a sentence or two"
        )
    if not text.strip():
        raise InputError(f"The query is empty. {_ADVICE}")
    if not (words := split_words(text)):
        raise InputError(f"The query {quoted(text)} has no words. {_ADVICE}")
    return list(dict.fromkeys(words))


def unknown_words(text: str, knows: Callable[[str], bool]) -> list[str]:
    """InputError if that is all of them, since any ranking would then be arbitrary."""
    words = query_words(text)
    unknown = [word for word in words if not knows(word)]
    if unknown == words:
        raise InputError(
            f"No word of the query is known to the retriever: {first_few(unknown)} "
            f"{'is' if len(unknown) == 1 else 'are'} unknown. "
            "Check the spelling, or use words like those of its training captions"
        )
    return unknown
