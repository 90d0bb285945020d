"""Regular expressions written by users, matched so that none can stall the broker."""

import functools
import logging
from collections.abc import Callable
from typing import Final

from ..protocol.limits import PATTERN_BYTES_MAX
from .errors import PreconditionFailedError

Matcher = Callable[[str], bool]

_BACKTRACK_SECONDS: Final = 0.05
_BACKTRACK_AGAIN_SECONDS: Final = 0.001
_PROGRAM_BYTES_MAX: Final = 2**20
_REPEATS_MAX: Final = 100_000

logger = logging.getLogger(__name__)


def compile_pattern(pattern: str) -> Matcher:
    """Return a test of whether `pattern` is found anywhere in a name.

    RE2 takes linear time but has no lookaround or back-reference. A pattern with those, such as the common
    `^(?!amq\\.)`, goes to a backtracking engine with a time limit, and a name that runs out the limit does not match.
    """
    if pattern in ("", ".*", "^.*", "^.*$"):
        return lambda name: True
    if len(encoded := _encode(pattern)) > PATTERN_BYTES_MAX:
        raise PreconditionFailedError(f"a pattern takes at most {PATTERN_BYTES_MAX} bytes, not {len(encoded)}")
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PROGRAM_BYTES_MAX
    try:
        search = re2.compile(encoded, options).search
    except re2.error:
        return _Backtracking(pattern)
    return lambda name: search(_encode(name)) is not None


_remembered: Final = functools.lru_cache(maxsize=4096)(compile_pattern)


def matches(pattern: str, name: str) -> bool:
    """For patterns that an administrator set, which are few enough to keep compiled."""
    return _remembered(pattern)(name)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


class _Backtracking:
    def __init__(self, pattern: str) -> None:
        import regex

        # The engine unrolls counted repeats as it compiles, and they multiply when nested.
        repeats = 1
        for count in regex.findall(r"\{\s*0*([1-9][0-9]{0,9})", pattern):
            repeats *= int(count)
        if repeats * len(pattern) > _REPEATS_MAX * 100 or repeats > _REPEATS_MAX:
            raise PreconditionFailedError(f"the pattern '{pattern}' has too many counted repeats")
        try:
            self._compiled = regex.compile(pattern, cache_pattern=False)
        except (regex.error, RecursionError, ValueError, OverflowError) as error:
            raise PreconditionFailedError(f"'{pattern}' is not a valid regular expression: {error}") from None
        self._seconds = _BACKTRACK_SECONDS

    def __call__(self, name: str) -> bool:
        try:
            return self._compiled.search(name, timeout=self._seconds) is not None
        except TimeoutError:
            if self._seconds == _BACKTRACK_SECONDS:
                self._seconds = _BACKTRACK_AGAIN_SECONDS
                logger.warning("The pattern %r is too slow on %r and does not match it.", self._compiled.pattern, name)
            return False
