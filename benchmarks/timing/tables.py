"""Markdown tables, and their places in a page."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from extract.cores import usable_cores

Table = list[Sequence[str]]
"""The header, then the rows."""


def markdown(table: Table) -> str:
    header, *rows = ([cell.replace("|", r"\|") for cell in row] for row in table)
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def target(wanted: str, is_met: bool) -> str:
    return f"{wanted}: {'met' if is_met else '**missed**'}"


def replace_section(page: str, name: str, text: str) -> str:
    """The page with `text` between the markers of `name`, which are added if it has none."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{start}\n\n{text}\n\n{end}"
    old = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    page, count = old.subn(lambda _: section, page)
    return page if count else f"{page}\n{section}\n"


def describe_machine(device: str) -> str:
    import cv2

    hardware = f"{usable_cores()} cores of {_processor()}"
    if device != "cpu":
        import torch

        from extract.networks.devices import choose_device

        hardware = f"{torch.cuda.get_device_name(choose_device(device))}, {hardware}"
    versions = [f"{name} {version(name)}" for name in ("torch", "torchvision", "av")]
    software = [platform.system(), f"Python {platform.python_version()}", *versions]
    return f"{hardware}; {', '.join(software)}, OpenCV {cv2.__version__}"


def _processor() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.MULTILINE))
        if len(facts) == 3:  # A virtual machine's name may not tell the generation.
            return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return platform.processor() or platform.machine()
