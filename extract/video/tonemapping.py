"""HDR pictures as they would look in SDR, which is what the networks were trained on."""

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # FFmpeg's numbers for the transfer curves.
HDR_TRANSFERS = (PQ, HLG)
BT709_PRIMARIES = 1
REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
HLG_PEAK_NITS = 1000
KNEE = 0.6
"""Light up to this share of reference white is kept, and all above it is rolled off."""

_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map(signal: NDArray[np.floating], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """PQ or HLG RGB in 0..1, [height, width, 3], to 8-bit BT.709."""
    light = (_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / REFERENCE_WHITE_NITS
    if primaries != BT709_PRIMARIES:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # Channel by channel, so highlights fade to white as they do in SDR.
    excess = np.maximum(light - KNEE, 0) / (1 - KNEE)
    light = np.minimum(light, KNEE) + (1 - KNEE) * excess / (1 + excess)
    return (255 * light ** (1 / 2.4) + 0.5).astype(np.uint8)


def _pq_nits(signal: NDArray[np.floating]) -> NDArray[np.floating]:
    """The PQ EOTF of ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: NDArray[np.floating]) -> NDArray[np.floating]:
    """The HLG EOTF of ITU-R BT.2100, whose system gamma is 1.2 on a 1,000-nit display."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return HLG_PEAK_NITS * scene * (scene @ _BT2020_LUMA)[..., None] ** 0.2
