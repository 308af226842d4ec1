"""Several iterators run side by side, and read in a fixed order."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

Item = TypeVar("Item")

_AHEAD_PER_LANE = 32


def interleave(
    lanes: Sequence[Iterator[Item]], turns: Iterable[int]
) -> Generator[Item, None, None]:
    """`next(lanes[turn])` for each turn. Every lane has a thread, and runs a little ahead."""
    with ExitStack() as stack:
        threads = [ThreadPoolExecutor(1, thread_name_prefix="lane") for _ in lanes]
        for thread in threads:
            stack.callback(thread.shutdown, cancel_futures=True)
        ahead: deque[Future[Item]] = deque()
        for turn in turns:
            ahead.append(threads[turn].submit(lanes[turn].__next__))
            if len(ahead) > _AHEAD_PER_LANE * len(lanes):
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
