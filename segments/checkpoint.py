"""A checkpoint: moves what the journal holds into segments and a snapshot, so that the journal can be reused."""

from .disk import Disk
from .flush import Flush, write_flushes
from .snapshot import encode_snapshot, write_snapshot
from .state import State


class Checkpoint:
    """Captured between two rounds. `write` may run on another thread beside later rounds; `finish` follows it."""

    def __init__(self, state: State, salt: int, generation: int) -> None:
        self._state = state
        self.snapshot = encode_snapshot(state, salt, generation)
        self.flushes: list[Flush] = []
        self._reached = [(each, each.size, each.index.saved, each.index.size) for each in state.unsaved]
        for segment in state.unsaved:
            log_id, index = segment.log_id, segment.index
            if segment.flushed < segment.size:
                durable = state.logs[log_id].durable
                self.flushes.append(Flush(log_id, segment.path, segment.flushed, segment.unflushed(), durable))
            if index.saved < index.size:  # Never synced: a wrong index is rebuilt.
                self.flushes.append(Flush(log_id, segment.index_path, index.saved, [index.unsaved()], False))
        state.unsaved = {}

    def write(self, disk: Disk) -> None:
        write_flushes(disk, self.flushes)
        write_snapshot(disk, self.snapshot)

    def finish(self) -> None:
        for segment, size, marks_from, marks_to in self._reached:
            self._state.flushed(segment, size)
            if segment.index.saved == marks_from:  # Otherwise a reader found the file wrong meanwhile.
                segment.index.saved = marks_to
                segment.index.release()
