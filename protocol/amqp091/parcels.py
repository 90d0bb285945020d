"""A client's side of the frames that carry messages: it reads deliveries and returns, and writes publishes."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be
from mypy_extensions import i64

from ..errors import PeerError
from ..limits import REMOTE_BODY_BYTES_MAX
from . import basic
from .frames import BASIC_DELIVER, BODY, HEADER, HEARTBEAT, METHOD, frame_end, write_content, write_publish

_BASIC_RETURN: Final = 0x003C0032
_OBJECT_BYTES: Final = 200


class Parcel:
    """A message on its way along a link. `tag` numbers those of one source, from 1."""

    def __init__(self, tag: int, redelivered: bool, address: bytes, properties: bytes, body: bytes) -> None:
        self.tag = tag
        self.redelivered = redelivered
        self.address = address
        """The exchange and the routing key, as two short strings."""
        self.properties = properties
        self.body = body


class Inbound:
    """Parses what a broker sends, on a connection where only one channel gets messages.

    `feed` adds to `deliveries`, and to `methods`: each a channel, a payload and, for a return, the message.
    """

    def __init__(self, frame_bytes_max: int) -> None:
        self.frame_bytes_max = frame_bytes_max
        self.deliveries: list[Parcel] = []
        self.methods: list[tuple[int, bytes, Parcel | None]] = []
        self._rest = b""
        self._parcel: Parcel | None = None
        self._return = b""
        self._missing: i64 = -1
        self._parts: list[bytes] = []

    def feed(self, received: bytes) -> None:
        """Raises `PeerError` if the frames are malformed."""
        data = self._rest + received if self._rest else received
        position: i64 = 0
        while True:
            end: i64 = frame_end(data, position, self.frame_bytes_max)
            if end < 0:
                break
            kind = data[position]
            if kind == METHOD:
                self._method(data, position + 7, end - 1)
            elif kind != HEARTBEAT:
                self._content(kind, data, position + 7, end - 1)
            position = end
        self._rest = data[position:]

    def _method(self, data: bytes, start: i64, end: i64) -> None:
        ids = i64(read_u32_be(data, start)) if end - start > 6 else 0
        if ids != BASIC_DELIVER and ids != _BASIC_RETURN:
            self.methods.append((int(read_u16_be(data, start - 6)), data[start:end], None))
            return
        at: i64 = start + 14 + data[start + 4] if ids == BASIC_DELIVER else start + 7 + data[start + 6]
        key_at: i64 = at + 1 + data[at] if at < end else end
        if self._parcel is not None or key_at >= end or key_at + 1 + data[key_at] != end:
            raise PeerError("a message is malformed, or begins inside another")
        if ids == BASIC_DELIVER:
            self._parcel = Parcel(int(read_u64_be(data, at - 9)), data[at - 1] != 0, data[at:end], b"", b"")
        else:
            self._parcel = Parcel(0, False, data[at:end], b"", b"")
            self._return = data[start:end]

    def _content(self, kind: int, data: bytes, start: i64, end: i64) -> None:
        parcel = self._parcel
        if parcel is None:
            raise PeerError("content came without a method")
        if kind == HEADER and self._missing < 0 and end - start >= 14:
            size = int(read_u64_be(data, start + 4))
            if size > REMOTE_BODY_BYTES_MAX:
                raise PeerError(f"a message has {size} bytes")
            self._missing = size
            parcel.properties = data[start + 12 : end]
        elif kind == BODY and end - start <= self._missing:
            self._missing -= end - start
            if self._missing or self._parts:
                self._parts.append(data[start:end])
            else:
                parcel.body = data[start:end]
        else:
            raise PeerError("a content frame is out of turn")
        if not self._missing:
            if self._parts:
                parcel.body, self._parts = b"".join(self._parts), []
            self._parcel, self._missing = None, -1
            if self._return:
                self.methods.append((int(read_u16_be(data, start - 6)), self._return, parcel))
                self._return = b""
            else:
                self.deliveries.append(parcel)


def publish_frames(channel: int, parcels: list[Parcel], mandatory: bool, frame_bytes_max: int) -> bytes:
    out = BytesWriter()
    for parcel in parcels:
        write_publish(out, channel, parcel.address, mandatory)
        write_content(out, channel, parcel.properties, parcel.body, frame_bytes_max)
    return out.getvalue()


def size_of(parcels: list[Parcel]) -> int:
    """About how much memory they take."""
    size: i64 = 0
    for parcel in parcels:
        size += _OBJECT_BYTES + len(parcel.properties) + len(parcel.body)
    return size


def is_run(parcels: list[Parcel], first_tag: int) -> bool:
    for parcel in parcels:
        if parcel.tag != first_tag:
            return False
        first_tag += 1
    return True


def readdress(parcels: list[Parcel], exchange: bytes | None, key: bytes | None) -> None:
    """Each is an encoded short string, or None to keep the message's own."""
    old = new = b""
    for parcel in parcels:
        if parcel.address != old:
            old = parcel.address
            new = (exchange or old[: 1 + old[0]]) + (key or old[1 + old[0] :])
        parcel.address = new


def headers_span(properties: bytes) -> tuple[i64, i64]:
    """Where the headers' table is in a property list, or where it would go."""
    flags = i64(read_u16_be(properties, 0))
    size: i64 = len(properties)
    start: i64 = 2
    if flags & basic.CONTENT_TYPE and start < size:
        start += 1 + properties[start]
    if flags & basic.CONTENT_ENCODING and start < size:
        start += 1 + properties[start]
    end = start
    if flags & basic.HEADERS:
        end += 4 + (i64(read_u32_be(properties, start)) if start + 4 <= size else 0)
    if end > size:
        raise PeerError("the message properties do not match their flags")
    return start, end


def with_headers(properties: bytes, start: i64, end: i64, table: bytes) -> bytes:
    return _spliced(properties, basic.HEADERS, start, end, table)


def persistent(properties: bytes) -> bytes:
    """The same properties, with delivery mode 2 if they have none."""
    if read_u16_be(properties, 0) & basic.DELIVERY_MODE:
        return properties
    end = headers_span(properties)[1]
    return _spliced(properties, basic.DELIVERY_MODE, end, end, b"\x02")


def _spliced(properties: bytes, flag: int, start: i64, end: i64, value: bytes) -> bytes:
    out = BytesWriter()
    out.append(properties[0] | flag >> 8)
    out.write(properties[1:start])
    out.write(value)
    out.write(properties[end:])
    return out.getvalue()
