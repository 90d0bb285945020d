"""The `x-stream-` arguments of a consumer."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from ...protocol.amqp091.tables import Table, Timestamp, Value
from ...protocol.limits import FILTER_VALUE_BYTES_MAX, NAME_BYTES_MAX
from ...streams.ages import parse_max_age
from ...streams.errors import PreconditionFailedError
from ...streams.stream import Stream

Start = int | Callable[[], Awaitable[int]]
"""An offset, or a way to find one that may have to read the disk."""


def _refuse(stream: Stream, key: str, expected: str) -> NoReturn:
    raise PreconditionFailedError(f"invalid arg '{key}' for {stream.title}: expected {expected}")


def parse_start(stream: Stream, key: str, value: Value) -> Start:
    """Read any value of `x-stream-offset`. An offset outside the stream means the nearest end."""
    if isinstance(value, Timestamp):
        return partial(stream.offset_at, value * 1000)
    if isinstance(value, int) and not isinstance(value, bool):
        return min(max(int(value), stream.first_offset), stream.next_offset)
    if value == "last":
        return stream.last_chunk
    if value in ("first", "next"):
        return stream.first_offset if value == "first" else stream.next_offset
    try:
        return partial(stream.offset_at, stream.commits.clock() - parse_max_age(value))
    except PreconditionFailedError:
        _refuse(stream, key, "first, last, next, an offset, a timestamp or an age such as 7D")


def parse_filter(stream: Stream, arguments: Table) -> set[bytes] | None:
    """Return the wanted filter values, with b"" for messages that have none, or None if there is no filter."""
    if "x-stream-filter" not in arguments:
        return None
    given = arguments["x-stream-filter"]
    values = given if isinstance(given, list) else [given]
    wanted = {value.encode() if isinstance(value, str) else value for value in values if isinstance(value, str | bytes)}
    if not wanted:
        _refuse(stream, "x-stream-filter", "a string or an array of strings")
    unfiltered = arguments.get("x-stream-match-unfiltered", False)
    if not isinstance(unfiltered, bool):
        _refuse(stream, "x-stream-match-unfiltered", "a boolean")
    return {value[:FILTER_VALUE_BYTES_MAX] for value in wanted} | ({b""} if unfiltered else set())


def parse_group(stream: Stream, arguments: Table) -> str | None:
    if "x-stream-group" not in arguments:
        return None
    name = arguments["x-stream-group"]
    if not isinstance(name, str) or not 0 < len(name.encode()) <= NAME_BYTES_MAX:
        _refuse(stream, "x-stream-group", f"a name of 1 to {NAME_BYTES_MAX} bytes")
    return name
