"""Header values that need decoding to cross: nested ones, rare types, and the history of a dead letter."""

from typing import Any, Final
from uuid import UUID

from ..amqp091 import tables
from ..amqp10 import codec, types
from .layout import X_DEATH, X_DEATHS, is_text

STRING_BYTES_MAX: Final = 4096

_INTEGERS: Final[dict[type, type]] = {
    tables.Int8: types.Byte,
    tables.UInt8: types.Ubyte,
    tables.Int16: types.Short,
    tables.UInt16: types.Ushort,
    tables.Int32: types.Int,
    tables.UInt32: types.Uint,
}
_TO_AMQP10: Final[dict[type, type]] = {**_INTEGERS, tables.Int64: int, tables.Float32: types.Float}
_TO_AMQP091: Final[dict[type, type]] = {
    **{theirs: ours for ours, theirs in _INTEGERS.items()},
    types.Float: tables.Float32,
    types.Char: tables.UInt32,
}


def _decoded(value: bytes) -> Any:
    return tables.decode_table(tables.encode_long_string(b"\0" + value))[""]


def _encoded(value: tables.Value) -> bytes:
    return tables.encode_table({"": value})[5:]


def _to_amqp10(value: tables.Value) -> types.Value:
    if kind := _TO_AMQP10.get(type(value)):
        return kind(value)
    if isinstance(value, tables.Timestamp):
        return types.Timestamp(value * 1000)
    if isinstance(value, str):
        raw = value.encode()
        return value if len(raw) <= STRING_BYTES_MAX and is_text(raw) else raw
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, list):
        return [_to_amqp10(item) for item in value]
    if isinstance(value, dict):
        return {types.Symbol(key): _to_amqp10(item) for key, item in value.items()}
    return value


def header_to_amqp10(value: bytes) -> bytes:
    """Convert a checked, tagged header value. Returns no bytes if AMQP 1.0 has no form for it, as for a decimal."""
    try:
        return codec.encode(_to_amqp10(_decoded(value)))
    except ValueError:
        return b""


def deaths_to_amqp10(value: bytes) -> bytes:
    """Convert the value of `x-death` to that of `x-opt-deaths`. Returns no bytes if it is not a broker's."""
    try:
        return codec.encode(types.Array(dict, [_death_to_amqp10(death) for death in _decoded(value)]))
    except ValueError, TypeError, KeyError, OverflowError:
        return b""


def _death_to_amqp10(death: Any) -> types.Value:
    time = _to_amqp10(death["time"])
    fields = {
        **({"ttl": types.Uint(death["original-expiration"])} if "original-expiration" in death else {}),
        "queue": str(death["queue"]),
        "reason": types.Symbol(death["reason"]),
        "count": types.Ulong(death["count"]),
        "first-time": time,
        "last-time": time,
        "exchange": str(death["exchange"]),
        "routing-keys": types.Array(str, [str(key) for key in death["routing-keys"]]),
    }
    return {types.Symbol(key): item for key, item in fields.items()}


def _to_amqp091(value: Any) -> Any:
    if kind := _TO_AMQP091.get(type(value)):
        return kind(value)
    if isinstance(value, types.Timestamp):
        return tables.Timestamp(value // 1000) if value >= 0 else value // 1000
    if isinstance(value, types.Ulong) and value >= 2**63:
        return str(int(value))
    if isinstance(value, bytes):
        return tables.LongString(value) if type(value) is bytes else bytes(value)
    if isinstance(value, UUID):
        return value.urn
    if isinstance(value, types.Described):
        return _to_amqp091(value.value)
    if isinstance(value, (list, types.Array)):
        return [_to_amqp091(item) for item in (value if isinstance(value, list) else value.items)]
    if isinstance(value, dict):
        named = ((key if isinstance(key, str) else repr(key), item) for key, item in value.items())
        return {key: _to_amqp091(item) for key, item in named if len(key.encode()) <= 255}
    return value


def header_to_amqp091(value: types.Value) -> bytes:
    """Return a tagged header value. Raises PeerError if it is past the limits of a field table."""
    return _encoded(_to_amqp091(value))


def deaths_to_amqp091(deaths: Any) -> bytes:
    """Convert the value of `x-opt-deaths` to that of `x-death`. Returns no bytes if it is not a broker's."""
    try:
        return header_to_amqp091([_death_to_amqp091(death) for death in deaths.items])
    except AttributeError, TypeError, KeyError:
        return b""


def _death_to_amqp091(death: Any) -> types.Value:
    return {
        **{key: death[key] for key in ("count", "reason", "queue", "exchange", "routing-keys")},
        "time": death["first-time"],
        **({"original-expiration": str(death["ttl"])} if "ttl" in death else {}),
    }


def header_value(name: str, value: types.Value) -> tables.Value:
    """Return an annotation's value as that of the header `name`."""
    if name.encode() != X_DEATH:
        converted: tables.Value = _to_amqp091(value)
    else:
        converted = _decoded(deaths) if (deaths := deaths_to_amqp091(value)) else None
    return converted


def annotation_for(name: str, value: tables.Value) -> tuple[bytes, bytes]:
    """Return the key and the encoded value for an `x-` header. The value is empty if it has no form."""
    key = name.encode()
    return (X_DEATHS, deaths_to_amqp10(_encoded(value))) if key == X_DEATH else (key, header_to_amqp10(_encoded(value)))


def table_to_amqp091(fields: dict[Any, types.Value]) -> tables.Table:
    """For arguments and client properties. Raises PeerError if they are past the limits of a field table."""
    return tables.decode_table(tables.encode_table(_to_amqp091(fields)))


def table_to_amqp10(table: tables.Table) -> dict[str, types.Value]:
    """A value that has no form is left out."""
    encoded = {key: header_to_amqp10(_encoded(value)) for key, value in table.items() if key.isprintable()}
    return {key: codec.decode(value) for key, value in encoded.items() if value}
