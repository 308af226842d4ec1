"""How much memory features may take."""

from collections.abc import Iterator
from contextlib import suppress

import psutil
import torch

from extract.cores import cgroup_folders

_SHARE_FOR_FEATURES = 0.7
_WORKING_BYTES = 3 * 2**27  # Batches, scores and the libraries' own buffers.
_LEAST_BYTES = 2**25


def feature_budget_bytes(device: torch.device) -> int:
    """A share of what is free on `device`, on the host, and under every limit on this process."""
    free_bytes = min(
        psutil.virtual_memory().available, *_room_in_cgroups(), *_room_in_ulimits(), 2**62
    )
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = min(free_bytes, torch.cuda.mem_get_info(device)[0] + cached_bytes)
    return max(int(_SHARE_FOR_FEATURES * (free_bytes - _WORKING_BYTES)), _LEAST_BYTES)


def _room_in_cgroups() -> Iterator[int]:
    """Containers and SLURM jobs. File pages count as used there, but give way, so are left out."""
    files = ("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss")
    for folder in cgroup_folders("memory"):
        for name, used in files:
            with suppress(OSError, ValueError, KeyError):  # No limit is a missing file, or "max".
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / name).read_text()) - int(usage[used])


def _room_in_ulimits() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for kind, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - used_bytes
