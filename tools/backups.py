"""A backup folder, and filling a data folder from one.

A backup is a copy of a store (see `segments/copy.py`) with a marker file beside it.
"""

# Only a restore runs the engine.
__lazy_modules__ = ["tailrace.streams.broker", "tailrace.streams.restore", "tailrace.streams.settings", "trio"]

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

import trio

from ..segments.capture import Capture, CopyError, Holdings
from ..segments.copy import Copy
from ..segments.disk import LocalDisk
from ..segments.replay import newest_snapshot
from ..segments.snapshot import PATHS
from ..streams.broker import open_broker
from ..streams.restore import mark_restored
from ..streams.settings import Settings

_MARKER: Final = "tailrace-backup"
_MARKER_TEXT: Final = b"This folder is a Tailrace backup. `tailrace restore` fills a data folder from it.\n"


class BackupError(Exception):
    """A backup or a restore cannot be done."""


@contextlib.contextmanager
def backup_folder(folder: Path) -> Iterator[LocalDisk]:
    """Lock a folder that is a backup already, or is empty or missing and becomes one."""
    if not (folder / _MARKER).exists() and _names(folder):
        raise BackupError(f"{folder} is neither empty nor a backup. No file was changed. Choose another folder.")
    with contextlib.closing(LocalDisk(folder)) as disk:
        disk.write(_MARKER, 0, [_MARKER_TEXT])
        disk.sync_folder("")
        yield disk


def require_data_folder(folder: Path) -> None:
    """Refuse two likely slips, after which a broker would start empty beside the data that was meant."""
    if (folder / _MARKER).exists():
        raise BackupError(
            f"{folder} is a backup, not a data folder. `tailrace restore` checks it and makes one from it."
        )
    if any((folder / name).exists() for name in PATHS):
        raise BackupError(f"{folder} is one store, not a data folder. Name the folder that holds `stores`.")


def restore_backup(backup: Path, data_dir: Path, progress: Callable[[Copy], object]) -> Copy:
    """Check every record while copying. The store appears in `data_dir` only once it is whole."""
    if not (backup / _MARKER).is_file():
        raise BackupError(f"{backup} is not a backup: it has no file named {_MARKER}.")
    stores = data_dir / "stores"
    draft = stores / "restoring"
    if set(_names(data_dir)) - {stores.name} or set(_names(stores)) - {draft.name}:
        raise BackupError(f"{data_dir} is not empty. No file was changed. Restore into a new folder.")
    with contextlib.closing(LocalDisk(backup, read_only=True)) as source:
        snapshot = newest_snapshot(source) if set(PATHS) & set(source.names("")) else None
        if snapshot is None:
            raise BackupError(f"The first backup into {backup} never finished, so there is nothing to restore.")
        capture = Capture(source, snapshot.state(), secrets.randbits(32), Holdings())
        with contextlib.closing(LocalDisk(draft)) as target:
            for name in target.names(""):  # What an interrupted restore left.
                target.remove(name)
            try:
                copy = Copy(target)
                while data := capture.read():
                    copy.feed(data)
                    progress(copy)
                copy.finish()
                trio.run(_set_apart, target)
            except BaseException as error:
                shutil.rmtree(draft)
                if isinstance(error, CopyError):
                    raise BackupError(f"In the backup {backup}, {error}. Nothing was restored.") from None
                raise
            draft.rename(stores / "0")
            target.sync_folder("..")
    return copy


async def _set_apart(disk: LocalDisk) -> None:
    async with open_broker(disk, Settings(compress_after_seconds=None, disk_free_bytes_min=0)) as broker:
        mark_restored(broker)
        await broker.commits.synced()


def _names(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if name != "lost+found"] if folder.exists() else []
