"""What the parameters of all kinds of link share."""

from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

import msgspec

from ...protocol.amqp091.tables import Table, encode_table
from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX
from ...streams.access import User
from ...streams.client.errors import UriError
from ...streams.errors import AccessRefusedError, PreconditionFailedError
from .address import Address, parse_address

RECONNECT_SECONDS: Final = 5.0

AckMode = Literal["on-confirm", "on-publish", "no-ack"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Prefetch = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=86400 * 365)]
Uris = str | Annotated[list[str], msgspec.Meta(min_length=1)]


class Definition(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """The value of a parameter."""


def read[T](value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise PreconditionFailedError(f"Validation failed: {error}") from None


def texts(uris: Uris) -> tuple[str, ...]:
    return (uris,) if isinstance(uris, str) else tuple(uris)


def addresses(uris: Uris, default_vhost: str = "/") -> list[Address]:
    found = [parse_address(text, default_vhost) for text in texts(uris)]
    if len({address.is_amqp for address in found}) > 1:
        raise PreconditionFailedError("the URIs in a list must all be of one protocol")
    return found


def check_addresses(ends: Sequence[Address], user: User | None) -> None:
    """What is checked when a link is set, and not when a stored one is loaded."""
    for address in ends:
        try:
            address.ssl_context()
        except UriError as error:
            raise PreconditionFailedError(str(error)) from None
        acts_as_user = user is not None and address.is_local and not address.has_login
        if user and acts_as_user and not user.has_tag("administrator") and not user.may_enter(address.uri.vhost):
            raise AccessRefusedError(f"user '{user.name}' may not connect to vhost '{address.uri.vhost}'")


def check_names(*names: str | None) -> None:
    if any(name is not None and len(name.encode(errors="replace")) > NAME_BYTES_MAX for name in names):
        raise PreconditionFailedError(f"a name or key takes at most {NAME_BYTES_MAX} bytes")


def check_tables(*tables: Table) -> None:
    try:
        for table in tables:
            encode_table(table)
    except PeerError as error:
        raise PreconditionFailedError(f"Validation failed: {error}") from None
