"""Writing bytes to their places in segment files, for commit rounds and checkpoints alike."""

from typing import NamedTuple

from .disk import Disk, Extent
from .segment import LOGS_FOLDER, log_folder


class Flush(NamedTuple):
    log_id: int
    path: str
    position: int
    parts: list[bytes]
    sync: bool


def write_flushes(disk: Disk, flushes: list[Flush]) -> None:
    synced = [each for each in flushes if each.sync]
    with disk.in_bulk([Extent(each.path, each.position, each.position + sum(map(len, each.parts))) for each in synced]):
        _write_and_sync(disk, flushes)


def _write_and_sync(disk: Disk, flushes: list[Flush]) -> None:
    """Write everything first and sync afterwards, so that the file system can serve many syncs with one commit."""
    for flush in flushes:
        try:
            disk.write(flush.path, flush.position, flush.parts)
        except FileNotFoundError:  # A log has no folder until its first write.
            disk.make_folder(log_folder(flush.log_id))
            disk.write(flush.path, flush.position, flush.parts)
    files = dict.fromkeys(each.path for each in flushes if each.sync)
    folders = dict.fromkeys(log_folder(each.log_id) for each in flushes if each.sync and each.position == 0)

    def sync(path: str) -> None:
        if path in files:
            disk.sync(path)
        else:
            disk.sync_folder(path)

    disk.at_once(sync, [*files, *folders, LOGS_FOLDER] if folders else [*files])
