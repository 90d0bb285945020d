"""What `backup` and `restore` show of a copy."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from ...segments.copy import Copy


@contextlib.contextmanager
def copy_progress(label: str) -> Iterator[Callable[[Copy], object]]:
    if not sys.stderr.isatty():
        yield lambda copy: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    with Progress(
        *Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda copy: bar.update(task, total=copy.bytes_expected, completed=copy.bytes_received)


def summary(copy: Copy) -> str:
    total = sum(log.size for log in copy.state.logs.values()) if copy.state else 0
    return f"copied {copy.bytes_received:,} of {total:,} bytes of messages"
