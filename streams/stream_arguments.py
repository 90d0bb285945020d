"""The arguments that a stream can be declared with, on any protocol."""

from typing import Final

from ..protocol.amqp091.tables import Table, Value
from .ages import parse_max_age
from .equivalence import require_equivalent
from .errors import PreconditionFailedError

_INTEGER_RANGES: Final = {
    "x-max-length-bytes": (0, 2**63 - 1),
    "x-stream-max-segment-size-bytes": (1, 3_000_000_000),
    "x-initial-cluster-size": (1, 2**63 - 1),
    "x-stream-filter-size-bytes": (16, 255),
}
_LOCATORS: Final = ("client-local", "balanced", "random", "least-leaders", "min-masters")
_COMPARED: Final = (
    "x-max-length-bytes",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-initial-cluster-size",
    "x-queue-leader-locator",
)


def from_stream_protocol(given: dict[str, str]) -> Table:
    """Create's map as queue arguments. Unknown keys are left out, as on RabbitMQ."""
    arguments: Table = {}
    for key, text in given.items():
        if (name := f"x-{key}") in _INTEGER_RANGES:
            arguments[name] = int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else text
        elif name in _COMPARED:
            arguments[name] = text
    return arguments


def check_arguments(subject: str, arguments: Table) -> None:
    for key, value in arguments.items():
        try:
            _check(key, value)
        except PreconditionFailedError as error:
            raise PreconditionFailedError(f"invalid arg '{key}' for {subject}: {error}") from None


def _check(key: str, value: Value) -> None:
    if key in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[key]
        if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
            raise PreconditionFailedError(f"{value!r} is not a whole number from {low} to {high}")
    elif key == "x-max-age":
        parse_max_age(value)
    elif key == "x-queue-leader-locator" and value not in _LOCATORS:
        raise PreconditionFailedError(f"{value!r} is not one of {', '.join(_LOCATORS)}")


def require_same_arguments(subject: str, received: Table, current: Table) -> None:
    for key in _COMPARED:
        require_equivalent(subject, key, received.get(key), current.get(key))
