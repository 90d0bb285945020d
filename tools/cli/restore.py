"""`tailrace restore`."""

from pathlib import Path

import click

from ..backups import restore_backup
from .copying import copy_progress, summary
from .manners import tell

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("backup", type=_FOLDER)
@click.option(
    "--data-dir", type=_FOLDER, required=True, envvar="TAILRACE_DATA_DIR", metavar="DIR", help="A new or empty folder."
)
def restore(backup: Path, data_dir: Path) -> None:
    """Fill a new data folder from BACKUP, checking every record.

    A broker on that folder starts with its links, retention and expiry paused, until `tailrace ctl resume`.
    """
    with copy_progress("Restoring") as progress:
        copy = restore_backup(backup, data_dir, progress)
    tell(f"Restored {backup} into {data_dir}: {summary(copy)}.")
    tell("Its links, retention and expiry will stay paused until you run `tailrace ctl resume`.")
