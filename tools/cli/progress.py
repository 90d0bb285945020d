"""A progress bar for long work."""

from collections.abc import Callable
from typing import Final

import trio

_QUIET_SECONDS: Final = 1.0
_REFRESH_SECONDS: Final = 0.2


async def show_progress(label: str, measure: Callable[[], tuple[int, float | None]]) -> None:
    """Draw on standard error until cancelled. `measure` gives the messages so far and, if known, the share done."""
    await trio.sleep(_QUIET_SECONDS)
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[messages]:,} messages"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(label, total=None, messages=0)
        while True:
            messages, share = measure()
            progress.update(task, total=None if share is None else 1, completed=share, messages=messages, refresh=True)
            await trio.sleep(_REFRESH_SECONDS)
