"""The processes that `torchrun` started, or just this one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from extract.cores import usable_cores
from extract.errors import InputError
from extract.networks.devices import choose_devices

Value = TypeVar("Value")

# The first process may have a whole data set to extract while the others wait. If it dies,
# torchrun ends them.
_PATIENCE = timedelta(days=2)


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1
    count_on_machine: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def cores(self) -> int:
        return max(1, usable_cores() // self.count_on_machine)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_first(self, compute: Callable[[], Value]) -> Value:
        """What the first process computes. Its bad input ends every process alike."""
        if self.count == 1:
            return compute()
        parcel: list[Any] = [None]
        if self.is_first:
            try:
                parcel = [compute()]
            except InputError as error:
                parcel = [error]
        distributed.broadcast_object_list(parcel)
        if isinstance(parcel[0], InputError):
            raise parcel[0]
        return parcel[0]


@contextmanager
def join_processes(device_name: str | None) -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
        device, *others = choose_devices(device_name)
        if others:
            raise InputError(
                "Fine-tuning takes one process for each GPU. In place of --device all, run: "
                "torchrun --standalone --nproc-per-node gpu -m milhead finetune-e2e"
            )
        yield Processes(device)
        return
    count_on_machine = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    devices = choose_devices("all" if device_name in (None, "cuda") else device_name)
    device = torch.device("cpu")
    if devices[0].type == "cuda" or device_name == "cuda":
        gpus = [each for each in devices if each.type == "cuda"]
        if len(gpus) < count_on_machine:
            raise InputError(
                f"torchrun started {count_on_machine} processes here, for {len(gpus)} GPUs. "
                "Start one for each GPU, and leave --device out"
            )
        device = gpus[int(os.environ.get("LOCAL_RANK", "0"))]
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Processes(
            device, distributed.get_rank(), distributed.get_world_size(), count_on_machine
        )
    finally:
        distributed.destroy_process_group()
