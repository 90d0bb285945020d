"""Places in a stream, as users write them."""

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Final, Literal, NamedTuple

from .errors import PreconditionFailedError

_AGE_UNITS_MS: Final = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


class PositionError(PreconditionFailedError):
    """A position is not understood, or is not in the stream."""


class Position(NamedTuple):
    """`value` is an offset or milliseconds since 1970. A date spans its day, which matters at the end of a range."""

    kind: Literal["first", "last", "next", "offset", "time"]
    value: int = 0
    span_ms: int = 1

    def within(self, first: int, end: int, subject: str) -> int:
        """The offset in a log that holds `first` up to `end`, for any kind but a time."""
        if self.kind != "offset":
            return {"first": first, "last": max(first, end - 1), "next": end}[self.kind]
        if not first <= self.value <= end:
            holds = f"holds offsets {first} to {end - 1}" if first < end else f"is empty and goes on at {end}"
            raise PositionError(f"Offset {self.value} is not in {subject}, which {holds}.")
        return self.value


PositionLike = Position | int | str | datetime | timedelta


def parse_position(given: PositionLike, now_ms: int | None = None) -> Position:
    """Read `first`, `last`, `next`, an offset, an ISO 8601 date or time (local unless it has a zone) or an age.

    Raises:
        PositionError: It is none of these.
    """
    if now_ms is None:
        now_ms = time.time_ns() // 1_000_000
    match given.strip() if isinstance(given, str) else given:
        case Position() as position:
            return position
        case str("first" | "last" | "next" as kind):
            return Position(kind)
        case int(offset) if 0 <= offset < 2**63:
            return Position("offset", offset)
        case datetime() as moment:
            return Position("time", _milliseconds(moment))
        case timedelta() as age:
            return Position("time", now_ms - age // timedelta(milliseconds=1))
        case str(text) if re.fullmatch("[0-9]+", text):
            if len(text) < 19:
                return Position("offset", int(text))
        case str(text) if found := re.fullmatch("([0-9]{1,10})([smhdD])", text):
            return Position("time", max(0, now_ms - int(found[1]) * _AGE_UNITS_MS[found[2].lower()]))
        case str(text):
            with suppress(ValueError, OverflowError):
                midnight = datetime.combine(date.fromisoformat(text), datetime.min.time())
                start = _milliseconds(midnight)
                return Position("time", start, _milliseconds(midnight + timedelta(days=1)) - start)
            with suppress(ValueError, OverflowError):
                return Position("time", _milliseconds(datetime.fromisoformat(text)))
    raise PositionError(
        f"{given!r} is not a position: give first, last, next, an offset, "
        "a date or time such as 2026-05-01T09:30, or an age such as 90s, 10m, 2h or 7d."
    )


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
