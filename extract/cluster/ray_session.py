"""Starts or joins Ray, so that what we start listens on loopback alone and contacts nothing else.

Left to itself, Ray finds its address by connecting a socket towards a public DNS server, listens
on every interface, and runs a dashboard process that asks cloud-metadata addresses where it is,
even with the dashboard and usage statistics switched off. Some of that has no public switch. The
names patched here are looked up, so a release that lacks one fails instead of running open.
"""

import logging
import math
import os
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from extract.cores import usable_cores
from extract.errors import InputError

logger = logging.getLogger(__name__)

LOCAL = "local"
_NOTICE_SECONDS = 10.0
_OBJECT_STORE_BYTES = 100 << 20
"""Features never pass through it. By default Ray would take 30% of the memory."""
_ENVIRONMENT = {
    # Despite its name, this makes 127.0.0.1 a process's own address on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # It would upload the current folder, videos and all.
}


def check_ray_options(address: str, device: str | None) -> None:
    """Refuse what cannot work, before any time is spent."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray. In milhead's folder, run: pip install '.[ray]'")
    host, _, port = address.rpartition(":")
    if address not in (LOCAL, "auto") and not (host and "/" not in host and port.isdecimal()):
        raise InputError(
            f'--ray is "{address}". Give local, or run this on a machine of the cluster and give '
            "auto or the head's HOST:PORT."
        )
    if device not in (None, "all", "cuda", "cpu"):
        raise InputError(
            f"With --ray, Ray assigns the GPUs: --device is cuda or cpu, not {device}."
        )


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """Be connected to Ray. A connection that the calling program has made is used for "auto"."""
    from unittest.mock import patch

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ENVIRONMENT))
        import ray

        if ray.is_initialized():
            if address != "auto":
                raise InputError('This program is already connected to Ray. Give ray="auto".')
            yield
            return
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):  # Read on import.
            stack.enter_context(patch(f"ray._private.ray_constants.{constant}", False))
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", _Notices().pass_on))
        options = _confine_local(stack) if address == LOCAL else {}
        # Actors import this very package. As a client's job, they do not also import from the
        # current folder, whose files are the user's data.
        home = str(Path(__file__).parents[2])
        options["job_config"] = ray.job_config.JobConfig(
            _client_job=True, _py_driver_sys_path=[home]
        )
        stack.callback(ray.shutdown, wait_for_processes=True)
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, RuntimeError, OSError, ray.exceptions.RayError) as error:
            advice = "" if address == LOCAL else " Run this on a machine of a running cluster."
            raise InputError(
                f"--ray {address} failed: {str(error).rstrip('.')}.{advice}"
            ) from error
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in place.
        yield


class _Notices:
    """Ray prints its troubles to standard output, with pages of logs and once for every call."""

    def __init__(self) -> None:
        self._logged_at = -math.inf

    def pass_on(self, notice: dict[str, Any], ignore_prefix: bool) -> None:
        summary = notice["lines"][0].strip().partition("\n")[0]
        is_our_doing = "killed by `ray.kill`" in summary
        if not is_our_doing and time.monotonic() - self._logged_at > _NOTICE_SECONDS:
            self._logged_at = time.monotonic()
            logger.warning("Ray: %s", summary[:300])


def _confine_local(stack: ExitStack) -> dict[str, Any]:
    """The arguments of `ray.init` for a cluster of this machine alone."""
    from unittest.mock import patch

    from ray import _raylet

    # Other users of this machine can reach loopback too, and Ray runs whatever it is sent.
    stack.callback(_read_authentication_again, _raylet)
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.enter_context(patch.dict(os.environ, secret))
    _read_authentication_again(_raylet)
    for process in ("api_server", "monitor", "log_monitor"):
        stack.enter_context(patch(f"ray._private.node.Node.start_{process}"))
    # A node does not start without its agent. In this form the agent opens no port.
    minimal = patch("ray._private.utils.get_dashboard_dependency_error", lambda: ImportError())
    stack.enter_context(minimal)
    # Ray's sockets go in here, and a socket's path has about 100 bytes at most.
    short = os.environ.get("RAY_TMPDIR") or ("/tmp" if os.name == "posix" else None)
    folder = tempfile.TemporaryDirectory(prefix="ray", dir=short, ignore_cleanup_errors=True)
    return {
        "include_dashboard": False,
        "num_cpus": usable_cores(),
        "resources": {"TPU": 0},  # A TPU that Ray finds is looked up at a metadata address.
        "object_store_memory": _OBJECT_STORE_BYTES,
        "_temp_dir": stack.enter_context(folder),
        "_system_config": {
            "enable_metrics_collection": False,
            "prestart_worker_first_driver": False,
        },
    }


def _read_authentication_again(raylet: ModuleType) -> None:
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()
