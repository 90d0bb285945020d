"""A message on its way into or out of a queue, and its stored form.

A record of a queue's log is a run of entries:

    u32 size of the rest | u8 flags | u8 priority | u16 address size | u32 properties size
    [u64 time to live] [u32 size, blind copies] address | properties | body
"""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import i64, mypyc_attr, u8

from ..protocol.amqp091.tables import encode_short_string, read_short_string

AMQP10: Final = 1
"""The body is a whole AMQP 1.0 message as it arrived, and `properties` is empty. See `formats`."""
DIED: Final = 2
"""The `x-death` header is this broker's own, and not one that a client published."""
COPIED: Final = 4
"""There is a CC header."""
_HAS_TTL: Final = 0x40
_HAS_BLIND_COPIES: Final = 0x80

NO_TTL: Final = -1
LARGE_BODY_BYTES: Final = 16 * 1024
"""From this size, a body is passed on as an object of its own, which costs less than copying it into a buffer."""
_FIXED_BYTES: Final = 12


@mypyc_attr(acyclic=True)
class Message:
    """Never changed once it has been published, since every queue that it reaches shares it."""

    def __init__(self, address: bytes, properties: bytes, body: bytes) -> None:
        self.address = address
        """The exchange and the routing key, as two short strings."""
        self.properties = properties
        """AMQP 0-9-1 property flags and list."""
        self._body = body
        self.size = len(body)
        """Bytes of body."""
        self.flags = 0
        self.priority = 0
        self.ttl_ms = NO_TTL
        self.blind_copies = b""
        """The keys of the BCC header as short strings, kept for dead-lettering."""

    @property
    def body(self) -> bytes:
        return self._body

    def body_view(self) -> memoryview:
        return memoryview(self._body)

    def set_body(self, body: bytes) -> None:
        """Only before it is published."""
        self._body, self.size = body, len(body)

    def with_content(self, properties: bytes, body: bytes, flags: int) -> Message:
        copy = Message(self.address, properties, body)
        copy.flags = flags
        copy.priority = self.priority
        copy.ttl_ms = self.ttl_ms
        copy.blind_copies = self.blind_copies
        return copy


@mypyc_attr(acyclic=True)
class _LargeMessage(Message):
    """Its body stays in the record that it was read from, since sending it takes no copy."""

    def __init__(self, address: bytes, properties: bytes, view: memoryview) -> None:
        super().__init__(address, properties, b"")
        self._view = view
        self.size = len(view)

    @property
    def body(self) -> bytes:
        if not self._body:
            self._body = bytes(self._view)
            self._view = memoryview(self._body)
        return self._body

    def body_view(self) -> memoryview:
        return self._view


@mypyc_attr(acyclic=True)
class StreamMessage(Message):
    """A stream's entry converted to AMQP 0-9-1. It keeps the entry for whoever wants that instead."""

    def __init__(self, address: bytes, properties: bytes, body: bytes, entry: bytes, offset: int) -> None:
        super().__init__(address, properties, body)
        self.entry = entry
        self.offset = offset


def join_address(exchange: str, routing_key: str) -> bytes:
    return encode_short_string(exchange) + encode_short_string(routing_key)


def split_address(address: bytes) -> tuple[str, str]:
    exchange, position = read_short_string(address, 0)
    return exchange, read_short_string(address, position)[0]


def begin_entry(out: BytesWriter, message: Message) -> None:
    """Write all but the body."""
    flags = message.flags
    size = _FIXED_BYTES - 4 + len(message.address) + len(message.properties) + message.size
    if message.ttl_ms != NO_TTL:
        flags |= _HAS_TTL
        size += 8
    if message.blind_copies:
        flags |= _HAS_BLIND_COPIES
        size += 4 + len(message.blind_copies)
    write_u32_be(out, size)
    out.append(u8(flags))
    out.append(u8(message.priority))
    write_u16_be(out, len(message.address))
    write_u32_be(out, len(message.properties))
    if flags & _HAS_TTL:
        write_u64_be(out, message.ttl_ms)
    if flags & _HAS_BLIND_COPIES:
        write_u32_be(out, len(message.blind_copies))
        out.write(message.blind_copies)
    out.write(message.address)
    out.write(message.properties)


def entry_end(data: bytes, position: i64) -> i64:
    return position + 4 + i64(read_u32_be(data, position))


def read_entry(data: bytes, position: i64) -> Message:
    flags = data[position + 4]
    at = position + _FIXED_BYTES
    ttl_ms = NO_TTL
    blind_copies = b""
    if flags & _HAS_TTL:
        ttl_ms = int(read_u64_be(data, at))
        at += 8
    if flags & _HAS_BLIND_COPIES:
        end = entry_end(data, at)
        blind_copies = data[at + 4 : end]
        at = end
    properties_at = at + i64(read_u16_be(data, position + 6))
    body_at = properties_at + i64(read_u32_be(data, position + 8))
    address, properties, end = data[at:properties_at], data[properties_at:body_at], entry_end(data, position)
    if end - body_at < LARGE_BODY_BYTES:
        message = Message(address, properties, data[body_at:end])
    else:
        message = _LargeMessage(address, properties, memoryview(data)[body_at:end])
    message.flags = flags & ~(_HAS_TTL | _HAS_BLIND_COPIES)
    message.priority = data[position + 5]
    message.ttl_ms = ttl_ms
    message.blind_copies = blind_copies
    return message
