"""Opening the stores of a data folder that no broker is using, for `verify` and `repair`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from random import SystemRandom

import click

from ...segments.disk import LocalDisk
from ...streams.replication import require_standalone
from ..backups import require_data_folder
from ..damage.plan import Plan
from ..logs import one_line
from .manners import tell

data_dir_option = click.option(
    "--data-dir",
    envvar="TAILRACE_DATA_DIR",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The broker's data folder.",
)


@contextlib.contextmanager
def surveyed(data_dir: Path, read_only: bool) -> Iterator[dict[Path, Plan]]:
    """Check each store, print what is wrong with it, and hold it locked for the length of the block."""
    require_data_folder(data_dir)
    folders = sorted(path for path in (data_dir / "stores").glob("*") if path.is_dir())
    if not folders:
        raise click.ClickException(f"{data_dir} holds no Tailrace data: it has no folder stores/0. Check --data-dir.")
    with contextlib.ExitStack() as stack:
        disks = {path: stack.enter_context(contextlib.closing(LocalDisk(path, read_only))) for path in folders}
        for disk in () if read_only else disks.values():
            require_standalone(disk)
        plans = {}
        for path, disk in disks.items():
            with _progress(f"Checking {path}") as advance:
                plans[path] = plan = Plan(disk, SystemRandom(), advance)
            for note in plan.repair.notes:
                tell(f"{path}: {note}.")
            for line in plan.lines:
                click.echo(one_line(f"{path}: {line}"))
        yield plans


def all_is_well(data_dir: Path, plans: dict[Path, Plan]) -> str:
    logs = sum(len(plan.repair.state.logs) for plan in plans.values())
    size = sum(plan.repair.bytes_checked for plan in plans.values())
    return f"No damage in {data_dir}: checked {size:,} bytes in {logs:,} log{'s' * (logs != 1)}."


@contextlib.contextmanager
def _progress(label: str) -> Iterator[Callable[[int, int], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(label), total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
