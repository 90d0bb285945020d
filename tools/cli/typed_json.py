"""AMQP 1.0 values as JSON, types included.

What JSON has (null, boolean, long, double, string, list, map with text keys) stands as it is.
Anything else is an object whose one key is its type: `{"$ubyte": 7}`.
"""

import math
from base64 import b64decode, b64encode
from types import NoneType
from typing import Any, Final
from uuid import UUID

from ...protocol.amqp10 import types

_KINDS: Final[dict[str, type]] = {
    "null": NoneType,
    "boolean": bool,
    "long": int,
    "double": float,
    "string": str,
    "binary": bytes,
    "uuid": UUID,
    "list": list,
    "map": dict,
    **{
        kind.__name__.lower(): kind
        for kind in vars(types).values()
        if isinstance(kind, type) and kind.__module__ == types.__name__
    },
}
_NAMES: Final = {kind: name for name, kind in _KINDS.items()}


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise ValueError("a value is not valid base64") from None


def _is_tagged(value: dict[Any, Any]) -> bool:
    return len(value) == 1 and next(iter(value)).startswith("$") and next(iter(value))[1:] in _KINDS


def to_json(value: Any, plain: type | None = None) -> Any:
    """`plain` is the type that a bare number or string stands for in this place."""
    kind = type(value)
    if kind in (NoneType, bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [to_json(item) for item in value]
    if kind is dict and all(type(key) is (plain or str) for key in value) and not _is_tagged(value):
        return {str(key): to_json(item) for key, item in value.items()}
    if kind is plain and isinstance(value, int | str):
        return _content(value)
    return {"$" + _NAMES[kind]: _content(value)}


def _content(value: Any) -> Any:
    match value:
        case int():
            return int(value)
        case float():
            return float(value) if math.isfinite(value) else str(float(value))
        case bytes():
            return to_base64(value)
        case dict():
            return [[to_json(key), to_json(item)] for key, item in value.items()]
        case types.Described():
            return [to_json(value.descriptor), to_json(value.value)]
        case types.Array():
            return [_NAMES[value.kind], to_json(value.items), *map(to_json, value.descriptors)]
    return str(value)


def from_json(value: Any) -> Any:
    """Raises ValueError for a value that does not suit its stated type."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_tagged(value):
        return {key: from_json(item) for key, item in value.items()}
    [(tag, content)] = value.items()
    kind = _KINDS[tag[1:]]
    try:
        return _typed(kind, content)
    except TypeError, ValueError, KeyError, OverflowError:
        raise ValueError(f"a {tag} value is malformed") from None


def _typed(kind: type, content: Any) -> Any:
    match content:
        case str() if issubclass(kind, bytes):
            return kind(from_base64(content))
        case str() if issubclass(kind, str | float | UUID):
            return kind(content)
        case int() if issubclass(kind, int | float):
            return kind(content)
        case float() if issubclass(kind, float):
            return kind(content)
        case [*pairs] if kind is dict:
            return {from_json(key): from_json(item) for key, item in pairs}
        case [descriptor, described] if kind is types.Described:
            return types.Described(from_json(descriptor), from_json(described))
        case [str(name), list(items), *descriptors] if kind is types.Array:
            return types.Array(_KINDS[name], from_json(items), tuple(from_json(descriptors)))
    raise ValueError
