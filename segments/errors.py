"""What can go wrong with stored data, sorted by who must act."""


class StoreError(Exception):
    """The store cannot be opened or cannot go on. The text names the cause and the way out."""


class FolderLockedError(StoreError):
    """Another process has the data folder."""


class FormatError(StoreError):
    """The folder holds something other than a store of a version that this program reads."""


class StoreDamageError(StoreError):
    """The journal or the snapshot is damaged, so no log of the store can be trusted."""

    def __init__(self, location: str, finding: str) -> None:
        super().__init__(
            f"Cannot open {location}: {finding}. This is not an interrupted write. No file was changed. "
            "Check the disk, then restore a backup or run `tailrace repair`, which first lists the offsets at stake."
        )
        self.finding = finding


class DiskFullError(OSError):
    """A write found no room. Unlike a failed sync, it may be tried again."""


class LogDamageError(Exception):
    """A range of one log cannot be read. The rest of the store is unaffected."""

    def __init__(self, log_id: int, path: str, first_offset: int, next_offset: int, cause: str) -> None:
        super().__init__(f"offsets {first_offset} to {next_offset - 1} are damaged: {path} {cause}")
        self.log_id = log_id
        self.path = path
        self.first_offset = first_offset
        self.next_offset = next_offset
        self.cause = cause
