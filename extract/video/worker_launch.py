"""Starting a decoder process that imports neither torch nor the user's own program."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

_PIPE_BYTES = 1 << 20
CANNOT_IMPORT = 78
_PROGRAM = f"""# milhead's video decoder
import sys
sys.path[:] = sys.argv[1:]
try:
    from extract.video.worker_process import serve
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit({CANNOT_IMPORT})
serve()"""


def start_process() -> subprocess.Popen[bytes]:
    """A new interpreter that imports the decoder alone, and is out of reach of Ctrl-C."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *_import_path()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # A larger pipe means fewer turns at the interpreter's lock.
            fcntl.fcntl(cast(IO[bytes], process.stdout), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process


def _import_path() -> list[str]:
    """This program's import path, with this package on it and the current folder not."""
    home = Path(__file__).resolve().parents[2]
    folders = [Path(entry).resolve() for entry in sys.path]
    folders = [folder for folder in folders if folder != Path.cwd()]
    return [str(folder) for folder in (folders if home in folders else [home, *folders])]
