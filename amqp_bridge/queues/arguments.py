"""The arguments that a queue can be declared with: which type takes which, and what values."""

from collections.abc import Callable
from typing import Final

from ...protocol.amqp091.tables import Table, Value
from ...streams.ages import parse_max_age
from ...streams.equivalence import require_equivalent
from ...streams.errors import PreconditionFailedError
from ...streams.policy_keys import DESTINATIONS, POLICY_KEYS, QUEUES, integer, one_of, short_text
from ...streams.stream_arguments import LOCATOR

CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
SOURCE_STREAM: Final = "x-source-stream"

_CLASSIC: Final = frozenset({CLASSIC})
_QUORUM: Final = frozenset({QUORUM})


def _boolean(value: Value) -> None:
    if not isinstance(value, bool):
        raise PreconditionFailedError(f"{value!r} is not a boolean")


_ARGUMENTS: Final[dict[str, tuple[Callable[[Value], object], frozenset[str]]]] = {
    **{f"x-{key}": (rule.check, rule.kinds) for key, rule in POLICY_KEYS.items() if "exchange" not in rule.kinds},
    "x-single-active-consumer": (_boolean, QUEUES),
    "x-queue-leader-locator": (LOCATOR, DESTINATIONS),
    "x-max-priority": (integer(0, 255), _CLASSIC),
    "x-queue-mode": (one_of("default", "lazy"), _CLASSIC),
    "x-queue-version": (one_of(1, 2), _CLASSIC),
    "x-queue-master-locator": (LOCATOR, _CLASSIC),
    "x-quorum-initial-group-size": (integer(1), _QUORUM),
    "x-max-in-memory-length": (integer(0), _QUORUM),
    "x-max-in-memory-bytes": (integer(0), _QUORUM),
    "x-initial-cluster-size": (integer(1), DESTINATIONS - QUEUES),
    "x-retain": (parse_max_age, QUEUES),
    SOURCE_STREAM: (short_text, QUEUES),
    "x-source-hold": (_boolean, QUEUES),
}
_NOT_COMPARED: Final = ("x-consumer-timeout",)
_NEEDS: Final = {
    "x-dead-letter-routing-key": "x-dead-letter-exchange",
    "x-source-offset": SOURCE_STREAM,
    "x-source-hold": SOURCE_STREAM,
}
_NOT_ON_A_STREAM: Final = ("x-max-priority", "x-max-length-bytes", "x-retain")


def check_arguments(subject: str, kind: str, arguments: Table) -> None:
    """Arguments that are not known are accepted, as on RabbitMQ."""
    for key, value in arguments.items():
        try:
            if key in _NEEDS and _NEEDS[key] not in arguments:
                raise PreconditionFailedError(f"it needs {_NEEDS[key]}")
            if key in _NOT_ON_A_STREAM and SOURCE_STREAM in arguments:
                raise PreconditionFailedError(f"it does not go with {SOURCE_STREAM}")
            if key in _ARGUMENTS:
                check, kinds = _ARGUMENTS[key]
                if kind not in kinds:
                    raise PreconditionFailedError(f"a {kind} queue does not take it")
                check(value)
        except PreconditionFailedError as error:
            raise PreconditionFailedError(f"invalid arg '{key}' for {subject}: {error}") from None


def require_same_arguments(subject: str, received: Table, current: Table) -> None:
    for key in {**current, **received}:
        if key in _ARGUMENTS and key not in _NOT_COMPARED:
            require_equivalent(subject, key, received.get(key), current.get(key))
