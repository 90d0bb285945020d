"""An AMQP 0-9-1 message as AMQP 1.0 sections."""

# Compiled with mypyc.

from typing import Final
from urllib.parse import quote_from_bytes
from uuid import UUID

from librt.strings import BytesWriter, read_u16_be, read_u64_be, write_i64_be, write_u32_be
from mypy_extensions import i64, u32

from ..amqp091 import basic
from ..amqp091.scan import value_end
from ..amqp091.tables import encode_long_string
from ..amqp10 import sections
from ..amqp10.codec import BINARY8, FALSE, LIST8, MAP8, NULL, STRING8, SYMBOL8, TRUE, write_compound, write_sized
from ..amqp10.sections import Sections, write_data, write_section_start
from . import layout
from .layout import is_text, is_utf8, join_properties, property_end, split_properties
from .values import STRING_BYTES_MAX, deaths_to_amqp10, header_to_amqp10

_SECONDS_MAX: Final = (2**63 - 1) // 1000
# A header of one of these names would be taken for the broker's own annotation on the way back.
_RESERVED: Final = frozenset([layout.X_EXCHANGE, layout.X_ROUTING_KEY, layout.X_CC, layout.X_DEATHS])


class ToAmqp10:
    """Use one object for many messages. After `convert`, `filter_value` is the message's, or empty."""

    def __init__(self) -> None:
        self.filter_value = b""
        self._data = b""
        self._flags: i64 = 0
        self._kept_flags: i64 = 0
        self._kept_headers: list[bytes] = []
        self._address = b""
        self._address_annotations = b""
        self._annotations = BytesWriter()
        self._annotation_count: i64 = 0
        self._application = BytesWriter()
        self._application_count: i64 = 0
        self._scratch = BytesWriter()
        # Where each property starts, if its flag is set.
        self._content_type: i64 = 0
        self._content_encoding: i64 = 0
        self._delivery_mode: i64 = 0
        self._priority: i64 = 0
        self._correlation_id: i64 = 0
        self._reply_to: i64 = 0
        self._expiration: i64 = 0
        self._message_id: i64 = 0
        self._timestamp: i64 = 0
        self._type: i64 = 0
        self._user_id: i64 = 0
        self._app_id: i64 = 0

    def convert(self, address: bytes, properties: bytes, body: bytes) -> bytes:
        """`address` is two short strings, the exchange and the routing key. `properties` have passed a scan."""
        self.filter_value = b""
        self._data = properties
        self._flags = i64(read_u16_be(properties, 0))
        self._kept_flags = self._flags & basic.CLUSTER_ID
        self._application.truncate(0)
        self._application_count = 0
        self._start_annotations(address)
        self._locate()

        is_encoded = False
        if self._flags & basic.TYPE:
            kind = self._short(self._type)
            is_encoded = kind == layout.ENCODED_BODY and _is_encoded_body(body)
            write_sized(self._annotate(layout.X_TYPE), STRING8 if is_utf8(kind) else BINARY8, kind)

        out = BytesWriter()
        self._write_header(out)
        field_count = self._gather_fields()
        if self._kept_flags or self._kept_headers:
            write_sized(self._annotate(layout.X_KEPT), BINARY8, self._take_kept())
        _write_section(out, sections.ANNOTATIONS, MAP8, 2 * self._annotation_count, self._annotations)
        _write_section(out, sections.PROPERTIES, LIST8, field_count, self._scratch)
        _write_section(out, sections.APPLICATION_PROPERTIES, MAP8, 2 * self._application_count, self._application)
        if is_encoded:
            out.write(body)
        else:
            write_data(out, body)
        return out.getvalue()

    def annotations_for(self, address: bytes) -> bytes:
        """The two annotations that name an exchange and a routing key, as they stand in a map."""
        if address != self._address:
            out = BytesWriter()
            middle = 1 + address[0]
            for key, name in ((layout.X_EXCHANGE, address[1:middle]), (layout.X_ROUTING_KEY, address[middle + 1 :])):
                write_sized(out, SYMBOL8, key)
                write_sized(out, STRING8 if is_utf8(name) else BINARY8, name)
            self._address, self._address_annotations = address, out.getvalue()
        return self._address_annotations

    def _start_annotations(self, address: bytes) -> None:
        self._annotations.truncate(0)
        self._annotations.write(self.annotations_for(address))
        self._annotation_count = 2

    def _annotate(self, key: bytes) -> BytesWriter:
        """Start an annotation, and return where to write its value."""
        self._annotation_count += 1
        write_sized(self._annotations, SYMBOL8, key)
        return self._annotations

    def _locate(self) -> None:
        self._content_type = 2
        self._content_encoding = self._after(basic.CONTENT_TYPE, self._content_type)
        headers = self._after(basic.CONTENT_ENCODING, self._content_encoding)
        self._delivery_mode = self._after(basic.HEADERS, headers)
        self._priority = self._after(basic.DELIVERY_MODE, self._delivery_mode)
        self._correlation_id = self._after(basic.PRIORITY, self._priority)
        self._reply_to = self._after(basic.CORRELATION_ID, self._correlation_id)
        self._expiration = self._after(basic.REPLY_TO, self._reply_to)
        self._message_id = self._after(basic.EXPIRATION, self._expiration)
        self._timestamp = self._after(basic.MESSAGE_ID, self._message_id)
        self._type = self._after(basic.TIMESTAMP, self._timestamp)
        self._user_id = self._after(basic.TYPE, self._type)
        self._app_id = self._after(basic.USER_ID, self._user_id)
        self._convert_headers(headers + 4, self._delivery_mode)

    def _after(self, flag: i64, position: i64) -> i64:
        return property_end(self._data, flag, position) if self._flags & flag else position

    def _short(self, position: i64) -> bytes:
        return self._data[position + 1 : position + 1 + self._data[position]]

    def _convert_headers(self, position: i64, end: i64) -> None:
        data = self._data
        seen: set[bytes] | None = None
        while position < end:
            key = self._short(position)
            value = position + 1 + len(key)
            after: i64 = value_end(data, value)
            if seen is None and after < end:
                seen = set()
            # A table may repeat a key and a map may not. Of a repeated key, clients see the last value.
            if (seen is not None and key in seen) or not self._convert_header(key, value, after):
                self._kept_headers.append(data[position:after])
            if seen is not None:
                seen.add(key)
            position = after

    def _convert_header(self, key: bytes, start: i64, end: i64) -> bool:
        """Convert the header with its tag at `start`, and return whether it would come back the same."""
        data = self._data
        tag: i64 = data[start]
        is_annotation = key.startswith(b"x-")
        if not is_utf8(key) or (is_annotation and (key in _RESERVED or key.startswith(b"x-basic-"))):
            return False
        if key == b"CC":
            key, is_annotation = layout.X_CC, True
        if is_annotation and key == layout.X_DEATH:
            return self._add_changed(layout.X_DEATHS, True, deaths_to_amqp10(data[start:end]))
        if tag == ord("S"):
            content = data[start + 5 : end]
            is_string = len(content) <= STRING_BYTES_MAX and is_text(content)
            write_sized(self._add(key, is_annotation), STRING8 if is_string else BINARY8, content)
            if is_annotation and key == layout.X_FILTER_VALUE:
                self.filter_value = content
        elif tag == ord("t"):
            self._add(key, is_annotation).append(TRUE if data[start + 1] else FALSE)
        elif tag in layout.SAME_PAYLOAD:
            out = self._add(key, is_annotation)
            out.append(layout.SAME_PAYLOAD[tag])
            out.write(data[start + 1 : end])
        elif tag == ord("T") and read_u64_be(data, start + 1) <= _SECONDS_MAX:
            _write_timestamp(self._add(key, is_annotation), data, start + 1)
        elif tag in (ord("A"), ord("F")) and not is_annotation:
            return False
        else:
            return self._add_changed(key, is_annotation, header_to_amqp10(data[start:end]))
        return True

    def _add(self, key: bytes, is_annotation: bool) -> BytesWriter:
        if is_annotation:
            return self._annotate(key)
        self._application_count += 1
        write_sized(self._application, STRING8, key)
        return self._application

    def _add_changed(self, key: bytes, is_annotation: bool, value: bytes) -> bool:
        if value:
            self._add(key, is_annotation).write(value)
        return False

    def _write_header(self, out: BytesWriter) -> None:
        flags, fields = self._flags, self._scratch
        if not flags & (basic.DELIVERY_MODE | basic.PRIORITY | basic.EXPIRATION):
            return
        fields.truncate(0)
        count: i64 = 1
        if flags & basic.DELIVERY_MODE:
            mode: i64 = self._data[self._delivery_mode]
            fields.append(TRUE if mode == 2 else FALSE)
            if mode not in (1, 2):
                self._kept_flags |= basic.DELIVERY_MODE
        else:
            fields.append(NULL)
        if flags & basic.PRIORITY:
            fields.append(0x50)
            fields.append(self._data[self._priority])
            count = 2
        if flags & basic.EXPIRATION:
            text = self._short(self._expiration)
            ttl = int(text) if text.isdigit() else -1
            if 0 <= ttl < 2**32:
                if count == 1:
                    fields.append(NULL)
                fields.append(0x70)
                write_u32_be(fields, u32(ttl))
                count = 3
            if count != 3 or text != str(ttl).encode():
                self._kept_flags |= basic.EXPIRATION
        _write_section(out, sections.HEADER, LIST8, count, fields)

    def _gather_fields(self) -> i64:
        """Put the fields of the properties section in `_scratch`, less the nulls at the end, and count them."""
        flags, out = self._flags, self._scratch
        out.truncate(0)
        count: i64 = 0
        if flags & basic.MESSAGE_ID:
            count = self._identifier(count, 0, basic.MESSAGE_ID, self._message_id)
        if flags & basic.USER_ID:
            user = self._short(self._user_id)
            count = self._field(count, 1, BINARY8, user)
            if not is_text(user):
                self._kept_flags |= basic.USER_ID
        if flags & basic.REPLY_TO:
            queue = quote_from_bytes(self._short(self._reply_to), safe="")
            count = self._field(count, 4, STRING8, layout.QUEUE_ADDRESS + queue.encode())
        if flags & basic.CORRELATION_ID:
            count = self._identifier(count, 5, basic.CORRELATION_ID, self._correlation_id)
        if flags & basic.CONTENT_TYPE:
            count = self._text(count, 6, SYMBOL8, basic.CONTENT_TYPE, self._short(self._content_type))
        if flags & basic.CONTENT_ENCODING:
            count = self._text(count, 7, SYMBOL8, basic.CONTENT_ENCODING, self._short(self._content_encoding))
        if flags & basic.TIMESTAMP:
            if read_u64_be(self._data, self._timestamp) <= _SECONDS_MAX:
                count = self._skip_to(count, 9)
                _write_timestamp(out, self._data, self._timestamp)
            else:
                self._kept_flags |= basic.TIMESTAMP
        if flags & basic.APP_ID:
            count = self._text(count, 10, STRING8, basic.APP_ID, self._short(self._app_id))
        return count

    def _skip_to(self, count: i64, index: i64) -> i64:
        """Pad the `count` fields so far up to field `index`, and return the count once that one is written."""
        for _ in range(index - count):
            self._scratch.append(NULL)
        return index + 1

    def _field(self, count: i64, index: i64, code: i64, content: bytes) -> i64:
        count = self._skip_to(count, index)
        write_sized(self._scratch, code, content)
        return count

    def _text(self, count: i64, index: i64, code: i64, flag: i64, content: bytes) -> i64:
        if is_utf8(content):
            return self._field(count, index, code, content)
        self._kept_flags |= flag
        return count

    def _identifier(self, count: i64, index: i64, flag: i64, position: i64) -> i64:
        content = self._short(position)
        uuid = _parse_urn(content) if len(content) == 45 else None
        if uuid is None:
            return self._text(count, index, STRING8, flag, content)
        if uuid.urn.encode() != content:
            self._kept_flags |= flag
        count = self._skip_to(count, index)
        self._scratch.append(0x98)
        self._scratch.write(uuid.bytes)
        return count

    def _take_kept(self) -> bytes:
        parts = {flag: part for flag, part in split_properties(self._data).items() if flag & self._kept_flags}
        if self._kept_headers:
            parts[basic.HEADERS] = encode_long_string(b"".join(self._kept_headers))
            self._kept_headers = []
        return join_properties(parts)


def _write_section(out: BytesWriter, section: i64, code: i64, count: i64, items: BytesWriter) -> None:
    if count:
        write_section_start(out, section)
        write_compound(out, code, count, items.getvalue())


def _write_timestamp(out: BytesWriter, data: bytes, position: i64) -> None:
    out.append(0x83)
    write_i64_be(out, i64(read_u64_be(data, position)) * 1000)


def _parse_urn(content: bytes) -> UUID | None:
    try:
        return UUID(content.decode()) if content.startswith(layout.UUID_PREFIX) else None
    except ValueError:
        return None


def _is_encoded_body(body: bytes) -> bool:
    """Whether `body` is value or sequence sections, with at most a footer: what `to_amqp091` leaves encoded."""
    found = Sections()
    found.scan(body, 0, len(body))
    before = max(
        found.header, found.delivery_annotations, found.annotations, found.properties, found.application_properties
    )
    return found.body_kind in (sections.VALUE, sections.SEQUENCE) and found.body_start == 0 and before < 0
