"""A checkpoint: moves what the journal holds into segments and a snapshot, so that the journal can be reused."""

from typing import Final

import msgspec

from .disk import Disk
from .flush import Flush, write_flushes
from .log import Log
from .segment import Segment
from .snapshot import encode_log, encode_whole, snapshot_without_logs, write_snapshot
from .state import State

_LOGS_PER_STEP: Final = 256


class Checkpoint:
    """The state between two rounds. Later rounds may come between any of its steps, and beside `write`.

    Call `capture_some` until it is done, then `write` on any thread, then `finish_some` until that is done. Thousands
    of logs take too long to capture at once, so a log that is about to change is captured then, out of turn.
    """

    def __init__(self, state: State, salt: int, generation: int) -> None:
        self._state = state
        self._snapshot = snapshot_without_logs(state, salt, generation)
        self._logs = list(reversed(state.logs.values()))
        self._images: dict[Log, bytes | None] = dict.fromkeys(state.logs.values())
        self._unsaved, state.unsaved = state.unsaved, {}
        self._reached: list[tuple[Segment, int, int, int]] = []
        self.flushes: list[Flush] = []
        self.snapshot_bytes = 0
        """Known once it is written."""
        state.before_change = self._capture

    def capture_some(self) -> bool:
        """Return whether there is more to do."""
        for _ in range(min(_LOGS_PER_STEP, len(self._logs))):
            self._capture(self._logs.pop())
        if not self._logs:
            self._state.before_change = None
        return bool(self._logs)

    def capture(self) -> None:
        while self.capture_some():
            pass

    def write(self, disk: Disk) -> None:
        if self._logs:
            raise RuntimeError("a checkpoint cannot be written before it is captured")
        self._snapshot.logs = [msgspec.Raw(image) for image in self._images.values() if image]
        snapshot = encode_whole(self._snapshot)
        self.snapshot_bytes = len(snapshot)
        write_flushes(disk, self.flushes)
        write_snapshot(disk, snapshot)

    def finish_some(self) -> bool:
        """Free the buffers that were written. Return whether there is more to do."""
        del self.flushes[-2 * _LOGS_PER_STEP :]
        for _ in range(min(_LOGS_PER_STEP, len(self._reached))):
            segment, size, marks_from, marks_to = self._reached.pop()
            self._state.flushed(segment, size)
            if segment.index.saved == marks_from:  # Otherwise a reader found the file wrong meanwhile.
                segment.index.saved = marks_to
                segment.index.release()
        return bool(self._reached)

    def finish(self) -> None:
        while self.finish_some():
            pass

    def _capture(self, log: Log) -> None:
        if self._images.get(log, b"") is not None:  # It is captured already, or newer than this checkpoint.
            return
        self._images[log] = encode_log(log) if log.durable else b""
        for segment in filter(self._unsaved.__contains__, log.segments):
            index = segment.index
            self._reached.append((segment, segment.size, index.saved, index.size))
            if segment.flushed < segment.size:
                self.flushes.append(Flush(log.id, segment.path, segment.flushed, segment.unflushed(), log.durable))
            if index.saved < index.size:  # Never synced: a wrong index is rebuilt.
                self.flushes.append(Flush(log.id, segment.index_path, index.saved, [index.unsaved()], False))
