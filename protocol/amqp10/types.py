"""AMQP 1.0 values in Python.

| AMQP | Python |
|---|---|
| null, boolean, long, double | None, bool, int, float |
| binary, string, uuid, list, map | bytes, str, uuid.UUID, list, dict |
| every other type | the class of that name below |

A subclass compares and hashes like its base, so `annotations["x-key"]` finds a symbol key.
"""

from dataclasses import dataclass

# Not a union: compiled code would unbox an int or float subclass and so lose its type.
type Value = object


class Ubyte(int):
    __slots__ = ()


class Ushort(int):
    __slots__ = ()


class Uint(int):
    __slots__ = ()


class Ulong(int):
    __slots__ = ()


class Byte(int):
    __slots__ = ()


class Short(int):
    __slots__ = ()


class Int(int):
    __slots__ = ()


class Timestamp(int):
    """Milliseconds since the Unix epoch."""

    __slots__ = ()


class Char(int):
    """A Unicode code point."""

    __slots__ = ()


class Float(float):
    """32 bits wide."""

    __slots__ = ()


class Symbol(str):
    __slots__ = ()


class Decimal32(bytes):
    """The IEEE 754 bits, as sent."""

    __slots__ = ()


class Decimal64(bytes):
    __slots__ = ()


class Decimal128(bytes):
    __slots__ = ()


@dataclass(slots=True)
class Described:
    descriptor: Value
    value: Value


@dataclass(slots=True)
class Array:
    """Items of one class, `kind`. Descriptors, outermost first, apply to every item."""

    kind: type
    items: list[Value]
    descriptors: tuple[Value, ...] = ()
