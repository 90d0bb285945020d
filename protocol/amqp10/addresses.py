"""RabbitMQ's AMQP 1.0 addresses, in both their versions. docs/amqp10.md has the table."""

from typing import Final, NamedTuple
from urllib.parse import quote, unquote

from ..limits import NAME_BYTES_MAX
from .errors import Condition, ConditionError

MANAGEMENT: Final = "/management"
_DEFAULT_EXCHANGE: Final = ("", "amq.default")


class Address(NamedTuple):
    """A queue is the default exchange and a key. With no key, each message's subject is its key."""

    exchange: str
    key: str | None
    is_current: bool = False
    """It is of version 2."""
    declares: bool = False
    """The queue is made if it is missing."""


def queue_address(name: str) -> str:
    return "/queues/" + quote(name, safe="")


def parse_address(text: str) -> Address:
    """Raises ConditionError."""
    try:
        address = _parse(text)
    except UnicodeDecodeError:
        address = None
    if address is None or max(len(address.exchange.encode()), len((address.key or "").encode())) > NAME_BYTES_MAX:
        raise ConditionError(
            Condition.INVALID_FIELD,
            f"bad address '{text[:100]}': expected /queues/NAME, /exchanges/NAME or /exchanges/NAME/KEY, "
            f"with each part percent-encoded and of at most {NAME_BYTES_MAX} bytes",
        )
    return address


def _parse(text: str) -> Address | None:
    if not text.startswith("/"):
        return Address("", _old(text), declares=True) if text else None
    match text.split("/")[1:]:
        case ["queues", *parts] if name := "/".join(parts):
            return Address("", _new(name), True)
        case ["exchanges", name, *key] if len(key) < 2 and _new(name) not in _DEFAULT_EXCHANGE:
            return Address(_new(name), _new("".join(key)), True)
        case ["exchange", name, *key] if len(key) < 2:
            return Address("" if name in _DEFAULT_EXCHANGE else _old(name), _old("".join(key)) or None)
        case ["topic", key]:
            return Address("amq.topic", _old(key) or None)
        case ["amq", "queue", name] if name:
            return Address("", _old(name))
        case ["queue", name] if name:
            return Address("", _old(name), declares=True)
        case ["queue"]:
            return Address("", None)
    return None


def _new(part: str) -> str:
    return unquote(part, errors="strict")


def _old(part: str) -> str:
    return part.replace("%2F", "/")
