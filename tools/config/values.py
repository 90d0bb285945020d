"""Readers for the kinds of value. Each raises `ValueError` with what it expected."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

from ...streams.errors import PreconditionFailedError
from ...streams.patterns import compile_pattern

_UNITS: Final = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


class Address(NamedTuple):
    """`host` is None where it is left to --bind."""

    host: str | None
    port: int


def integer(least: int = 0, most: int = 2**63 - 1) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,19}", text) or not least <= int(text) <= most:
            bounds = f"of at least {least}" if most == 2**63 - 1 else f"from {least} to {most}"
            raise ValueError(f"expected a whole number {bounds}, not {text!r}")
        return int(text)

    return read


port: Final = integer(0, 65535)


def number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,19}(\.[0-9]+)?", text):
        raise ValueError(f"expected a number, not {text!r}")
    return float(text)


def share(text: str) -> float:
    if (value := number(text)) > 1:
        raise ValueError(f"expected a number from 0 to 1, not {text!r}")
    return value


def milliseconds(text: str) -> float:
    """Returns seconds."""
    return integer(1)(text) / 1000


def size(text: str) -> int:
    """As in RabbitMQ, MB counts in thousands, and M, Mi and MiB in 1,024s."""
    parts = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?) *([a-z]*)", text.lower())
    if parts is None or parts[2] not in _UNITS:
        raise ValueError(f"expected a size such as 50MB or 2GiB, not {text!r}")
    return int(float(parts[1]) * _UNITS[parts[2]])


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected {' or '.join(choices)}, not {text!r}")
        return text

    return read


def boolean(text: str) -> bool:
    return one_of("true", "false", "on", "off")(text.lower()) in ("true", "on")


def unless(word: str, read: Callable[[str], object]) -> Callable[[str], object]:
    """Like `read`, but `word` gives None."""
    return lambda text: None if text == word else read(text)


def address(text: str) -> Address:
    host, colon, number = text.rpartition(":")
    return Address(host.strip("[]") if colon else None, port(number))


def url_path(text: str) -> str:
    """Returns it with a slash before each part and none after, so the root is empty."""
    if not re.fullmatch(r"[\w.~/-]*", text, re.ASCII):
        raise ValueError(f"expected a path such as /rabbitmq, not {text!r}")
    return "".join(f"/{part}" for part in text.split("/") if part)


def header_value(text: str) -> str:
    if not re.fullmatch(r"[ -~]+", text):
        raise ValueError(f"expected one line of ASCII, not {text!r}")
    return text.strip()


def pattern(text: str) -> str:
    try:
        compile_pattern(text)
    except PreconditionFailedError as error:
        raise ValueError(str(error)) from None
    return text


def file(text: str) -> str:
    if not Path(text).is_file():
        raise ValueError(f"there is no file {text}")
    return text
