"""Where `publish` finds each message's key or filter value."""

import os
import re
from collections.abc import Callable
from typing import Any
from uuid import UUID

import click
import msgspec

from ...protocol.amqp10.message import PROPERTY_FIELDS, Message

# Takes a body and the message's other parts. Gives None if there is no such value, or raises ValueError.
Selector = Callable[[bytes, Message | None], str | None]


def choose_selector(option: str, constant: str | None, source: str | None, has_parts: bool) -> Selector | None:
    """Return the selector for the options `--OPTION VALUE` and `--OPTION-from SOURCE`."""
    if source is None:
        return None if constant is None else lambda body, message: constant
    if constant is not None:
        raise click.UsageError(f"Give --{option} or --{option}-from, not both.")
    kind, _, name = source.partition(":")
    if kind == "field" and name:
        return lambda body, message: _text(_field(body, name))
    if kind == "regex" and name:
        try:
            pattern = re.compile(os.fsencode(name))
        except re.error as error:
            raise click.UsageError(f"The pattern in --{option}-from is malformed: {error}.") from None
        group = min(pattern.groups, 1)
        return lambda body, message: _text(found[group]) if (found := pattern.search(body)) else None
    if kind in ("header", "property") and not has_parts:
        raise click.UsageError(f"--{option}-from {kind}:NAME needs --format jsonl.")
    if kind == "header" and name:
        return lambda body, message: _text(message and (message.annotations | message.application_properties).get(name))
    if kind == "property" and name in PROPERTY_FIELDS:
        return lambda body, message: _text(message and message.properties.get(name))
    raise click.UsageError(
        f"--{option}-from must be field:NAME, regex:PATTERN, header:NAME, or property:NAME with a name such as subject."
    )


def _field(body: bytes, path: str) -> Any:
    try:
        value = msgspec.json.decode(body)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise ValueError(f"its body is not JSON, so it has no field {path!r}") from None
    if isinstance(value, dict) and path in value:
        return value[path]
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return str(value).lower()
        case bytes():
            return value.decode()
        case str() | int() | float() | UUID():
            return str(value)
    raise ValueError("its key or filter value is neither text nor a number")
