"""Turns the classes in `methods` into frames and back."""

# Compiled with mypyc.

import inspect
from typing import Any, Final, get_args

import msgspec
from librt.strings import BytesWriter
from mypy_extensions import u8

from ..errors import PeerError
from .frames import METHOD, encode_frame
from .methods import Method
from .replies import Reply
from .tables import (
    Table,
    encode_table,
    read_long_string,
    read_short_string,
    read_table,
    write_long_string,
    write_short_string,
)

# A field's form is one of these, or for a number its size in bytes.
_BIT: Final = 0
_SHORT_STRING: Final = -1
_LONG_STRING: Final = -2
_TABLE: Final = -3
_FORMS: Final[dict[object, int]] = {bool: _BIT, str: _SHORT_STRING, bytes: _LONG_STRING, Table: _TABLE}


class _Layout:
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.ids: bytes = kind.ids[0].to_bytes(2) + kind.ids[1].to_bytes(2)
        fields = inspect.get_annotations(kind).values()
        self.forms: list[int] = [_FORMS[field] if field in _FORMS else get_args(field)[1] for field in fields]


_BY_KIND: Final[dict[object, _Layout]] = {kind: _Layout(kind) for kind in Method.__subclasses__()}
_BY_IDS: Final = {layout.ids: layout for layout in _BY_KIND.values()}


def decode_method(payload: bytes) -> Method:
    """Read the payload of a method frame. Raises `PeerError` with the reply code to close with."""
    layout = _BY_IDS.get(payload[:4])
    if layout is None:
        raise PeerError(f"unknown method {payload[:4].hex(' ', 2)}", Reply.COMMAND_INVALID)
    values: list[object] = []
    position = 4
    bit = 0
    try:
        for form in layout.forms:
            if form == _BIT:
                position += 0 if bit else 1
                values.append(position <= len(payload) and payload[position - 1] >> bit & 1 != 0)
                bit += 1
            else:
                bit = 0
                value, position = _read(form, payload, position)
                values.append(value)
    except PeerError as error:
        raise PeerError(f"cannot decode {method_name(layout.kind)}: {error}", Reply.SYNTAX_ERROR) from None
    if position != len(payload):
        raise PeerError(f"cannot decode {method_name(layout.kind)}: the frame has the wrong size", Reply.FRAME_ERROR)
    method: Method = layout.kind(*values)
    return method


def _read(form: int, payload: bytes, position: int) -> tuple[object, int]:
    if form == _SHORT_STRING:
        return read_short_string(payload, position)
    if form == _LONG_STRING:
        return read_long_string(payload, position)
    if form == _TABLE:
        return read_table(payload, position)
    number = 0
    for at in range(position, min(position + form, len(payload))):
        number = number << 8 | payload[at]
    return number, position + form


def encode_method(channel: int, method: Method) -> bytes:
    """Return the whole frame."""
    layout = _BY_KIND[type(method)]
    values = msgspec.structs.astuple(method)
    out = BytesWriter()
    out.write(layout.ids)
    bit = 0
    for index, form in enumerate(layout.forms):
        value = values[index]
        if form == _BIT:
            if not bit:
                out.append(0)
            if value:
                out[len(out) - 1] |= u8(1 << bit)
        elif form == _SHORT_STRING:
            write_short_string(out, value)
        elif form == _LONG_STRING:
            write_long_string(out, value)
        else:
            out.write(encode_table(value) if form == _TABLE else value.to_bytes(form))
        bit = bit + 1 if form == _BIT else 0
    return encode_frame(METHOD, channel, out.getvalue())


def method_name(kind: type[Method]) -> str:
    """The specification's spelling, such as `queue.declare-ok`."""
    words = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in kind.__name__)
    return words[1:].replace("-", ".", 1)
