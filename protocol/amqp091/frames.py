"""Frames, and the few methods that are written once for every message.

frame           u8 type | u16 channel | u32 size | payload | 0xCE
content header  u16 class | u16 weight | u64 body size | properties
"""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u32_be, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import u8

from ..errors import PeerError
from .replies import Reply

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
FRAME_END: Final = 0xCE
PAYLOAD_AT: Final = 7
FRAME_OVERHEAD: Final = 8
PROPERTIES_AT: Final = 12
HEARTBEAT_FRAME: Final = b"\x08\x00\x00\x00\x00\x00\x00\xce"

# A method's class and id, read as one number.
BASIC_PUBLISH: Final = 0x003C0028
BASIC_DELIVER: Final = 0x003C003C
BASIC_GET_OK: Final = 0x003C0047
BASIC_ACK: Final = 0x003C0050
BASIC_REJECT: Final = 0x003C005A
BASIC_NACK: Final = 0x003C0078


def frame_end(data: bytes, position: int, frame_bytes_max: int) -> int:
    """Return the position after the frame that starts at `position`, or -1 if it is not all there yet.

    Raises:
        PeerError: The frame is malformed or too large. Size is judged without waiting for the payload.
    """
    if position + PAYLOAD_AT > len(data):
        return -1
    size = int(read_u32_be(data, position + 3))
    # RabbitMQ holds the payload to the limit, not the frame, and some clients count on that.
    if size > frame_bytes_max:
        raise PeerError(f"frame_too_large: {size} bytes, and the limit is {frame_bytes_max}", Reply.FRAME_ERROR)
    end = position + size + FRAME_OVERHEAD
    if end > len(data):
        return -1
    if data[end - 1] != FRAME_END:
        raise PeerError("invalid_frame_end_marker", Reply.FRAME_ERROR)
    return end


def _begin(out: BytesWriter, kind: int, channel: int, size: int) -> None:
    out.append(u8(kind))
    write_u16_be(out, channel)
    write_u32_be(out, size)


def encode_frame(kind: int, channel: int, payload: bytes) -> bytes:
    out = BytesWriter()
    _write_frame(out, kind, channel, payload)
    return out.getvalue()


def _write_frame(out: BytesWriter, kind: int, channel: int, payload: bytes) -> None:
    _begin(out, kind, channel, len(payload))
    out.write(payload)
    out.append(u8(FRAME_END))


def _write_header(out: BytesWriter, channel: int, properties: bytes, body_bytes: int) -> None:
    _begin(out, HEADER, channel, PROPERTIES_AT + len(properties))
    write_u32_be(out, 0x003C0000)
    write_u64_be(out, body_bytes)
    out.write(properties)
    out.append(u8(FRAME_END))


def spill_content(
    out: BytesWriter, channel: int, properties: bytes, body: memoryview, frame_bytes_max: int
) -> list[bytes | memoryview]:
    """As `write_content`, but the body is not copied: empty `out`, and return all that is to be sent."""
    _write_header(out, channel, properties, len(body))
    parts: list[bytes | memoryview] = []
    room = frame_bytes_max - FRAME_OVERHEAD
    for start in range(0, len(body), room):
        _begin(out, BODY, channel, min(room, len(body) - start))
        parts += [out.getvalue(), body[start : start + room]]
        out.truncate(0)
        out.append(u8(FRAME_END))
    parts.append(out.getvalue())
    out.truncate(0)
    return parts


def write_content(out: BytesWriter, channel: int, properties: bytes, body: bytes, frame_bytes_max: int) -> None:
    """Write the header and body frames that follow a publish, deliver, return or get-ok."""
    _write_header(out, channel, properties, len(body))
    room = frame_bytes_max - FRAME_OVERHEAD
    if len(body) > room:
        for start in range(0, len(body), room):
            _write_frame(out, BODY, channel, body[start : start + room])
    elif body:
        _write_frame(out, BODY, channel, body)


def write_deliver(
    out: BytesWriter, channel: int, consumer_tag: bytes, delivery_tag: int, redelivered: bool, address: bytes
) -> None:
    """`consumer_tag` is an encoded short string, and `address` is two: the exchange and the routing key."""
    _begin(out, METHOD, channel, 13 + len(consumer_tag) + len(address))
    write_u32_be(out, BASIC_DELIVER)
    out.write(consumer_tag)
    write_u64_be(out, delivery_tag)
    out.append(u8(redelivered))
    out.write(address)
    out.append(u8(FRAME_END))


def write_get_ok(
    out: BytesWriter, channel: int, delivery_tag: int, redelivered: bool, address: bytes, remaining: int
) -> None:
    _begin(out, METHOD, channel, 17 + len(address))
    write_u32_be(out, BASIC_GET_OK)
    write_u64_be(out, delivery_tag)
    out.append(u8(redelivered))
    out.write(address)
    write_u32_be(out, remaining)
    out.append(u8(FRAME_END))


def write_publish(out: BytesWriter, channel: int, address: bytes, mandatory: bool) -> None:
    _begin(out, METHOD, channel, 7 + len(address))
    write_u32_be(out, BASIC_PUBLISH)
    write_u16_be(out, 0)
    out.write(address)
    out.append(u8(mandatory))
    out.append(u8(FRAME_END))


def write_ack(out: BytesWriter, channel: int, delivery_tag: int, multiple: bool) -> None:
    _begin(out, METHOD, channel, 13)
    write_u32_be(out, BASIC_ACK)
    write_u64_be(out, delivery_tag)
    out.append(u8(multiple))
    out.append(u8(FRAME_END))
