"""The GPU's batching, run on the CPU with a model that says which frames it saw."""

import numpy as np
import pytest
import torch

from extract.errors import InputError
from extract.networks.backbones import resolve_settings
from extract.networks.devices import choose_device, choose_devices
from extract.networks.models import Model
from extract.networks.network import FeatureNetwork
from extract.networks.runners import GpuRunner
from extract.networks.threads import CoreThreads
from extract.settings import ExtractOptions

CPU = torch.device("cpu")


def numbered_frames(count):
    return np.arange(count, dtype=np.uint8)[:, None, None, None] + np.zeros((224, 224, 3), np.uint8)


def runner_with_room_for(frame_count, batches, error=torch.OutOfMemoryError):
    def trunk(pixels):
        batches.append(len(pixels))
        if len(pixels) > frame_count:
            raise error("out of memory")
        return pixels[:, 0, 0, :1].float()

    return GpuRunner(Model(trunk, 1, [[lambda rows: rows + 1]]), CPU)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError], ids=["cuda", "mps"])
def test_running_out_of_memory_halves_the_batch_for_good(error):
    batches = []
    runner, frames = runner_with_room_for(5, batches, error), torch.from_numpy(numbered_frames(18))
    assert runner(frames).ravel().tolist() == list(range(1, 19))
    runner(frames[:8])
    assert batches == [18, 9, 4, 4, 4, 4, 2, 4, 4]


def test_no_room_for_one_frame_is_the_users_to_fix():
    with pytest.raises(InputError, match="too little free memory"):
        runner_with_room_for(0, [])(torch.from_numpy(numbered_frames(3)))


def test_other_failures_are_not_taken_for_a_lack_of_memory():
    runner = runner_with_room_for(0, [], lambda _: RuntimeError("launch failure"))
    with pytest.raises(RuntimeError, match="launch failure"):
        runner(torch.from_numpy(numbered_frames(3)))


def test_a_call_is_shared_between_devices_and_comes_back_in_order():
    batches = [[], [], []]
    settings = resolve_settings(ExtractOptions("resnet18", "random"))
    network = FeatureNetwork(settings, [runner_with_room_for(99, seen) for seen in batches])
    assert network(numbered_frames(8)).ravel().tolist() == list(range(1, 9))
    assert network(numbered_frames(1)).ravel().tolist() == [1]
    assert batches == [[3, 1], [3], [2]]


def test_torch_uses_one_thread_inside_each_of_ours():
    with CoreThreads() as threads:
        assert set(threads.map(lambda _: torch.get_num_threads(), range(50))) == {1}


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("gpu_count", "name", "expected"),
    [
        (0, None, ["cpu"]),
        (0, "all", ["cpu"]),
        (2, None, ["cuda:0"]),
        (2, "cuda", ["cuda:0"]),
        (2, "cuda:1", ["cuda:1"]),
        (2, "cpu", ["cpu"]),
        (2, "all", ["cuda:0", "cuda:1"]),
    ],
)
def test_devices_are_chosen_by_name(gpu_count, name, expected, monkeypatch):
    pretend_gpus(monkeypatch, gpu_count)
    assert [str(device) for device in choose_devices(name)] == expected
    assert str(choose_device(name)) == expected[0]


@pytest.mark.parametrize("name", ["cuda:1", "mps", "gpu", ""])
def test_an_absent_device_lists_those_that_exist(name, monkeypatch):
    pretend_gpus(monkeypatch, 1)
    with pytest.raises(InputError, match="cpu, cuda:0 or all"):
        choose_device(name)
