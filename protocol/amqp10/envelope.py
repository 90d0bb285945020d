"""The part of a message that a broker may change: its header and annotations. The bare message is only copied."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from ..errors import PeerError
from . import sections
from .codec import (
    LIST8,
    MAP8,
    NULL,
    STRING8,
    SYMBOL8,
    WIDE,
    content_start,
    items_start,
    value_end,
    write_compound,
    write_sized,
)
from .frames import Fields, write_flag, write_uint
from .sections import Sections, write_data, write_section_start

_DURABLE_PRIORITY_TTL: Final = 3


def annotation(key: bytes, value: bytes) -> bytes:
    """Return a key and its encoded value as they stand in a map of annotations."""
    out = BytesWriter()
    write_sized(out, SYMBOL8, key)
    out.write(value)
    return out.getvalue()


class Envelope:
    """Call `open`, then `annotate` as often as needed, then `stored` or `delivered`. Use one object for many messages.

    Nothing here fails: what is not AMQP becomes a data section, and a malformed header or annotation is left out.
    Delivery annotations are for one hop, so they are left out too.
    """

    def __init__(self) -> None:
        self.found = Sections()
        self._fields = Fields()
        self._annotations = BytesWriter()
        self._count: i64 = 0
        self._header = BytesWriter()

    def open(self, data: bytes, dropped: frozenset[bytes]) -> None:
        """`dropped` must hold the keys that will be added."""
        found = self.found
        found.scan(data, 0, len(data))
        self._annotations.truncate(0)
        self._count = 0
        if found.annotations < 0:
            return
        end = value_end(data, found.annotations, found.end)
        position = items_start(data, found.annotations)
        while position < end:
            value = value_end(data, position, end)
            after = value_end(data, value, end)
            if after < 0:
                return
            is_text = (data[position] & ~WIDE) in (SYMBOL8, STRING8)
            if not is_text or data[content_start(data, position) : value] not in dropped:
                self.annotate(data[position:after], 1)
            position = after

    def annotate(self, pairs: bytes, count: i64) -> None:
        self._annotations.write(pairs)
        self._count += count

    def stored(self, keeps_ttl: bool = True) -> bytes:
        out = BytesWriter()
        if self.found.header >= 0:
            count: i64 = _DURABLE_PRIORITY_TTL if keeps_ttl else _DURABLE_PRIORITY_TTL - 1
            self._copy_header(count)
            self._write_header(out, count)
        return self._finish(out)

    def delivered(self, is_first_acquirer: bool, delivery_count: i64) -> bytes:
        self._copy_header(_DURABLE_PRIORITY_TTL)
        write_flag(self._header, is_first_acquirer)
        count: i64 = _DURABLE_PRIORITY_TTL + 1
        if delivery_count:
            write_uint(self._header, delivery_count)
            count += 1
        out = BytesWriter()
        self._write_header(out, count)
        return self._finish(out)

    def _copy_header(self, count: i64) -> None:
        header, fields, found = self._header, self._fields, self.found
        header.truncate(0)
        try:
            fields.open(found.data, found.header, found.end)
            for _ in range(count):
                position = fields.skip()
                if position < 0:
                    header.append(NULL)
                else:
                    header.write(found.data[position : fields.position])
        except PeerError:
            header.truncate(0)
            header.write(bytes([NULL]) * count)
        fields.data = b""

    def _write_header(self, out: BytesWriter, count: i64) -> None:
        write_section_start(out, sections.HEADER)
        write_compound(out, LIST8, count, self._header.getvalue())

    def _finish(self, out: BytesWriter) -> bytes:
        found = self.found
        data, found.data = found.data, b""
        if self._count:
            write_section_start(out, sections.ANNOTATIONS)
            write_compound(out, MAP8, 2 * self._count, self._annotations.getvalue())
        if not found.is_amqp:
            write_data(out, data)
        elif found.is_bare_last and found.body_kind:
            return out.getvalue() + data[found.bare_start :]
        else:
            _write_section(out, sections.PROPERTIES, data, found.properties)
            _write_section(out, sections.APPLICATION_PROPERTIES, data, found.application_properties)
            if found.body_kind:
                out.write(data[found.body_start : found.body_end])
            else:
                write_data(out, b"")
            _write_section(out, sections.FOOTER, data, found.footer)
        return out.getvalue()


def _write_section(out: BytesWriter, section: i64, data: bytes, position: i64) -> None:
    if position >= 0:
        write_section_start(out, section)
        out.write(data[position : value_end(data, position, len(data))])
