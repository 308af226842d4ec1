"""The threads that run a network on the CPU."""

import ctypes
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from extract.cores import usable_cores

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.
_MALLOC_VARIABLES = "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "MALLOC_MMAP_THRESHOLD_"


class CoreThreads(ThreadPoolExecutor):
    """A thread for each core, in which torch uses no further threads.

    With no OpenMP team there is no barrier to spin at while a decoder has one of the cores,
    and no sum whose order depends on the number of cores.
    """

    def __init__(self) -> None:
        keep_freed_memory()
        callers_count = torch.get_num_threads()
        self.count = min(usable_cores(), callers_count)
        super().__init__(self.count, thread_name_prefix="network")
        everyone = threading.Barrier(self.count)

        def start(_: int) -> None:
            torch.get_num_threads()  # A thread's first call resets its count to the process's.
            torch.set_num_threads(1)
            torch.set_grad_enabled(False)
            everyone.wait()

        try:
            list(self.map(start, range(self.count)))
        except BaseException:
            everyone.abort()
            raise
        finally:
            torch.set_num_threads(callers_count)


def keep_freed_memory() -> None:
    """Stop glibc giving each large tensor back to the kernel, only to fault it in again."""
    tuned_by_user = any(name in os.environ for name in _MALLOC_VARIABLES)
    if platform.libc_ver()[0] == "glibc" and not tuned_by_user:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)  # Less than a thread's heap, and an empty one is unmapped.
