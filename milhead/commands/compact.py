"""milhead compact"""

import time
from collections import Counter
from pathlib import Path

import click

from milhead.commands.options import PATH
from milhead.commands.printing import printable
from milhead.commands.progress import LOG_EVERY_SECONDS


@click.command("compact")
@click.argument("path", type=PATH, default="features")
def command(path: Path) -> None:
    """Join a cache's small shards, and drop superseded features.

    It is safe to stop at any moment, and to run beside extraction or training.
    """
    from extract.store.compaction import compact_cache

    logged_at = time.monotonic()

    def log(done_count: int, shard_count: int) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at >= LOG_EVERY_SECONDS:
            logged_at = time.monotonic()
            click.echo(f"Compacting: {done_count:,}/{shard_count:,} shards", err=True)

    summary = compact_cache(path, on_progress=log)
    examples = {reason: name for name, reason in summary.left_alone.items()}
    for reason, count in Counter(summary.left_alone.values()).items():
        more = f" and {count - 1:,} more" if count > 1 else ""
        click.echo(printable(f"Left alone: {examples[reason]}{more} ({reason})"), err=True)
    for fault in summary.faults:
        click.echo(f"Fault: {printable(fault)}", err=True)
    result = "nothing to compact"
    if summary.removed_count:
        now_count = summary.shard_count - summary.removed_count + summary.written_count
        freed_mb = max(summary.freed_bytes, 0) / 1e6
        result = f"{summary.shard_count:,} shards are now {now_count:,}, {freed_mb:,.1f} MB freed"
    click.echo(f"{printable(click.format_filename(path))}: {result}.")
    if summary.faults:
        raise SystemExit(1)
