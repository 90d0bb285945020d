"""The keys that a policy may set: their values, what they apply to, and how they rank against arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from ..protocol.amqp091.tables import Value
from ..protocol.limits import TTL_MS_MAX
from .ages import parse_max_age
from .errors import PreconditionFailedError
from .patterns import compile_pattern

_LONG_MAX: Final = 2**63 - 1

QUEUES: Final = frozenset({"classic", "quorum"})
DESTINATIONS: Final = QUEUES | {"stream"}
_EXCHANGES: Final = frozenset({"exchange"})
_CLASSIC: Final = frozenset({"classic"})
_QUORUM: Final = frozenset({"quorum"})
_STREAMS: Final = frozenset({"stream"})

APPLY_TO: Final = {
    "all": DESTINATIONS | _EXCHANGES,
    "exchanges": _EXCHANGES,
    "queues": DESTINATIONS,
    "classic_queues": _CLASSIC,
    "quorum_queues": _QUORUM,
    "streams": _STREAMS,
}

Check = Callable[[Value], object]


@dataclass(frozen=True)
class PolicyKey:
    """One key's rules.

    Attributes:
        check: Raises `PreconditionFailedError` for an invalid value.
        kinds: The kinds of object that the key means something to.
        limit: The lower of two values holds, and an operator policy may set it.
        policy_wins: The kinds for which a policy overrides the argument. For the rest it is the other way round.
    """

    check: Check
    kinds: frozenset[str]
    limit: bool = False
    policy_wins: frozenset[str] = frozenset()


def integer(lowest: int, highest: int = _LONG_MAX) -> Check:
    def check(value: Value) -> None:
        if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
            raise PreconditionFailedError(f"{value!r} is not an integer from {lowest} to {highest}")

    return check


def one_of(*choices: str | int) -> Check:
    def check(value: Value) -> None:
        if value not in choices:
            raise PreconditionFailedError(f"{value!r} is not one of {', '.join(map(str, choices))}")

    return check


def short_text(value: Value) -> str:
    if not isinstance(value, str) or len(value.encode()) > 255:
        raise PreconditionFailedError(f"{value!r} is not a string of up to 255 bytes")
    return value


POLICY_KEYS: Final = {
    "alternate-exchange": PolicyKey(short_text, _EXCHANGES),
    "consumer-timeout": PolicyKey(integer(1), QUEUES, limit=True),
    "dead-letter-exchange": PolicyKey(short_text, QUEUES),
    "dead-letter-routing-key": PolicyKey(short_text, QUEUES),
    "dead-letter-strategy": PolicyKey(one_of("at-most-once", "at-least-once"), _QUORUM),
    "delivery-limit": PolicyKey(integer(-_LONG_MAX), _QUORUM, limit=True),
    "expires": PolicyKey(integer(1, TTL_MS_MAX), QUEUES, limit=True),
    "federation-upstream": PolicyKey(short_text, QUEUES | _EXCHANGES),
    "federation-upstream-pattern": PolicyKey(lambda value: compile_pattern(short_text(value)), QUEUES | _EXCHANGES),
    "federation-upstream-set": PolicyKey(short_text, QUEUES | _EXCHANGES),
    "max-age": PolicyKey(parse_max_age, _STREAMS, policy_wins=_STREAMS),
    "max-length": PolicyKey(integer(0), QUEUES, limit=True),
    "max-length-bytes": PolicyKey(integer(0), DESTINATIONS, limit=True, policy_wins=_STREAMS),
    "message-ttl": PolicyKey(integer(0, TTL_MS_MAX), QUEUES, limit=True),
    "overflow": PolicyKey(one_of("drop-head", "reject-publish", "reject-publish-dlx"), QUEUES, policy_wins=_QUORUM),
    "stream-max-segment-size-bytes": PolicyKey(integer(1, 3_000_000_000), _STREAMS, policy_wins=_STREAMS),
}

# An operator policy may set these besides the limits.
OPERATOR_KEYS: Final = frozenset({"overflow"})

# These tune parts of RabbitMQ that have no counterpart here. They are kept, so that definitions travel both ways.
INERT_KEYS: Final = frozenset(
    {
        "ha-mode",
        "ha-params",
        "ha-promote-on-failure",
        "ha-promote-on-shutdown",
        "ha-sync-batch-size",
        "ha-sync-mode",
        "initial-cluster-size",
        "max-in-memory-bytes",
        "max-in-memory-length",
        "queue-leader-locator",
        "queue-master-locator",
        "queue-mode",
        "queue-version",
        "stream-filter-size-bytes",
        "target-group-size",
    }
)
