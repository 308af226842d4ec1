"""How much memory features may take."""

import psutil
import torch

_SHARE_FOR_FEATURES = 0.7


def feature_budget_bytes(device: torch.device) -> int:
    """A share of what is free both on the host and on `device`."""
    free_bytes = psutil.virtual_memory().available
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = min(free_bytes, torch.cuda.mem_get_info(device)[0] + cached_bytes)
    return int(_SHARE_FOR_FEATURES * free_bytes)
