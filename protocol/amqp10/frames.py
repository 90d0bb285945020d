"""AMQP 1.0 frames, and the three performatives that come with every message, read and written in place.

u32 size of the whole | u8 where the body starts, in words of 4 bytes | u8 type | u16 channel | body
"""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u32_be, read_u64_be, write_u16_be, write_u32_be
from mypy_extensions import i64, u8, u16, u32

from ..errors import PeerError
from .codec import DESCRIBED, FALSE, LIST0, LIST8, NULL, SYMBOL8, TRUE, WIDE, content_start, items_start, value_end
from .errors import Condition, ConditionError

PROTOCOL_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
HEADER_BYTES: Final = 8
FRAME_BYTES_MIN: Final = 512
AMQP_FRAME: Final = 0
SASL_FRAME: Final = 1
EMPTY_FRAME: Final = b"\x00\x00\x00\x08\x02\x00\x00\x00"

FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
ACCEPTED: Final = b"\x00\x53\x24\x45"
RELEASED: Final = b"\x00\x53\x26\x45"

ABSENT: Final = -1
SERIAL_MASK: Final = 0xFFFFFFFF
"""Ids and counts wrap at 32 bits on the wire."""
TRANSFER_BYTES: Final = 33
"""What `write_transfer` adds to a payload."""

_SYMBOLIC: Final = {b"amqp:flow:list": FLOW, b"amqp:transfer:list": TRANSFER, b"amqp:disposition:list": DISPOSITION}


def frame_end(data: bytes, position: i64, frame_bytes_max: i64) -> i64:
    """Return where the frame at `position` ends, which may be past the data, or -1 if its header is not whole.

    Raises:
        PeerError: The header is malformed or declares too large a frame. The frame boundary is now lost.
    """
    if position + HEADER_BYTES > len(data):
        return -1
    size = i64(read_u32_be(data, position))
    if size > frame_bytes_max:
        raise ConditionError(Condition.FRAMING_ERROR, f"frame size {size} is above the maximum of {frame_bytes_max}")
    if data[position + 4] < 2 or body_start(data, position) > position + size or data[position + 5] > SASL_FRAME:
        raise ConditionError(Condition.FRAMING_ERROR, "a frame header is malformed")
    return position + size


def body_start(data: bytes, position: i64) -> i64:
    return position + 4 * i64(data[position + 4])


def frame(kind: int, channel: int, body: bytes) -> bytes:
    return (HEADER_BYTES + len(body)).to_bytes(4) + bytes([2, kind]) + channel.to_bytes(2) + body


def serial_difference(later: i64, earlier: i64) -> i64:
    """Return `later - earlier` for numbers that wrap (RFC 1982)."""
    return ((later - earlier + 0x80000000) & SERIAL_MASK) - 0x80000000


class Fields:
    """Reads the items of a list one by one. Past the last, each reads as null. Use one object for many lists."""

    def __init__(self) -> None:
        self.data = b""
        self.position: i64 = 0
        self.end: i64 = 0
        """Where the list ends, and so where a transfer's payload starts."""

    def open_body(self, data: bytes, start: i64, end: i64) -> i64:
        """Open a frame's body, and return its performative's code: 0 if it is neither a number nor a hot one's name."""
        value = value_end(data, start + 1, end)
        if data[start] != DESCRIBED or value < 0 or value >= end:
            raise PeerError("A frame's body is not a described list.")
        self.open(data, value, end)
        code: i64 = data[start + 1]
        if code == 0x53:
            return data[start + 2]
        if code == 0x80 and read_u64_be(data, start + 2) < 256:
            return data[value - 1]
        if code & ~WIDE == SYMBOL8:
            return _SYMBOLIC.get(data[content_start(data, start + 1) : value], 0)
        return 0

    def open(self, data: bytes, position: i64, end: i64) -> None:
        """Open the list at `position`, or for -1 an empty one."""
        self.data = data
        self.position = self.end = 0
        if position >= 0:
            code: i64 = data[position]
            self.end = value_end(data, position, end)
            self.position = items_start(data, position)
            if (code & ~WIDE != LIST8 and code != LIST0) or self.position > self.end:
                raise PeerError("An AMQP 1.0 list is malformed.")

    def skip(self) -> i64:
        """Step over an item. Return its position, or `ABSENT` for a null."""
        position = self.position
        if position >= self.end:
            return ABSENT
        if self.data[position] == NULL:
            self.position += 1
            return ABSENT
        self.position = value_end(self.data, position, self.end)
        if self.position < 0:
            raise PeerError("An AMQP 1.0 value runs past the end of its list.")
        return position

    def number(self) -> i64:
        """Read a uint or a ubyte, or `ABSENT`."""
        position = self.skip()
        if position < 0:
            return ABSENT
        code: i64 = self.data[position]
        if code == 0x70:
            return i64(read_u32_be(self.data, position + 1))
        if code in (0x52, 0x50):
            return self.data[position + 1]
        if code == 0x43:
            return 0
        raise PeerError("An AMQP 1.0 field that must be an unsigned integer is not one.")

    def required_number(self) -> i64:
        number = self.number()
        if number < 0:
            raise PeerError("A mandatory AMQP 1.0 field is missing.")
        return number

    def flag(self) -> bool:
        """Read a boolean. A null is false."""
        position = self.skip()
        if position < 0:
            return False
        code: i64 = self.data[position]
        if code == 0x56:
            return self.data[position + 1] != 0
        if code not in (TRUE, FALSE):
            raise PeerError("An AMQP 1.0 field that must be a boolean is not one.")
        return code == TRUE

    def encoded(self) -> bytes:
        """Read any item as it is encoded. A null has no bytes."""
        position = self.skip()
        return b"" if position < 0 else self.data[position : self.position]


def _write_start(out: BytesWriter, channel: i64, code: i64, count: i64, item_bytes: i64, payload_bytes: i64) -> None:
    is_wide = item_bytes >= 255
    write_u32_be(out, u32(HEADER_BYTES + (12 if is_wide else 6) + item_bytes + payload_bytes))
    write_u16_be(out, 0x0200)
    write_u16_be(out, u16(channel))
    write_u32_be(out, u32(0x00530000 | code << 8 | LIST8 | (WIDE if is_wide else 0)))
    if is_wide:
        write_u32_be(out, u32(item_bytes + 4))
        write_u32_be(out, u32(count))
    else:
        write_u16_be(out, u16((item_bytes + 1) << 8 | count))


def write_uint(out: BytesWriter, number: i64) -> None:
    out.append(0x70)
    write_u32_be(out, u32(number & SERIAL_MASK))


def write_flag(out: BytesWriter, flag: bool) -> None:
    out.append(u8(TRUE) if flag else u8(FALSE))


def write_transfer(
    out: BytesWriter, channel: i64, handle: i64, delivery_id: i64, settled: bool, more: bool, payload: bytes
) -> None:
    """The delivery's tag is its id."""
    _write_start(out, channel, TRANSFER, 6, TRANSFER_BYTES - HEADER_BYTES - 6, len(payload))
    write_uint(out, handle)
    write_uint(out, delivery_id)
    write_u16_be(out, 0xA004)
    write_u32_be(out, u32(delivery_id & SERIAL_MASK))
    out.append(0x43)
    write_flag(out, settled)
    write_flag(out, more)
    out.write(payload)


def write_disposition(out: BytesWriter, channel: i64, is_receiver: bool, first: i64, last: i64, state: bytes) -> None:
    """Settle a range of deliveries. `state` is an encoded outcome."""
    _write_start(out, channel, DISPOSITION, 5, 12 + len(state), 0)
    write_flag(out, is_receiver)
    write_uint(out, first)
    write_uint(out, last)
    out.append(TRUE)
    out.write(state)


def write_flow(out: BytesWriter, channel: i64, numbers: list[int], drain: bool) -> None:
    """`numbers` are the first four fields, for a session, or the first eight, for a link."""
    is_link = len(numbers) > 4
    _write_start(out, channel, FLOW, len(numbers) + is_link, 5 * len(numbers) + is_link, 0)
    for number in numbers:
        write_uint(out, number)
    if is_link:
        write_flag(out, drain)
