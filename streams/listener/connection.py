"""One Stream connection: splits its input into frames, and serves those that come with every batch."""

# Compiled with mypyc.

import logging
from typing import TYPE_CHECKING, Final

from librt.strings import read_i16_be, read_u32_be, read_u64_be
from mypy_extensions import i64

from ...protocol.errors import PeerError
from ...protocol.limits import HANDSHAKE_FRAME_BYTES_MAX
from ...protocol.stream import commands as c
from ...protocol.stream.chunk import check_publish, publishing_ids
from ...protocol.stream.codec import decode_from_client, encode
from ...protocol.stream.commands import Code, Key
from ...protocol.stream.extension import AMQP_PREFIX
from ...protocol.stream.pieces import LINK_VERSION
from ..access import Right
from ..connection import Connection
from ..destination import Destination
from ..stream import Stream
from ..wire import Wire
from .groups import Memberships
from .handshake import Handshake
from .links import LinkEnd
from .publisher import Publisher
from .requests import serve
from .subscription import Subscription

if TYPE_CHECKING:
    from ..broker import Broker

_logger = logging.getLogger(__name__)

# A frame's key and version, read as one number.
_PUBLISH_1: Final = (int(Key.PUBLISH) << 16) | 1
_PUBLISH_2: Final = (int(Key.PUBLISH) << 16) | 2
_APPEND: Final = (int(Key.PUBLISH) << 16) | LINK_VERSION
_CREDIT: Final = (int(Key.CREDIT) << 16) | 1
_STORE_OFFSET: Final = (int(Key.STORE_OFFSET) << 16) | 1
_TOO_LARGE: Final = int(Code.FRAME_TOO_LARGE)
_REASON_CHARACTERS_MAX: Final = 1500
_MEMBER_BYTES: Final = 500
"""Roughly the memory of a publisher, or of a place in a group."""


class StreamConnection(Connection):
    def __init__(self, broker: Broker, wire: Wire) -> None:
        super().__init__(broker, wire, "stream")
        self.frame_bytes_max: i64 = HANDSHAKE_FRAME_BYTES_MAX
        self.deliver_version = 1
        self.publishers: dict[int, Publisher] = {}
        self.subscriptions: dict[int, Subscription] = {}
        self.memberships = Memberships(self)
        self.handshake = Handshake(self)
        self.link: LinkEnd = LinkEnd(self)
        self.questions_asked = 0
        self._streams: dict[Destination, None] = {}

    def handle(self, data: bytes, position: int) -> int:
        at: i64 = position
        size: i64 = len(data)
        while at + 4 <= size and not self.holds:
            length = i64(read_u32_be(data, at))
            if length > self.frame_bytes_max:
                if self._turn_to_amqp(data):
                    break
                raise PeerError(f"frame of {length} bytes is over the limit of {self.frame_bytes_max}", _TOO_LARGE)
            end = at + 4 + length
            if end > size:
                self.wanted_bytes = 4 + length
                break
            kind = i64(read_u32_be(data, at + 4)) if length >= 4 and self.vhost is not None else 0
            if _PUBLISH_1 <= kind <= _PUBLISH_2 and length >= 9:
                if not self._publish(data, at + 8, end, kind == _PUBLISH_2):
                    break
            elif kind == _APPEND:
                if not self.link.append(data, at + 8, end):
                    break
            elif kind == _CREDIT and length == 7:
                self._credit(data[at + 8], int(read_i16_be(data, at + 9)))
            elif kind != _STORE_OFFSET or not self._store_again(data, at + 8, end):
                self._serve(data[at + 4 : end])
            at = end
        return at

    def _turn_to_amqp(self, data: bytes) -> bool:
        front = self.broker.network.fronts.get("amqp")
        if front is None or self.user is not None or not data.startswith(AMQP_PREFIX):
            return False
        successor = front(self.wire)
        assert isinstance(successor, Connection)
        self.hand_over(successor, data[len(AMQP_PREFIX) :])
        return True

    def _publish(self, data: bytes, start: i64, end: i64, has_values: bool) -> bool:
        publisher = self.publishers.get(data[start])
        if publisher is not None and not self.admit(publisher.stream):
            return False
        count = i64(read_u32_be(data, start + 1))
        check_publish(data, start + 5, end, count, has_values)
        if publisher is not None:
            publisher.publish(data, start + 5, end, count, has_values)
        elif count:
            code = Code.PUBLISHER_DOES_NOT_EXIST
            ids = publishing_ids(data, start + 5, end, has_values)
            self.reply(c.PublishError(data[start], [c.PublishFailure(each, code) for each in ids]))
        return True

    def _credit(self, subscription_id: int, credit: int) -> None:
        subscription = self.subscriptions.get(subscription_id)
        if subscription is None:
            self.reply(c.CreditResponse(Code.SUBSCRIPTION_ID_UNKNOWN, subscription_id))
            return
        subscription.add_credit(credit)
        if not subscription.is_chosen:
            self.reply(c.CreditResponse(Code.PRECONDITION_FAILED, subscription_id))

    def _store_again(self, data: bytes, start: i64, end: i64) -> bool:
        """A StoreOffset for names that were decoded and checked before needs neither again."""
        if end - start < 8:
            return False
        membership = self.memberships.by_encoded_names.get(data[start : end - 8])
        if membership is not None:
            membership.store(int(read_u64_be(data, end - 8)))
        return membership is not None

    def _serve(self, frame: bytes) -> None:
        command = decode_from_client(frame)
        if isinstance(command, c.Heartbeat):
            return  # Answering would set off an endless exchange with rbfly.
        if isinstance(command, c.StoreOffset) and self.vhost is not None:
            self.memberships.store(command, frame[4:-8])
        elif self.vhost is None or isinstance(command, c.SaslAuthenticate):
            self.handshake.step(command)
        else:
            serve(self, command)

    def reply(self, command: c.Command) -> None:
        self.send(encode(command))

    def use(self, stream: Stream) -> None:
        """Note that this connection must be told when the stream goes."""
        if stream not in self._streams:
            self._streams[stream] = None
            stream.delete_watchers.add(self.lose)

    def lose(self, stream: Destination) -> None:
        """Drop all that this connection has on a stream that was deleted, or that its user may no longer use."""
        self._drop(stream)
        update = encode(c.MetadataUpdate(Code.STREAM_NOT_AVAILABLE, stream.name))
        # Registered at the seal, so that it follows the reply to a Delete in the same round.
        self.commits.before_seal(lambda: self.commits.after_commit(lambda: self.send(update)))

    def _drop(self, stream: Destination) -> None:
        del self._streams[stream]
        stream.delete_watchers.discard(self.lose)
        for publisher in list(self.publishers.values()):
            if publisher.stream is stream:
                publisher.close(False)
        for subscription in list(self.subscriptions.values()):
            if subscription.stream is stream:
                subscription.close()
        self.memberships.leave(stream)

    def may(self, right: Right, name: str) -> bool:
        assert self.user is not None
        assert self.vhost is not None
        return self.broker.access.allows(self.user, self.vhost.name, right, "queue", name)

    def require(self, right: Right, name: str) -> None:
        assert self.user is not None
        assert self.vhost is not None
        self.broker.access.check(self.user, self.vhost.name, right, "queue", name)

    def fail(self, code: int, reason: str) -> None:
        """Close with a reply code. Confirms for what came before are sent first."""
        self.hold()
        self.commits.after_commit(lambda: self._close_with(code, reason))

    def _close_with(self, code: int, reason: str) -> None:
        self._send_close(code, reason)
        self.finish()

    def _send_close(self, code: int, reason: str) -> None:
        if self.vhost is not None:  # Before that, no client expects a frame.
            self.reply(c.Close(1, code, reason[:_REASON_CHARACTERS_MAX]))

    def refuse(self, error: PeerError) -> None:
        _logger.warning("Closing the stream connection %s: %s", self.name, error)
        self.fail(error.code or Code.UNKNOWN_FRAME, str(error))

    def say_goodbye(self, reason: str, is_fault: bool) -> None:
        self._send_close(Code.INTERNAL_ERROR if is_fault else Code.OK, reason)

    def heartbeat(self) -> None:
        self.reply(c.Heartbeat())

    def blocked(self, reason: str | None) -> None:
        self.link.blocked(reason)

    def writable(self) -> None:
        self.link.writable()
        for subscription in self.subscriptions.values():
            subscription.wake()

    def held_bytes(self) -> int:
        size = super().held_bytes() + (len(self.publishers) + self.memberships.count()) * _MEMBER_BYTES
        return size + sum([each.held_bytes() for each in self.subscriptions.values()])

    def tick(self, now: float) -> None:
        super().tick(now)
        self.link.tick()
        for subscription in list(self.subscriptions.values()):
            if subscription.is_overdue(now):
                self.close("a ConsumerUpdate went unanswered")

    def rights_changed(self) -> None:
        self.link.rights_changed()
        lost: list[Destination] = [
            each.stream for each in self.publishers.values() if not self.may("write", each.stream.name)
        ]
        readers = [each.stream for each in self.subscriptions.values()] + self.memberships.streams()
        lost += [stream for stream in readers if not self.may("read", stream.name)]
        for stream in dict.fromkeys(lost):
            self.lose(stream)

    def closed(self) -> None:
        self.link.close()
        for stream in list(self._streams):
            self._drop(stream)
