"""Changing messages on their way. An edit is the same for most of a link's messages, so each is worked out once."""

# Compiled with mypyc.

from collections.abc import Callable
from typing import Final

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import u32

from ....protocol.amqp091 import basic
from ....protocol.amqp091.parcels import Parcel, headers_span, with_headers
from ....protocol.amqp091.properties import decode_properties, encode_properties
from ....protocol.amqp091.tables import Table, Value, decode_table, encode_short_string, encode_table

_MEMO_BYTES_MAX: Final = 2**18


class HeaderEditor:
    """`edit` changes a message's headers in place, or returns False to withhold the message.

    It reads and writes only the headers in `names`. It may also depend on whether the message is redelivered and,
    if `by_address`, on its address.
    """

    def __init__(self, edit: Callable[[Table, Parcel], bool], names: list[str], by_address: bool = False) -> None:
        self._edit = edit
        self._names = [encode_short_string(name) for name in names]
        self._by_address = by_address
        self._memo: dict[bytes, bytes] = {}
        self._memo_bytes = 0

    def forget(self) -> None:
        self._memo.clear()
        self._memo_bytes = 0

    def apply(self, parcels: list[Parcel]) -> tuple[list[Parcel], list[Parcel]]:
        """Return those that go on, and those that are withheld."""
        kept: list[Parcel] = []
        withheld: list[Parcel] = []
        for parcel in parcels:
            start, end = headers_span(parcel.properties)
            headers = parcel.properties[start:end]
            if self._concerns(headers):
                edited = self._edited(headers, parcel)
            else:  # It can only add to these headers, which need not be decoded for that.
                edited = self._edited(b"", parcel)
                if edited and headers:
                    edited = _joined(headers, edited)
            if edited:
                parcel.properties = with_headers(parcel.properties, start, end, edited)
                kept.append(parcel)
            else:
                withheld.append(parcel)
        return kept, withheld

    def _concerns(self, headers: bytes) -> bool:
        for name in self._names:  # noqa: SIM110
            if name in headers:
                return True
        return False

    def _edited(self, headers: bytes, parcel: Parcel) -> bytes:
        """Empty if the message is withheld."""
        key = (b"r" if parcel.redelivered else b"f") + (parcel.address if self._by_address else b"") + headers
        edited = self._memo.get(key)
        if edited is None:
            table = decode_table(headers) if headers else {}
            edited = encode_table(table) if self._edit(table, parcel) else b""
            if self._memo_bytes > _MEMO_BYTES_MAX:
                self.forget()
            self._memo[key] = edited
            self._memo_bytes += len(key) + len(edited)
        return edited


def _joined(table: bytes, other: bytes) -> bytes:
    out = BytesWriter()
    write_u32_be(out, u32(len(table) + len(other) - 8))
    out.write(table[4:])
    out.write(other[4:])
    return out.getvalue()


def trail(headers: Table, name: str) -> list[Table]:
    """The tables in the array of that name, in which brokers note where a message or a binding has been."""
    items = headers.get(name)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def prepend(headers: Table, name: str, item: Table) -> None:
    earlier = headers.get(name)
    items: list[Value] = [item]
    headers[name] = items + earlier if isinstance(earlier, list) else items


def override(parcels: list[Parcel], values: dict[str, object]) -> None:
    old = new = b""
    for parcel in parcels:
        if parcel.properties != old:
            old = parcel.properties
            properties = decode_properties(old)
            for name, value in values.items():
                setattr(properties, name, value)
            new = encode_properties(properties)
        parcel.properties = new


def clear_user_ids(parcels: list[Parcel]) -> None:
    override([parcel for parcel in parcels if parcel.properties[1] & basic.USER_ID], {"user_id": None})
