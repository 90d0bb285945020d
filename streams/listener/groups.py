"""Stored offsets as a Stream client sees them, and the group memberships that using them brings."""

import logging
from typing import TYPE_CHECKING, Final

import trio

from ...protocol.stream import commands as c
from ...protocol.stream.commands import Code
from ..cursor import GROUP, Cursor, Member
from ..destination import Destination
from ..errors import BrokerError
from ..stream import Stream, find_stream

if TYPE_CHECKING:
    from .connection import StreamConnection
    from .subscription import Subscription

_logger = logging.getLogger(__name__)

_OFFSETS: Final = 2**64
"""Clients store the last offset they processed, modulo this: a group at offset 0 has stored `_OFFSETS - 1`."""
_PROMISE_SECONDS: Final = 5.0
_LEFT_MAX: Final = 64


class Membership:
    """A connection that has stored or queried a group's offset."""

    is_subscriber: Final = False

    def __init__(self, connection: StreamConnection, cursor: Cursor) -> None:
        self.connection = connection
        self.cursor = cursor
        self.told_zero_at = 0.0
        cursor.join(self)

    def awaits_zero(self, group: Cursor | None) -> bool:
        """`group` is that of a subscription, if it names one."""
        return group in (None, self.cursor) and self.cursor.row.position == 0 and not self.cursor.is_deleted

    @property
    def has_just_asked(self) -> bool:
        return trio.current_time() - self.told_zero_at < _PROMISE_SECONDS

    def store(self, offset: int) -> None:
        # No stream reaches 2**63, and stored numbers stay below it.
        self.cursor.store(min((offset + 1) % _OFFSETS, _OFFSETS // 2 - 1))

    def describe(self) -> str:
        return f"connection {self.connection.name}"

    def evict(self, reason: str) -> None:
        self.connection.close(reason)

    def cursor_resumed(self) -> None:
        """No messages go to it."""


class Memberships:
    def __init__(self, connection: StreamConnection) -> None:
        self._connection = connection
        self._by_cursor: dict[Cursor, Membership] = {}
        self.by_encoded_names: dict[bytes, Membership] = {}

    def count(self) -> int:
        return len(self._by_cursor)

    def streams(self) -> list[Stream]:
        return [cursor.stream for cursor in self._by_cursor]

    def store(self, command: c.StoreOffset, encoded_names: bytes) -> None:
        connection = self._connection
        assert connection.vhost is not None
        try:
            connection.require("read", command.stream)
            stream = find_stream(connection.vhost, command.stream)
            cursor = stream.cursors.open(command.reference)
        except BrokerError as error:  # The command has no reply to carry this.
            _logger.warning("Dropped an offset that %s stored: %s", connection.name, error)
            return
        if not cursor.row.named and stream.feeds:
            cursor.set_named(False)  # Somebody is reading, and no subscription has ever borne the group's name.
        if cursor.row.fenced:
            _logger.warning(
                "Ignoring the offsets that %s stores for group %r until it is queried: the group was reset.",
                connection.name,
                cursor.name,
            )
        membership = self.by_encoded_names[encoded_names] = self._join(cursor)
        membership.store(command.offset)

    def query(self, request: c.QueryOffset, stream: Stream) -> c.QueryOffsetResponse:
        self._connection.use(stream)
        cursor = stream.cursors.by_name.get(request.reference)
        position = None if cursor is None else cursor.ask()
        if cursor is not None and cursor.kind == GROUP:
            membership = self._join(cursor)
            if position == 0:
                _forget_lapsed(stream.cursors.told_zero)
                membership.told_zero_at = trio.current_time()
                stream.cursors.told_zero[membership] = None
        if position is None:
            return c.QueryOffsetResponse(request.correlation_id, Code.NO_OFFSET)
        code = Code.OK if position else Code.NO_OFFSET
        return c.QueryOffsetResponse(request.correlation_id, code, (position - 1) % _OFFSETS)

    def must_start_at_zero(self, subscription: Subscription, spec: c.OffsetSpec) -> bool:
        """A client that was told "no offset" starts where it likes, often at the end, so a reset to 0 is enforced."""
        if spec.type == c.OffsetType.OFFSET:
            return False  # It would drop earlier messages itself.
        group, told_zero = subscription.cursor, subscription.stream.cursors.told_zero
        _forget_lapsed(told_zero)
        for member in told_zero:
            if isinstance(member, Membership) and member.awaits_zero(group) and self._is_same_client(member):
                del told_zero[member]
                return True
        return group is not None and group.row.position == 0

    def leave(self, stream: Destination) -> None:
        for cursor in [each for each in self._by_cursor if each.stream is stream]:
            cursor.leave(self._by_cursor.pop(cursor))
        self.by_encoded_names = {
            names: each for names, each in self.by_encoded_names.items() if each.cursor.stream is not stream
        }

    def _join(self, cursor: Cursor) -> Membership:
        if cursor not in self._by_cursor:
            self._by_cursor[cursor] = Membership(self._connection, cursor)
            self._connection.use(cursor.stream)
        return self._by_cursor[cursor]

    def _is_same_client(self, member: Membership) -> bool:
        """Some clients, such as rstream, query on one connection and at once subscribe on another, with no name."""
        ours, theirs = self._connection, member.connection
        return ours is theirs or (member.has_just_asked and _client(ours) == _client(theirs))


def _forget_lapsed(told_zero: dict[Member, None]) -> None:
    """A client may hang up between asking and subscribing, so those that have left stay for a little, and a few."""
    left = [each for each in told_zero if isinstance(each, Membership) and each not in each.cursor.members]
    for rank, member in enumerate(reversed(left)):
        if rank >= _LEFT_MAX or not member.has_just_asked:
            del told_zero[member]


def _client(connection: StreamConnection) -> tuple[object, ...]:
    user = connection.user.name if connection.user else None
    return user, connection.wire.peer_address[0], connection.client_properties.get("product")
