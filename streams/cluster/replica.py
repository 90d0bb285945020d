"""One store's folder on one node: who it belongs to, and the changes that are made to it while no round runs.

All of it blocks.
"""

import threading
from random import Random
from typing import Final

import msgspec

from ...segments import journal, snapshot, witness
from ...segments.copy import Copy
from ...segments.disk import Disk
from ...segments.flush import Flush, write_flushes
from ...segments.recovery import open_store
from ...segments.state import State
from ...segments.store import Store
from ..replication import MARK_PATH
from .errors import ClusterError
from .history import Stamp, cut_last_round, forget_history, stamp_of

_DRAFT_PATH: Final = f"{MARK_PATH}-draft"


class Mark(msgspec.Struct, frozen=True):
    cluster: str
    member: str
    identity: str
    """What the in-sync set names. It changes before anything that was acknowledged is given up."""
    epoch: int = 0
    """The newest that this replica has led or followed. It takes no part in an older one."""


def read_mark(disk: Disk) -> Mark | None:
    try:
        return msgspec.json.decode(disk.read(MARK_PATH, 0, disk.size(MARK_PATH)), type=Mark)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise ClusterError(
            f"The file {MARK_PATH} in {disk.location} is damaged. Move the data folder away and start the node again: "
            "it then rebuilds from the others."
        ) from None


def has_data(disk: Disk) -> bool:
    return bool(set(snapshot.PATHS) & set(disk.names("")))


def detach_replica(disk: Disk) -> None:
    disk.remove(MARK_PATH)
    disk.sync_folder("")


def new_id(random: Random) -> str:
    return f"{random.getrandbits(64):016x}"


class Replica:
    def __init__(self, disk: Disk, random: Random, cluster: str, member: str) -> None:
        self.disk = disk
        self.store: Store | None = None
        """While it is open."""
        self._random = random
        self._patching = threading.Lock()
        if (mark := read_mark(disk)) is None:
            if has_data(disk):
                forget_history(store := open_store(disk, random))
                store.close()
            self._save(Mark(cluster, member, new_id(random)))
        else:
            self.mark = mark

    @property
    def stamp(self) -> Stamp | None:
        return None if self.store is None else stamp_of(self.store.state)

    def enter(self, epoch: int) -> None:
        if epoch < self.mark.epoch:
            raise ClusterError(
                f"{self.disk.location} has reached epoch {self.mark.epoch}, but etcd is at {epoch}: etcd has lost "
                "writes, as after a restore. No file was changed. See 'If etcd's data is lost' in docs/cluster.md."
            )
        if epoch > self.mark.epoch:
            self._save(msgspec.structs.replace(self.mark, epoch=epoch))

    def open(self) -> Store:
        if self.store is None:
            self.store = open_store(self.disk, self._random)
        return self.store

    def begin_copy(self) -> Copy:
        """Until the copy is finished, and if it never is, the replica stays as it was."""
        self._retire_journal(self.open())
        copy = Copy(self.disk)
        # Stamps have shown that this is the leader's history. Each replica numbers its journal on its own.
        copy.holdings.salt, copy.holdings.round = None, 0
        return copy

    def finish_copy(self, copy: Copy) -> None:
        copy.finish()
        self.open()

    def cut(self, whole: bool) -> None:
        """Give up the last round, or everything."""
        self._save(msgspec.structs.replace(self.mark, identity=new_id(self._random)))
        self._retire_journal(store := self.open())
        state = State() if whole else store.state
        cut_last_round(self.disk, state)
        snapshot.write_snapshot(self.disk, snapshot.encode_snapshot(state, store.journal.salt, 0))

    def clear(self) -> None:
        """Give the disk back, because the store has moved to other nodes."""
        if self.open().state.logs:
            self.cut(whole=True)
            self.open()

    def patch(self, store: Store, flush: Flush) -> bool:
        """Write to a segment from beside the commit loop, unless the store has been closed since."""
        with self._patching:
            if is_open := store is self.store:
                write_flushes(self.disk, [flush])
            return is_open

    def _retire_journal(self, store: Store) -> None:
        """Leave the store in its snapshot and segments alone. It can be opened after any of these steps."""
        with self._patching:
            self.store, disk = None, self.disk
        store.close()
        disk.sync(witness.PATH)
        for path in journal.PATHS:
            disk.remove(path)
        disk.sync_folder("")
        for log in store.state.logs.values():
            # Recovery and readers seal a segment on their own account, while the leader's goes on growing.
            if log.segments and not log.segments[-1].revision and log.segments[-1].packed is None:
                log.segments[-1].sealed, log.image = False, None
        snapshot.write_snapshot(disk, snapshot.encode_snapshot(store.state, store.journal.salt, 0))
        disk.remove(witness.PATH)
        disk.sync_folder("")

    def _save(self, mark: Mark) -> None:
        self.disk.remove(_DRAFT_PATH)
        self.disk.write(_DRAFT_PATH, 0, [msgspec.json.encode(mark)])
        self.disk.sync(_DRAFT_PATH)
        self.disk.rename(_DRAFT_PATH, MARK_PATH)
        self.disk.sync_folder("")
        self.mark = mark
