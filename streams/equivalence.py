"""How refusals name an object, and the comparison that a repeated declaration must pass. The texts are RabbitMQ's."""

from ..protocol.amqp091.tables import Value
from ..protocol.limits import NAME_BYTES_MAX
from .errors import PreconditionFailedError


def describe(kind: str, name: str, vhost: str) -> str:
    return f"{kind} '{name}' in vhost '{vhost}'"


def require_name(kind: str, name: str) -> None:
    """Refuse a name that is empty, too long or not text."""
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise PreconditionFailedError(f"the {kind} name {name!a} is not UTF-8") from None
    if not 0 < size <= NAME_BYTES_MAX:
        raise PreconditionFailedError(f"{kind} names take 1 to {NAME_BYTES_MAX} bytes, not {size}")


def require_equivalent(subject: str, key: str, received: Value, current: Value) -> None:
    """Refuse unless the two are equal. None means absent, and integers compare across widths."""
    if received == current and isinstance(received, bool) == isinstance(current, bool):
        return
    typed = received is None or current is None
    raise PreconditionFailedError(
        f"inequivalent arg '{key}' for {subject}: "
        f"received {_show(received, typed)} but current is {_show(current, typed)}"
    )


def _show(value: Value, typed: bool) -> str:
    if value is None:
        return "none"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not typed:
        return f"'{text}'"
    kind = "bool" if isinstance(value, bool) else "long" if isinstance(value, int) else "longstr"
    return f"the value '{text}' of type '{kind}'"
