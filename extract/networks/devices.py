"""Which devices to compute on, and what they are good at."""

import torch

from extract.errors import InputError


def choose_devices(name: str | None) -> list[torch.device]:
    """The named device; with "all", every visible GPU; with None, one GPU. No GPU means the CPU."""
    gpus = [] if name == "cpu" else _visible_gpus()
    if name is None or name == "all":
        return (gpus if name else gpus[:1]) or [torch.device("cpu")]
    available = [torch.device("cpu"), *gpus]
    for device in available:
        if name in (device.type, f"{device.type}:{device.index or 0}"):
            return [device]
    raise InputError(
        f'there is no device "{name}" on this machine. '
        f"--device takes {', '.join(map(str, available))} or all"
    )


def choose_device(name: str | None) -> torch.device:
    """One device, for work that does not spread: "all" gives the first."""
    return choose_devices(name)[0]


def fastest_float(device: torch.device) -> torch.dtype:
    """The 16-bit type that the device has instructions for, or else float32."""
    if device.type != "cpu":
        return torch.float16
    # oneDNN also "supports" bfloat16 by emulation, which is slower than float32.
    has_instructions = _cpu_has("avx512_bf16", "amx_bf16", "bf16")
    if has_instructions and _has_onednn() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return torch.float32


def has_fused_operators() -> bool:
    """Whether oneDNN's fused convolutions are there, on a CPU that they are written for."""
    return _has_onednn() and _cpu_has("avx2")


def has_matrix_units() -> bool:
    return _cpu_has("amx_bf16")


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def _cpu_has(*instruction_sets: str) -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in instruction_sets)


def _visible_gpus() -> list[torch.device]:
    if torch.cuda.is_available():
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [torch.device("mps")] if torch.backends.mps.is_available() else []
