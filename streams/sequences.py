"""The publishing ids by which a stream drops what a named publisher sends twice."""

from typing import Final

from ..protocol.stream.chunk import Sequence
from ..protocol.stream.commands import TEMPORARY_PUBLISHER_PREFIX
from ..segments.log import Log
from .commit import Committer
from .table import Table

_TEMPORARY_MS: Final = 3_600_000


class Sequences:
    """A temporary name is forgotten when its last publisher says that it is done, or an hour after it vanished."""

    def __init__(self, commits: Committer, log: Log) -> None:
        self._clock = commits.clock
        self._rows = Table(commits, "sequences", int, log)
        self.by_name = {name: Sequence(last) for (name,), last in self._rows.load().items()}
        self._users: dict[str, int] = {}
        self._abandoned = {name: self._clock() for name in self.by_name if _is_temporary(name)}

    def last(self, name: str) -> int | None:
        sequence = self.by_name.get(name)
        return sequence.last if sequence is not None and sequence.is_set else None

    def in_use(self) -> list[str]:
        """The names of the publishers that are connected."""
        return list(self._users)

    def open(self, name: str) -> Sequence:
        """For a publisher, which later calls `close`. Publishers of one name share its sequence."""
        self._users[name] = self._users.get(name, 0) + 1
        self._abandoned.pop(name, None)
        return self.by_name.setdefault(name, Sequence(None))

    def close(self, name: str, is_done: bool) -> None:
        self._users[name] -= 1
        if not self._users[name]:
            del self._users[name]
            if not self.by_name[name].is_set or (is_done and _is_temporary(name)):
                self.forget(name)
            elif _is_temporary(name):
                self._abandoned[name] = self._clock()

    def advance(self, name: str, last: int) -> None:
        """Record an id whose messages were appended whole, by a link."""
        sequence = self.by_name.setdefault(name, Sequence(None))
        sequence.is_set, sequence.last = True, last
        self.save(name)

    def copy(self, name: str, last: int | None) -> None:
        """Note what the store that has the stream's messages knows of a publisher."""
        if last is not None and last != self.last(name):
            self.advance(name, last)
        elif last is None and name in self.by_name and name not in self._users:
            self.forget(name)

    def save(self, name: str) -> None:
        if (last := self.last(name)) is not None:
            self._rows.put((name,), last)

    def forget(self, name: str) -> None:
        self._abandoned.pop(name, None)
        if self.by_name.pop(name).is_set:
            self._rows.remove((name,))

    def forget_abandoned(self) -> None:
        for name, since in list(self._abandoned.items()):
            if self._clock() - since > _TEMPORARY_MS:
                self.forget(name)


def _is_temporary(name: str) -> bool:
    return name.startswith(TEMPORARY_PUBLISHER_PREFIX)
