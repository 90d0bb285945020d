"""RabbitMQ's way to write an age in an argument or policy: `7D`, `12h`."""

import re
from typing import Final

from .errors import PreconditionFailedError

_DAY_SECONDS: Final = 86_400
_UNIT_SECONDS: Final = {"Y": 365 * _DAY_SECONDS, "M": 30 * _DAY_SECONDS, "D": _DAY_SECONDS, "h": 3600, "m": 60, "s": 1}


def parse_max_age(text: object) -> int:
    """Return the age in milliseconds."""
    match = re.fullmatch(r"([0-9]{1,8})([YMDhms])", text) if isinstance(text, str) else None
    if match is None or int(match[1]) == 0:
        raise PreconditionFailedError(f"{text!r} is not an age: write a number above 0 and one of Y, M, D, h, m, s")
    return int(match[1]) * _UNIT_SECONDS[match[2]] * 1000
