"""An AMQP 0-9-1 client connection. It does not reconnect."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Final

import trio

from .... import __version__
from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.codec import decode_method, encode_method, method_name
from ....protocol.amqp091.frames import HEARTBEAT_FRAME, PROTOCOL_HEADER
from ....protocol.amqp091.parcels import Inbound, Parcel
from ....protocol.amqp091.replies import Reply
from ....protocol.amqp091.tables import Table, encode_table
from ....protocol.errors import PeerError
from ....streams.client.duplex import GOODBYE_SECONDS, Duplex
from ....streams.client.errors import ClientError
from ..address import Address
from ..errors import AmqpRefusedError, LinkError

_FRAME_BYTES_MAX: Final = 2**17
_FRAME_BYTES_MIN: Final = 4096
_CAPABILITIES: Final = ("publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked")
_UNASKED: Final = (m.BasicAck, m.BasicNack, m.BasicReturn, m.BasicCancel)


class Channel:
    """Once `failure` is set the broker has closed it, and requests raise that."""

    def __init__(self, client: AmqpClient, number: int) -> None:
        self.client = client
        self.number = number
        self.failure: AmqpRefusedError | None = None
        self.on_method: Callable[[m.Method, Parcel | None], None] | None = None
        """Gets confirms, returns, cancels and the channel's close."""
        self._waiting: deque[list[m.Method]] = deque()
        client.channels[number] = self

    def tell(self, method: m.Method) -> None:
        if self.failure is None:
            try:
                self.client.send(encode_method(self.number, method))
            except PeerError as error:
                raise LinkError(f"Cannot send {method_name(type(method))}: {error}.") from None

    async def ask[Answer: m.Method](self, request: m.Method | None, kind: type[Answer]) -> Answer:
        return await self.ask_all([request], kind)

    async def ask_all[Answer: m.Method](self, requests: Sequence[m.Method | None], kind: type[Answer]) -> Answer:
        """Send requests that each get a reply, and return the last reply. None only waits for one."""
        slot: list[m.Method] = []
        for request in requests:
            if request is not None:
                self.tell(request)
            self._waiting.append(slot := [])
        await self.client.changed.until(lambda: slot or self.failure or self.client.failure)
        if not slot:
            raise self.failure or self.client.failure or AssertionError
        if not isinstance(slot[0], kind):
            raise self.client.lose(f"it sent {method_name(type(slot[0]))} in place of {method_name(kind)}")
        return slot[0]

    def handle(self, method: m.Method, parcel: Parcel | None) -> None:
        if isinstance(method, m.ChannelClose):
            self.tell(m.ChannelCloseOk())
            self.failure = AmqpRefusedError(self.client.address.title, method.reply_code, method.reply_text)
        if self.failure is not None or isinstance(method, m.ChannelCloseOk):
            del self.client.channels[self.number]
        if isinstance(method, (m.ChannelClose, *_UNASKED)):
            if self.on_method is not None:
                self.on_method(method, parcel)
        elif isinstance(method, m.ChannelFlow):
            self.tell(m.ChannelFlowOk(method.active))
            self.client.blocked_by = None if method.active else "it asked for a pause"
        elif self._waiting:
            self._waiting.popleft().append(method)


class AmqpClient(Duplex):
    def __init__(self, address: Address, stream: trio.abc.Stream, prefix: bytes) -> None:
        super().__init__(stream, HEARTBEAT_FRAME)
        self.address = address
        self.properties: Table = {}
        self.frame_bytes_max = _FRAME_BYTES_MAX
        self.blocked_by: str | None = None
        self.on_deliveries: Callable[[list[Parcel]], None] | None = None
        self.channels: dict[int, Channel] = {}
        self._control = Channel(self, 0)
        self._header = prefix + PROTOCOL_HEADER
        # A content header is never split, and RabbitMQ sends one that is larger than a frame as it is.
        self._inbound = Inbound(16 * _FRAME_BYTES_MAX)

    @property
    def cluster_name(self) -> str:
        return str(self.properties.get("cluster_name", ""))

    async def channel(self) -> Channel:
        channel = Channel(self, next(number for number in count(1) if number not in self.channels))
        await channel.ask(m.ChannelOpen(), m.ChannelOpenOk)
        return channel

    async def once[Answer: m.Method](self, request: m.Method, kind: type[Answer]) -> Answer:
        """Ask on a channel of its own, so that a refusal closes no other."""
        channel = await self.channel()
        answer = await channel.ask(request, kind)
        channel.tell(m.ChannelClose(Reply.SUCCESS))
        return answer

    def lose(self, reason: str) -> ClientError:
        advice = ""
        if not self.properties and not self.address.is_local:
            advice = " Queues and exchanges need its AMQP port, in an amqp:// URI, unless it is Tailrace."
        return self.fail(LinkError(f"{self.address.title} is no longer connected: {reason}.{advice}"))

    async def aclose(self) -> None:
        self.on_deliveries = None
        self.pause(False)
        with trio.move_on_after(GOODBYE_SECONDS), suppress(ClientError):
            await self._control.ask(m.ConnectionClose(Reply.SUCCESS, "OK"), m.ConnectionCloseOk)
        self.lose("the link closed the connection")

    async def log_in(self, name: str) -> None:
        uri, control = self.address.uri, self._control
        self.send(self._header)
        self.properties = (await control.ask(None, m.ConnectionStart)).server_properties
        capabilities: Table = dict.fromkeys((*_CAPABILITIES, "authentication_failure_close"), True)
        mine: Table = {"product": "Tailrace", "version": __version__, "connection_name": name}
        mechanism = uri.options.get("auth_mechanism", "plain").upper()
        response = {
            "PLAIN": f"\0{uri.user}\0{uri.password}".encode(errors="surrogateescape"),
            "AMQPLAIN": encode_table({"LOGIN": uri.user, "PASSWORD": uri.password})[4:],
            "EXTERNAL": b"",
        }[mechanism]
        login = m.ConnectionStartOk({**mine, "capabilities": capabilities}, mechanism, response, "en_US")
        offer = await control.ask(login, m.ConnectionTune)
        channel_max = _lowest(offer.channel_max, int(uri.options.get("channel_max", 0)))
        frame_max = _lowest(offer.frame_max, int(uri.options.get("frame_max", 0)), _FRAME_BYTES_MAX)
        self.frame_bytes_max = max(frame_max, _FRAME_BYTES_MIN)
        self._heartbeat_seconds = uri.heartbeat_seconds or math.inf
        control.tell(m.ConnectionTuneOk(channel_max, self.frame_bytes_max, uri.heartbeat_seconds))
        await control.ask(m.ConnectionOpen(uri.vhost), m.ConnectionOpenOk)

    def _received(self, data: bytes | bytearray) -> None:
        try:
            self._inbound.feed(bytes(data))
            self._dispatch(self._inbound)
        except PeerError as error:
            self.lose(f"it does not speak AMQP 0-9-1 ({error})")

    def _dispatch(self, inbound: Inbound) -> None:
        deliveries, methods, inbound.deliveries, inbound.methods = inbound.deliveries, inbound.methods, [], []
        if deliveries and self.on_deliveries is not None:
            self.on_deliveries(deliveries)
        for number, payload, parcel in methods:
            match method := decode_method(payload):
                case m.ConnectionClose():
                    raise AmqpRefusedError(self.address.title, method.reply_code, method.reply_text)
                case m.ConnectionBlocked():
                    self.blocked_by = "".join(filter(str.isprintable, method.reason)) or "it gave no reason"
                case m.ConnectionUnblocked():
                    self.blocked_by = None
                case _ if number in self.channels:
                    self.channels[number].handle(method, parcel)
        if methods:
            self.changed.notify()


def _lowest(*limits: int) -> int:
    """0 means no limit."""
    return min(filter(None, limits), default=0)
