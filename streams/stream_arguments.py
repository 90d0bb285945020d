"""The arguments that a stream can be declared with, on any protocol."""

from typing import Final

from ..protocol.amqp091.tables import Table
from .ages import parse_max_age
from .equivalence import require_equivalent
from .errors import PreconditionFailedError
from .policy_keys import POLICY_KEYS, integer, one_of

_INTEGERS: Final = {
    "x-max-length-bytes": POLICY_KEYS["max-length-bytes"].check,
    "x-stream-max-segment-size-bytes": POLICY_KEYS["stream-max-segment-size-bytes"].check,
    "x-initial-cluster-size": integer(1),
    "x-stream-filter-size-bytes": integer(16, 255),
}
LOCATOR: Final = one_of("client-local", "balanced", "random", "least-leaders", "min-masters")
_CHECKS: Final = {**_INTEGERS, "x-max-age": parse_max_age, "x-queue-leader-locator": LOCATOR}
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
        if (name := f"x-{key}") in _INTEGERS:
            arguments[name] = int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else text
        elif name in _COMPARED:
            arguments[name] = text
    return arguments


def check_arguments(subject: str, arguments: Table) -> None:
    for key, value in arguments.items():
        try:
            if key in _CHECKS:
                _CHECKS[key](value)
        except PreconditionFailedError as error:
            raise PreconditionFailedError(f"invalid arg '{key}' for {subject}: {error}") from None


def require_same_arguments(subject: str, received: Table, current: Table) -> None:
    for key in _COMPARED:
        require_equivalent(subject, key, received.get(key), current.get(key))
