"""What both directions agree on: where each 0-9-1 property lies, and the names of annotations."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be
from mypy_extensions import i64, u8

from ..amqp091 import basic
from ..amqp091.scan import value_end
from ..amqp091.tables import encode_long_string

X_EXCHANGE: Final = b"x-exchange"
X_ROUTING_KEY: Final = b"x-routing-key"
X_TYPE: Final = b"x-basic-type"
X_KEPT: Final = b"x-basic-kept"
X_CC: Final = b"x-cc"
X_DEATH: Final = b"x-death"
X_DEATHS: Final = b"x-opt-deaths"
X_OFFSET: Final = b"x-stream-offset"
X_FILTER_VALUE: Final = b"x-stream-filter-value"
ENCODED_BODY: Final = b"amqp-1.0"
QUEUE_ADDRESS: Final = b"/queues/"
UUID_PREFIX: Final = b"urn:uuid:"

# Header tags whose payload is the same in both protocols, with their AMQP 1.0 format codes.
SAME_PAYLOAD: Final = {
    ord("b"): 0x51,
    ord("B"): 0x50,
    ord("s"): 0x61,
    ord("u"): 0x60,
    ord("I"): 0x71,
    ord("i"): 0x70,
    ord("l"): 0x81,
    ord("f"): 0x72,
    ord("d"): 0x82,
    ord("V"): 0x40,
}


def property_end(properties: bytes, flag: i64, position: i64) -> i64:
    """Return where the property with `flag` ends, which starts at `position` of a checked property list."""
    if flag == basic.HEADERS:
        return position + 4 + i64(read_u32_be(properties, position))
    if flag in (basic.DELIVERY_MODE, basic.PRIORITY):
        return position + 1
    return position + (8 if flag == basic.TIMESTAMP else 1 + properties[position])


def split_properties(properties: bytes) -> dict[int, bytes]:
    """Return the bytes of each property in a checked property list, by flag."""
    found: dict[int, bytes] = {}
    flags = i64(read_u16_be(properties, 0))
    flag: i64 = basic.CONTENT_TYPE
    position: i64 = 2
    while flag >= basic.CLUSTER_ID:
        if flags & flag:
            end = property_end(properties, flag, position)
            found[flag] = properties[position:end]
            position = end
        flag >>= 1
    return found


def join_properties(parts: dict[int, bytes]) -> bytes:
    """The reverse of `split_properties`."""
    out = BytesWriter()
    write_u16_be(out, sum(parts))
    for flag in sorted(parts, reverse=True):
        out.write(parts[flag])
    return out.getvalue()


def header_fields(table: bytes) -> dict[bytes, bytes]:
    """Return the bytes of each field in a checked table, key included, by key."""
    fields: dict[bytes, bytes] = {}
    position = 4
    while position < len(table):
        value = position + 1 + table[position]
        end = value_end(table, value)
        fields[table[position + 1 : value]] = table[position:end]
        position = end
    return fields


def merged_headers(table: bytes, fields: dict[bytes, bytes]) -> bytes:
    """Return `table`, which may be no bytes, with `fields` added or in the place of those with their keys."""
    merged = header_fields(table)
    merged.update(fields)
    return encode_long_string(b"".join(list(merged.values())))


def write_short(out: BytesWriter, text: bytes) -> None:
    out.append(u8(len(text)))
    out.write(text)


def is_utf8(content: bytes) -> bool:
    if content.isascii():
        return True
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_text(content: bytes) -> bool:
    return is_utf8(content) and 0 not in content
