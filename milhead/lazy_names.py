"""A package's public names, each imported on first use, so that importing needs no torch."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(
    package: str, names_in_modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. A module's names are separated by spaces."""
    modules = {name: module for module, names in names_in_modules.items() for name in names.split()}

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return find, lambda: sorted(modules)
