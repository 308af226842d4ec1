"""The command line. A command parses its options, makes one library call and prints."""

import atexit
import gc
import io
import logging
import sys
from importlib import import_module
from typing import Any

import click

from extract.errors import InputError
from milhead.commands.printing import printable

# In the order of use. Each is the `command` of the module with its name.
COMMANDS = (
    "extract",
    "train-head",
    "evaluate",
    "tag",
    "ablate",
    "report",
    "finetune-e2e",
    "label-errors",
    "info",
    "compact",
    "demo",
)
# These are in retrieve/commands, and nothing else of that package is imported from here.
RETRIEVAL_COMMANDS = (
    "find-people",
    "train-retrieval",
    "evaluate-retrieval",
    "ablate-retrieval",
    "search",
)


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has no λ, nor every name.
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *RETRIEVAL_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        package = __name__ if cmd_name in COMMANDS else "retrieve.commands"
        return import_module(f"{package}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> Any:
        handler = _Messages()
        loggers = [logging.getLogger(package) for package in ("extract", "milhead", "retrieve")]
        for logger in loggers:
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(_printable_lines(str(error))) from error
        except BrokenPipeError:  # As under `| head`. Click ends quietly.
            raise
        except OSError as error:
            raise click.ClickException(_printable_lines(str(error))) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise SystemExit(130) from None
        finally:
            for logger in loggers:
                logger.removeHandler(handler)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + _printable_lines(record.getMessage()), err=True)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="milhead")
def main() -> None:
    """Learn to tag videos, and to find when each tag appears, from video-level tags alone.

    Start with `demo`, or with `extract --videos DIR`, `train-head` and `tag VIDEO`.
    """
    atexit.register(gc.freeze)  # Or Python's exit spends 0.2 s looking for cycles in torch.
