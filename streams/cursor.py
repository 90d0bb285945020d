"""Durable named cursors on a stream. Listing, lag, reset, pause and delete are written here once, for all kinds."""

import logging
from typing import TYPE_CHECKING, Final, Protocol

import msgspec

from .equivalence import require_name
from .errors import NotFoundError, PreconditionFailedError
from .table import Table

if TYPE_CHECKING:
    from .stream import Stream

_logger = logging.getLogger(__name__)

GROUP: Final = "group"


class Member(Protocol):
    """A consumer, or a connection, that uses a group."""

    @property
    def is_subscriber(self) -> bool:
        """Whether messages go to it, so that the broker can hold them back."""

    def describe(self) -> str: ...

    def evict(self, reason: str) -> None:
        """Disconnect, leaving the cursor."""

    def cursor_resumed(self) -> None: ...


class Owner(Protocol):
    """The queue or link that a cursor of another kind belongs to. It moves the cursor itself."""

    def lag(self) -> int: ...

    def cursor_reset(self) -> None:
        """Forget what is in flight, and go on from the cursor's position."""

    def cursor_paused(self, is_paused: bool) -> None: ...


class CursorRow(msgspec.Struct, array_like=True, gc=False):
    position: int | None = None
    """The next offset to process, as last stored; None if nothing was."""
    kind: str = GROUP
    missed: int = 0
    resets: int = 0
    paused: bool = False
    holds: bool = False
    fenced: bool = False
    """A forced reset disconnected members. One may come back without asking where it is, and must not undo that."""
    named: bool | None = None
    """Whether its consumers subscribe under its name; None while that is not known."""


class Cursor:
    """Retention never touches a cursor: how far it was overtaken follows from the stream's first offset."""

    __slots__ = ("_cursors", "is_deleted", "members", "name", "owner", "row", "stream")

    def __init__(self, cursors: Cursors, name: str, row: CursorRow) -> None:
        self._cursors = cursors
        self.stream = cursors.stream
        self.name = name
        self.row = row
        self.members: dict[Member, None] = {}
        self.owner: Owner | None = None
        self.is_deleted = False

    @property
    def kind(self) -> str:
        return self.row.kind

    @property
    def paused(self) -> bool:
        return self.row.paused

    @property
    def next_offset(self) -> int:
        return max(self.row.position or 0, self.stream.first_offset)

    @property
    def lag(self) -> int:
        return self.owner.lag() if self.owner is not None else self.stream.log.messages_from(self.next_offset)

    @property
    def ahead(self) -> int:
        """How far a client has stored a position past the stream's end."""
        return max(0, self.next_offset - self.stream.next_offset)

    @property
    def missed(self) -> int:
        """Messages that were removed before the cursor passed them."""
        return self.row.missed + self._overtaken(self.stream.first_offset)

    async def lag_ms(self) -> int:
        """The age of the oldest unread message; 0 if there is none."""
        timestamp = await self.stream.timestamp_at(self.next_offset)
        return 0 if timestamp is None else max(0, self.stream.commits.clock() - timestamp)

    def store(self, next_offset: int) -> None:
        """Move the cursor, either way. It is committed with the next round."""
        row = self.row
        if row.fenced or self.is_deleted:
            return
        row.missed += self._overtaken(next_offset)
        if next_offset > self.stream.log.pending_offset and not self.ahead and not self.stream.row.store:
            _logger.warning(
                "Group %r stored offset %d, past the end of stream %r.", self.name, next_offset - 1, self.stream.name
            )
        row.position = next_offset
        self.save()

    def ask(self) -> int | None:
        """The stored position, for a member that is about to start from it."""
        if self.row.fenced:
            self.row.fenced = False
            self.save()
        return self.row.position

    def join(self, member: Member) -> None:
        self.members[member] = None
        if member.is_subscriber:
            self.set_named(True)

    def leave(self, member: Member) -> None:
        self.members.pop(member, None)
        if not self.members and self.row.position is None and not self.row.paused:
            self._cursors.discard(self)

    def set_named(self, named: bool) -> None:
        if self.row.named != named:
            self.row.named = named
            self.save()

    def reset(self, offset: int, force: bool = False) -> None:
        self.row.fenced = self._clear_members("reset", force)
        self.row.missed += self._overtaken(offset)
        self.row.position = offset
        self.row.resets += 1
        self.save()
        if self.owner is not None:
            self.owner.cursor_reset()

    def pause(self) -> None:
        if self.owner is None and (self.row.named is False or (self.members and not self.row.named)):
            raise PreconditionFailedError(
                f"Group {self.name!r} cannot be paused: its consumers subscribe without its name, so the broker "
                "cannot tell which deliveries are theirs. Give them the subscription property `name`, or stop them."
            )
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)
        for member in list(self.members):
            member.cursor_resumed()

    def delete(self, force: bool = False) -> None:
        # A link on another broker may be gone for good, and leave its cursor with no owner.
        if self.kind != GROUP and not (force and self.owner is None):
            way = "" if self.owner else ", or use --force if it no longer exists"
            raise PreconditionFailedError(f"{self.name!r} is the position of a {self.kind}. Remove that instead{way}.")
        self._clear_members("deleted", force)
        self._cursors.discard(self)

    def save(self) -> None:
        self._cursors.save(self)

    def _set_paused(self, is_paused: bool) -> None:
        self.row.paused = is_paused
        self.save()
        if self.owner is not None:
            self.owner.cursor_paused(is_paused)

    def _overtaken(self, up_to: int) -> int:
        position, log = self.row.position, self.stream.log
        if position is None:
            return 0
        trimmed = max(0, min(log.first_offset, up_to) - position)
        return trimmed + log.lost_between(position, up_to) if log.gaps else trimmed

    def _clear_members(self, done: str, force: bool) -> bool:
        members = list(self.members)
        if members and not force:
            raise PreconditionFailedError(
                f"Group {self.name!r} cannot be {done} while members are connected, since they would store their own "
                f"position again: {', '.join(member.describe() for member in members[:3])}"
                f"{' and more' * (len(members) > 3)}. Stop them, or use --force to disconnect them."
            )
        self.row.position = self.next_offset if self.row.position is None else self.row.position  # Keeps it listed.
        for member in members:
            member.evict(f"group {self.name!r} on stream {self.stream.name!r} was {done}")
        return bool(members)


class Cursors:
    """The cursors of one stream. A commit costs only as much as those that changed."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._rows = Table(stream.commits, "cursors", CursorRow, stream.log)
        self.by_name = {name: Cursor(self, name, row) for (name,), row in self._rows.load().items()}
        self._holders = {cursor: None for cursor in self.by_name.values() if cursor.row.holds}
        self._changed: dict[str, None] = {}
        self.told_zero: dict[Member, None] = {}
        """Members that have asked after a group at offset 0, and have not subscribed since. They may have left."""

    def find(self, name: str) -> Cursor:
        if name not in self.by_name:
            raise NotFoundError(f"no group '{name}' on stream '{self.stream.name}'")
        return self.by_name[name]

    def open(self, name: str, kind: str = GROUP, holds: bool = False) -> Cursor:
        """The cursor of that name, made if it is missing. It lasts once it has a position."""
        cursor = self.by_name.get(name)
        if cursor is None:
            require_name(kind, name)
            cursor = self.by_name[name] = Cursor(self, name, CursorRow(kind=kind, holds=holds))
            if holds:
                self._holders[cursor] = None
        elif cursor.kind != kind:
            raise PreconditionFailedError(f"'{name}' is already a {cursor.kind} on stream '{self.stream.name}'")
        return cursor

    def holders(self) -> list[Cursor]:
        """Those that keep retention from passing them."""
        return list(self._holders)

    def discard(self, cursor: Cursor) -> None:
        """Remove a cursor with no questions, as its owner does."""
        if not cursor.is_deleted:
            cursor.is_deleted = True
            del self.by_name[cursor.name]
            self._holders.pop(cursor, None)
            self.save(cursor)

    def save(self, cursor: Cursor) -> None:
        if not self._changed:
            self.stream.commits.before_seal(self._seal, urgent=False)
        self._changed[cursor.name] = None

    def _seal(self) -> None:
        changed, self._changed = self._changed, {}
        stored = self.stream.log.tables.get("cursors", {})
        for name in changed:
            cursor = self.by_name.get(name)
            if cursor is not None and (cursor.row.position is not None or cursor.row.paused):
                self._rows.put((name,), cursor.row)
            elif (name,) in stored:  # Every earlier round is applied by the time that this one is sealed.
                self._rows.remove((name,))
