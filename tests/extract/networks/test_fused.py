import pytest
import torch
from torch.nn import functional

from extract.networks.devices import has_fused_operators
from extract.networks.fused import max_pool
from extract.networks.layers import MaxPool
from extract.networks.winograd import WinogradConvolution


def random_maps(channels, *sides):
    maps = torch.rand(1, channels, *sides, generator=torch.Generator().manual_seed(0))
    return maps.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("sides", [(2, 2), (7, 7), (12, 12), (4, 7), (6, 10)])
@pytest.mark.parametrize("layer", [MaxPool(2), MaxPool(3, padding=1)])
def test_pooling_equals_torchs(layer, sides):
    maps = random_maps(5, *sides)
    expected = functional.max_pool2d(maps, layer.kernel, layer.stride, layer.padding)
    assert torch.equal(max_pool(layer, maps), expected)


@pytest.mark.skipif(not has_fused_operators(), reason="needs oneDNN on x86")
@pytest.mark.parametrize("side", [4, 14, 28])
def test_winograd_equals_direct_convolution(side):
    generator = torch.Generator().manual_seed(1)
    weight, bias = torch.randn(6, 5, 3, 3, generator=generator), torch.randn(6, generator=generator)
    maps = random_maps(5, side, side)
    found = WinogradConvolution(weight, bias, side, torch.float32)(maps)
    expected = functional.conv2d(maps, weight, bias, padding=1).relu()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
