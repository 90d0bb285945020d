"""What dying does to a message: its new address, and its history in the `x-death` header."""

# Compiled with mypyc.

from contextlib import suppress
from functools import lru_cache
from typing import Final, cast

from ...protocol.amqp091.properties import Properties
from ...protocol.amqp091.tables import Table, Timestamp, Value
from ...protocol.errors import PeerError
from ..copies import blind_keys, visible_keys
from ..formats import AddedHeaders, header_of, properties_of
from ..message import COPIED, DIED, NO_TTL, Message, join_address, split_address


class DeadLetter:
    def __init__(self, message: Message, keys: list[str], history: list[Table]) -> None:
        self.message = message
        self.keys = keys
        self.history = history
        """Latest first."""

    def properties(self) -> Properties:
        return properties_of(self.message)

    def would_cycle(self, queue: str) -> bool:
        """Whether going to `queue` closes a loop that no consumer has a part in, and so would never end."""
        for death in self.history:
            if death["reason"] == "rejected":
                return False
            if death["queue"] == queue:
                return True
        return False


class _Death:
    """`earlier` is the message's history, or None if this is its first death."""

    def __init__(
        self,
        earlier: list[Table] | None,
        queue: str,
        reason: str,
        exchange: str,
        keys: tuple[str, ...],
        ttl_ms: int,
        seconds: int,
    ) -> None:
        history = earlier or []
        death = next((each for each in history if (each["queue"], each["reason"]) == (queue, reason)), None)
        if death is None:
            death = {
                "count": 1,
                "reason": reason,
                "queue": queue,
                "time": Timestamp(seconds),
                "exchange": exchange,
                "routing-keys": [*keys],
            }
            if ttl_ms != NO_TTL:
                death["original-expiration"] = str(ttl_ms)
        else:
            history.remove(death)
            death["count"] = cast(int, death["count"]) + 1
        self.history = [death, *history]
        headers: Table = {"x-death": [*self.history]}
        for end in ("first", "last") if earlier is None else ("last",):
            headers |= {f"x-{end}-death-reason": reason, f"x-{end}-death-queue": queue}
            headers[f"x-{end}-death-exchange"] = exchange
        self.headers = AddedHeaders(headers)


_first_death: Final = lru_cache(16)(_Death)
"""Messages mostly die in runs, and those of one second get the same headers."""


def dead_letter(message: Message, queue: str, reason: str, exchange: str, key: str | None, now_ms: int) -> DeadLetter:
    """Readdress a message that died in `queue`. With no `key` it keeps all of its own."""
    keys = visible_keys(message)
    facts = (queue, reason, split_address(message.address)[0], tuple(keys), message.ttl_ms, now_ms // 1000)
    if message.flags & DIED:
        death = _Death(_history(header_of(message, "x-death")), *facts)
    else:
        death = _first_death(None, *facts)
    letter = death.headers.on(message, False)
    letter.flags |= DIED
    if key is not None:
        keys, letter.flags, letter.blind_copies = [key], letter.flags & ~COPIED, b""
    letter.address = join_address(exchange, keys[0])
    return DeadLetter(letter, keys + blind_keys(letter), death.history)


def last_death(letter: Message) -> tuple[str, Message] | None:
    """The queue that a dead letter left, and the message with the address that it had there."""
    match _history(header_of(letter, "x-death")) if letter.flags & DIED else []:
        case [{"queue": str(queue), "exchange": str(exchange), "routing-keys": [str(key), *_]}, *_]:
            message = letter.with_content(letter.properties, letter.body, letter.flags)
            with suppress(PeerError):  # Names that are too long, in a message from a stream.
                message.address = join_address(exchange, key)
                return queue, message
    return None


def _history(header: Value) -> list[Table]:
    """A message from a stream can hold anything here."""
    items = header if isinstance(header, list) else []
    tables = [item for item in items if isinstance(item, dict) and item.keys() >= {"queue", "reason", "count"}]
    return [table for table in tables if isinstance(table["count"], int)]
