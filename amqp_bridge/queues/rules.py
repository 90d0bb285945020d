"""What a queue's arguments and policies add up to."""

# Compiled with mypyc.

from typing import Final

from ...protocol.amqp091.tables import Table
from ...streams.ages import parse_max_age
from .arguments import QUORUM

UNLIMITED: Final = 2**61
_DELIVERY_LIMIT_DEFAULT: Final = 20


class Rules:
    """`values` is `Effective.values`. A limit that is not set is `UNLIMITED`.

    In a standstill, nothing is removed for its age or size.
    """

    def __init__(self, kind: str, arguments: Table, values: Table, is_standstill: bool) -> None:
        self.is_standstill = is_standstill
        self.is_quorum = kind == QUORUM
        self.ttl_ms = _limit(values, "message-ttl", UNLIMITED)
        self.expires_ms = UNLIMITED if is_standstill else _limit(values, "expires", UNLIMITED)
        self.length_max = _limit(values, "max-length", UNLIMITED)
        self.bytes_max = _limit(values, "max-length-bytes", UNLIMITED)
        self.ack_timeout_ms = _limit(values, "consumer-timeout", 0)
        self.delivery_limit = _limit(values, "delivery-limit", _DELIVERY_LIMIT_DEFAULT)
        self.priority_max = _limit(arguments, "x-max-priority", 0)
        self.dead_letter_exchange = _text(values, "dead-letter-exchange")
        self.dead_letter_key = _text(values, "dead-letter-routing-key")
        self.parks = "delivery-limit" not in values
        self.keeps_dead_letters = _text(values, "dead-letter-strategy") == "at-least-once"
        self.is_single_active = arguments.get("x-single-active-consumer") is True
        self.retain_ms = parse_max_age(arguments["x-retain"]) if "x-retain" in arguments else 0

        overflow = _text(values, "overflow") or "drop-head"
        is_limited = self.length_max < UNLIMITED or self.bytes_max < UNLIMITED
        self.drops_head = is_limited and overflow == "drop-head" and not is_standstill
        self.refuses = is_limited and overflow != "drop-head"
        self.dead_letters_refused = overflow == "reject-publish-dlx" and self.dead_letter_exchange is not None


def _limit(values: Table, key: str, default: int) -> int:
    value = values.get(key)
    if not isinstance(value, int):
        return default
    return min(int(value), UNLIMITED) if value >= 0 else UNLIMITED


def _text(values: Table, key: str) -> str | None:
    value = values.get(key)
    return value if isinstance(value, str) else None
