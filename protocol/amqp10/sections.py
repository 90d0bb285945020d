"""Reading parts of an AMQP 1.0 message without decoding the rest (part 3.2 of the specification).

A message is a run of sections, each a described value: `00 53 <section code> <value>`. A stream may also hold entries
that are not AMQP at all. Such an entry reads as a message whose body is the whole entry.
"""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u64_be
from mypy_extensions import i64, u8

from .codec import (
    BINARY8,
    DESCRIBED,
    LIST0,
    LIST8,
    MAP8,
    NULL,
    STRING8,
    SYMBOL8,
    WIDE,
    content_start,
    decode_at,
    items_start,
    value_end,
    write_sized,
)
from .types import Value

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78

_SYMBOLIC: Final = {
    b"amqp:header:list": HEADER,
    b"amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    b"amqp:message-annotations:map": ANNOTATIONS,
    b"amqp:properties:list": PROPERTIES,
    b"amqp:application-properties:map": APPLICATION_PROPERTIES,
    b"amqp:data:binary": DATA,
    b"amqp:amqp-sequence:list": SEQUENCE,
    b"amqp:amqp-value:*": VALUE,
    b"amqp:footer:map": FOOTER,
}


def write_section_start(out: BytesWriter, section: i64) -> None:
    out.append(DESCRIBED)
    out.append(0x53)
    out.append(u8(section))


def write_data(out: BytesWriter, body: bytes) -> None:
    """Write `body` as a data section."""
    write_section_start(out, DATA)
    write_sized(out, BINARY8, body)


def wrap_body(body: bytes) -> bytes:
    """Return a message that is one data section."""
    out = BytesWriter()
    write_data(out, body)
    return out.getvalue()


def _section_code(data: bytes, start: i64, end: i64) -> i64:
    """Return the code that the descriptor in `data[start:end]` stands for, or 0."""
    code: i64 = data[start]
    if code == 0x53:
        return data[start + 1]
    if code == 0x80:
        return data[end - 1] if read_u64_be(data, start + 1) < 256 else 0
    if code & ~WIDE == SYMBOL8:
        return _SYMBOLIC.get(data[content_start(data, start) : end], 0)
    return 0


def _may_hold(section: i64, code: i64) -> bool:
    if section == DATA:
        return code & ~WIDE == BINARY8 or code == NULL
    if section in (HEADER, PROPERTIES, SEQUENCE):
        return code & ~WIDE == LIST8 or code == LIST0
    return section == VALUE or code & ~WIDE == MAP8 or code == NULL


class Sections:
    """Where the sections of a message lie. Use one object for many messages: `scan` replaces what it knows.

    The five sections before the body and the footer are given by the position of their value, or -1 if absent.
    `body_kind` is DATA, SEQUENCE, VALUE or 0, and `body_start:body_end` spans those sections, descriptors included.
    If `is_bare_last`, no header or annotations follow the bare message, which starts at `bare_start`.
    """

    def __init__(self) -> None:
        self._clear(b"", 0, 0)

    def _clear(self, data: bytes, start: i64, end: i64) -> None:
        self.data = data
        self.start = start
        self.end = end
        self.is_amqp = False
        self.is_bare_last = True
        self.bare_start = start
        self.header: i64 = -1
        self.delivery_annotations: i64 = -1
        self.annotations: i64 = -1
        self.properties: i64 = -1
        self.application_properties: i64 = -1
        self.footer: i64 = -1
        self.body_kind: i64 = 0
        self.body_start = end
        self.body_end = end
        self._body_value: i64 = -1

    def scan(self, data: bytes, start: i64, end: i64) -> bool:
        """Look at `data[start:end]`, and return whether it is a run of sections. What they hold is not checked."""
        self._clear(data, start, end)
        if start < end and self._locate():
            self.is_amqp = True
        else:
            self._clear(data, start, end)
        return self.is_amqp

    def _locate(self) -> bool:
        # Stream clients do not all write sections in the order of the specification, so any order passes.
        data, position, end = self.data, self.start, self.end
        seen: i64 = 0
        while position < end:
            if data[position] != DESCRIBED:
                return False
            value = value_end(data, position + 1, end)
            after = value_end(data, value, end)
            if after < 0:
                return False
            section = _section_code(data, position + 1, value)
            if section < HEADER or section > FOOTER or not _may_hold(section, data[value]):
                return False
            bit = i64(1) << (section - HEADER)
            if DATA <= section <= VALUE:
                if self.body_kind == 0:
                    self.body_kind = section
                    self.body_start = position
                    self._body_value = value
                elif section != self.body_kind or section == VALUE or position != self.body_end:
                    return False
                self.body_end = after
            elif seen & bit:
                return False
            else:
                self._note(section, value)
            if section < PROPERTIES:
                if position != self.bare_start:
                    self.is_bare_last = False
                self.bare_start = after
            seen |= bit
            position = after
        return True

    def _note(self, section: i64, value: i64) -> None:
        if section == HEADER:
            self.header = value
        elif section == ANNOTATIONS:
            self.annotations = value
        elif section == PROPERTIES:
            self.properties = value
        elif section == APPLICATION_PROPERTIES:
            self.application_properties = value
        elif section == DELIVERY_ANNOTATIONS:
            self.delivery_annotations = value
        else:
            self.footer = value

    def body_values(self) -> list[int]:
        """Return the position of each body section's value."""
        positions: list[int] = []
        position = self.body_start
        while position < self.body_end:
            position = value_end(self.data, position + 1, self.end)
            positions.append(position)
            position = value_end(self.data, position, self.end)
        return positions

    def body(self) -> bytes:
        """Return the body: data sections joined, or the bytes of a string or binary value.

        Any other value, and a sequence, is returned still encoded.
        """
        data, value = self.data, self._body_value
        if not self.is_amqp:
            return data[self.start : self.end]
        if self.body_kind == 0:
            return b""
        if self.body_kind == DATA:
            if value_end(data, value, self.end) == self.body_end:
                return self._content(value)
            return b"".join([self._content(position) for position in self.body_values()])
        if self.body_kind == VALUE and (data[value] & ~WIDE) in (BINARY8, STRING8):
            return self._content(value)
        return data[self.body_start : self.body_end]

    def _content(self, position: i64) -> bytes:
        if self.data[position] == NULL:
            return b""
        return self.data[content_start(self.data, position) : value_end(self.data, position, self.end)]

    def find(self, section: i64, key: bytes) -> i64:
        """Return the position of the value under the text `key` in the map at position `section`, or -1."""
        if section < 0:
            return -1
        data = self.data
        end = value_end(data, section, self.end)
        position = items_start(data, section)
        while position < end:
            value = value_end(data, position, end)
            after = value_end(data, value, end)
            if after < 0:
                break
            if (data[position] & ~WIDE) in (SYMBOL8, STRING8):
                start = content_start(data, position)
                if value - start == len(key) and data[start:value] == key:
                    return value
            position = after
        return -1

    def text(self, position: i64) -> bytes | None:
        """Return the bytes of the string, symbol or binary at `position`, or None if there is none."""
        if position < 0 or (self.data[position] & ~WIDE) not in (STRING8, SYMBOL8, BINARY8):
            return None
        return self._content(position)

    def value_at(self, position: i64) -> Value:
        """Return the value at `position` decoded, or None for -1. Raises PeerError."""
        return None if position < 0 else decode_at(self.data, position, self.end)[0]

    def annotation(self, key: bytes) -> Value:
        """Return one message annotation, or None. Raises PeerError."""
        return self.value_at(self.find(self.annotations, key))


def body_of(entry: bytes) -> bytes:
    """Return the body of a stream entry, as `Sections.body` does."""
    sections = Sections()
    sections.scan(entry, 0, len(entry))
    return sections.body()
