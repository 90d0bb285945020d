"""A stream entry or an AMQP 1.0 message as an AMQP 0-9-1 message."""

# Compiled with mypyc.

from typing import Final
from urllib.parse import unquote_to_bytes
from uuid import UUID

from librt.strings import BytesWriter, read_i64_be, write_i64_be, write_u16_be, write_u32_be
from mypy_extensions import i64, u8, u16, u32

from ..amqp091 import basic, scan
from ..amqp091.tables import fill_size
from ..amqp10 import sections
from ..amqp10.codec import BINARY8, FALSE, NULL, STRING8, TRUE, WIDE, items_start, value_end
from ..amqp10.sections import Sections
from ..errors import PeerError
from ..limits import HEADERS_BYTES_MAX
from . import layout
from .layout import header_fields, is_text, join_properties, merged_headers, split_properties, write_short
from .values import deaths_to_amqp091, header_to_amqp091

_TAGS: Final = {code: tag for tag, code in layout.SAME_PAYLOAD.items()}
_OFFSET_FIELD: Final = bytes([len(layout.X_OFFSET)]) + layout.X_OFFSET + b"l"
# An array of nulls takes ten bytes whatever its length, so headers could otherwise grow without bound.
_GROWTH_MAX: Final = 16
_GROWTH_SLACK_BYTES: Final = 65536


class ToAmqp091:
    """Use one object for many messages. `convert` sets the public attributes.

    `address` is two short strings, the exchange and the routing key. For a message that names neither, they are the
    default exchange and the `routing_key` given here.
    """

    def __init__(self, routing_key: bytes) -> None:
        self.address = b""
        self.properties = b""
        self.body = b""
        self.priority = 0
        self.ttl_ms = -1
        self.has_died = False
        """It carries the history of a dead letter."""
        self._default_key = routing_key
        self._found = Sections()
        self._data = b""
        self._out = BytesWriter()
        self._flags: i64 = 0
        self._has_offset = False
        # Positions of the values of annotations that do not become headers, or -1.
        self._exchange: i64 = -1
        self._routing_key: i64 = -1
        self._type: i64 = -1
        self._kept: i64 = -1
        # The list being read with `_next`.
        self._position: i64 = 0
        self._end: i64 = 0

    def convert(self, data: bytes, start: i64, end: i64, offset: i64 = -1) -> None:
        """Convert `data[start:end]`, adding the header `x-stream-offset` unless `offset` is -1.

        It never fails: what is not a well-formed AMQP 1.0 message within the limits becomes a body as it is.
        """
        self._data = data
        self._has_offset = offset >= 0
        if self._found.scan(data, start, end):
            try:
                self._convert(offset)
            except PeerError:
                pass
            else:
                return
        self._found.scan(data, start, start)
        self._convert(offset)
        self.body = data[start:end]

    def release(self) -> None:
        """Let go of the last message, which may be large."""
        self.body = self._data = self._found.data = b""

    def _convert(self, offset: i64) -> None:
        found, out = self._found, self._out
        self.priority, self.ttl_ms, self.has_died = 0, -1, False
        self._flags = 0
        out.truncate(0)
        write_u16_be(out, 0)

        self._open(found.properties)
        message_id = self._next()
        user_id = self._next()
        self._next()
        self._next()
        reply_to = self._next()
        correlation_id = self._next()
        self._put(basic.CONTENT_TYPE, self._found.text(self._next()))
        self._put(basic.CONTENT_ENCODING, self._found.text(self._next()))
        self._next()
        creation_time = self._next()
        group_id = self._next()
        short_message_id = self._identifier(message_id)
        short_correlation_id = self._identifier(correlation_id)

        table: i64 = len(out)
        write_u32_be(out, 0)
        self._write_annotations()
        self._write_application_properties()
        if message_id >= 0 and short_message_id is None:
            self._write_header(b"x-message-id", message_id)
        if correlation_id >= 0 and short_correlation_id is None:
            self._write_header(b"x-correlation-id", correlation_id)
        if offset >= 0:
            out.write(_OFFSET_FIELD)
            write_i64_be(out, offset)
        self._close_table(table)

        self._open(found.header)
        self._write_mode_and_priority()
        ttl = self._next()
        self._put(basic.CORRELATION_ID, short_correlation_id)
        if reply_to >= 0:
            self._put(basic.REPLY_TO, _queue_name(self._found.text(reply_to)))
        expiration = self._decimal(ttl) if ttl >= 0 else None
        if expiration is not None:
            self._put(basic.EXPIRATION, expiration)
            self.ttl_ms = min(int(expiration), 2**32)
        self._put(basic.MESSAGE_ID, short_message_id)
        if creation_time >= 0 and self._data[creation_time] == 0x83 and self._data[creation_time + 1] < 0x80:
            self._flags |= basic.TIMESTAMP
            write_i64_be(out, read_i64_be(self._data, creation_time + 1) // 1000)
        self._write_type_and_take_body()
        user = self._found.text(user_id)
        if user is not None and is_text(user):
            self._put(basic.USER_ID, user)
        self._put(basic.APP_ID, self._found.text(group_id))

        out[0] = u8(self._flags >> 8)
        out[1] = u8(self._flags & 0xFF)
        self.properties = out.getvalue()
        kept = self._found.text(self._kept)
        if kept is not None:
            self.properties = _overlaid(self.properties, kept, self._has_offset)
        self._take_address()

    def _open(self, section: i64) -> None:
        self._position = self._end = 0
        if section >= 0:
            self._position = items_start(self._data, section)
            self._end = value_end(self._data, section, self._found.end)

    def _next(self) -> i64:
        """Step over an item of the open list or map. Return its position, or -1 for a null or past the end."""
        position = self._position
        if position >= self._end:
            return -1
        if self._data[position] == NULL:
            self._position += 1
            return -1
        self._position = value_end(self._data, position, self._end)
        if self._position < 0:
            raise PeerError("An AMQP 1.0 value runs past the end of its section.")
        return position

    def _decimal(self, position: i64) -> bytes | None:
        number = self._found.value_at(position)
        return str(int(number)).encode() if isinstance(number, int) and number >= 0 else None

    def _identifier(self, position: i64) -> bytes | None:
        if position < 0:
            return None
        code: i64 = self._data[position]
        if code & ~WIDE == STRING8:
            text = self._found.text(position)
            return text if text is not None and len(text) < 256 else None
        if code == 0x98:
            return UUID(bytes=self._data[position + 1 : position + 17]).urn.encode()
        return self._decimal(position)

    def _put(self, flag: i64, text: bytes | None) -> None:
        if text is not None and len(text) < 256:
            self._flags |= flag
            write_short(self._out, text)

    def _write_annotations(self) -> None:
        self._exchange = self._routing_key = self._type = self._kept = -1
        self._open(self._found.annotations)
        while self._position < self._end:
            position = self._next()
            key = self._found.text(position)
            value = self._next()
            # `Sections.find` passes over a binary key, so no check has seen what is under one.
            if key is None or self._data[position] & ~WIDE == BINARY8:
                continue
            if key == layout.X_EXCHANGE:
                self._exchange = value
            elif key == layout.X_ROUTING_KEY:
                self._routing_key = value
            elif key == layout.X_TYPE:
                self._type = value
            elif key == layout.X_KEPT:
                self._kept = value
            elif key == layout.X_CC:
                self._write_header(b"CC", value)
            elif key == layout.X_DEATHS:
                if deaths := deaths_to_amqp091(self._found.value_at(value)):
                    write_short(self._out, layout.X_DEATH)
                    self._out.write(deaths)
                    self.has_died = True
                self._check_growth()
            elif key.startswith(b"x-") and not key.startswith(b"x-basic-") and key != layout.X_DEATH:
                self._write_header(key, value)

    def _write_application_properties(self) -> None:
        self._open(self._found.application_properties)
        while self._position < self._end:
            key = self._found.text(self._next())
            value = self._next()
            if key is not None:
                self._write_header(key, value)

    def _write_header(self, key: bytes, value: i64) -> None:
        if len(key) > 255 or (self._has_offset and key == layout.X_OFFSET):
            return
        out, data = self._out, self._data
        write_short(out, key)
        content = self._found.text(value)
        code: i64 = data[value] if value >= 0 else NULL
        if content is not None:
            out.append(ord("S"))
            write_u32_be(out, u32(len(content)))
            out.write(content)
        elif code in (TRUE, FALSE):
            write_u16_be(out, u16(ord("t") << 8 | (1 if code == TRUE else 0)))
        elif code in _TAGS:
            out.append(_TAGS[code])
            if value >= 0:
                out.write(data[value + 1 : value_end(data, value, self._found.end)])
        else:
            out.write(header_to_amqp091(self._found.value_at(value)))
            self._check_growth()

    def _check_growth(self) -> None:
        if len(self._out) > _GROWTH_MAX * (self._found.end - self._found.start) + _GROWTH_SLACK_BYTES:
            raise PeerError("The headers of an AMQP 1.0 message are far larger than the message.")

    def _close_table(self, table: i64) -> None:
        size: i64 = len(self._out) - table - 4
        if size == 0:
            self._out.truncate(table)
            return
        if size > HEADERS_BYTES_MAX + _GROWTH_SLACK_BYTES:
            raise PeerError("The headers of an AMQP 1.0 message are too large for a field table.")
        self._flags |= basic.HEADERS
        fill_size(self._out, table)

    def _write_mode_and_priority(self) -> None:
        data = self._data
        durable = self._next()
        if durable >= 0:
            self._flags |= basic.DELIVERY_MODE
            self._out.append(2 if data[durable] == TRUE or (data[durable] == 0x56 and data[durable + 1]) else 1)
        priority = self._next()
        if priority >= 0 and data[priority] == 0x50:
            self._flags |= basic.PRIORITY
            self.priority = data[priority + 1]
            self._out.append(self.priority)

    def _write_type_and_take_body(self) -> None:
        found = self._found
        if found.body_kind in (sections.VALUE, sections.SEQUENCE):
            self._put(basic.TYPE, layout.ENCODED_BODY)
            self.body = self._data[found.body_start : found.end if found.footer > found.body_end else found.body_end]
        else:
            self._put(basic.TYPE, self._found.text(self._type))
            self.body = found.body()

    def _take_address(self) -> None:
        exchange, key = self._found.text(self._exchange), self._found.text(self._routing_key)
        out = self._out
        out.truncate(0)
        write_short(out, exchange if exchange is not None and len(exchange) < 256 else b"")
        write_short(out, key if key is not None and len(key) < 256 else self._default_key)
        self.address = out.getvalue()


def _queue_name(address: bytes | None) -> bytes | None:
    if address is not None and address.startswith(layout.QUEUE_ADDRESS):
        return unquote_to_bytes(address[len(layout.QUEUE_ADDRESS) :])
    return address


def _overlaid(properties: bytes, kept: bytes, has_offset: bool) -> bytes:
    """Return `properties` with those in `kept` in their place. Any publisher can write `kept`, so it is checked."""
    scan.PropertyScan().scan(kept)
    parts, restored = split_properties(properties), split_properties(kept)
    if basic.HEADERS in restored:
        fields = header_fields(restored[basic.HEADERS])
        if has_offset:
            fields.pop(layout.X_OFFSET, None)
        restored[basic.HEADERS] = merged_headers(parts.get(basic.HEADERS, b""), fields)
    return join_properties(parts | restored)
