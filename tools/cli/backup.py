"""`tailrace backup`."""

from pathlib import Path

import click
import msgspec

from ...segments.capture import CopyError
from ...segments.copy import Copy
from ..backups import BackupError, backup_folder
from .admin import Admin, AdminError
from .copying import copy_progress, summary
from .manners import tell
from .options import uri_option


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--recheck", is_flag=True, help="Read all that DIR holds, and fetch again what fails its checksum.")
@uri_option
def backup(folder: Path, recheck: bool, uri: str) -> None:
    """Copy a running broker into DIR: definitions, messages and positions, as they were at one moment.

    Repeating it copies only what is new. DIR is on this machine, and the user must be an administrator.
    """
    with Admin(uri) as admin:
        admin.get("backup")  # A refusal leaves no folder behind.
        with backup_folder(folder) as disk:
            copy = Copy(disk, recheck, is_backup=True)
            for path in copy.lost:
                tell(f"{folder / path} is missing or damaged. It is fetched again if the broker still has it.")
            kept = f"{folder} {'holds no backup yet' if copy.holdings.salt is None else 'still holds a whole backup'}."
            try:
                with (
                    admin.streaming("POST", "backup", content=msgspec.msgpack.encode(copy.holdings)) as response,
                    copy_progress("Backing up") as progress,
                ):
                    for data in response.iter_bytes():
                        copy.feed(data)
                        progress(copy)
                copy.finish()
            except CopyError as error:
                raise BackupError(f"The backup of {admin.address} stopped: {error}. {kept}") from None
            except (AdminError, OSError) as error:
                error.add_note(kept)
                raise
        tell(f"Backed up {admin.address} into {folder}: {summary(copy)}.")
