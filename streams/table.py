"""Typed rows in the store: definitions, cursors and sequences."""

# Compiled with mypyc.

from functools import cache
from typing import Final

import msgspec

from ..segments.changes import STORE, Key, Put
from ..segments.log import Log
from .commit import Committer
from .errors import PreconditionFailedError

_encode: Final = msgspec.msgpack.Encoder().encode
_decoder: Final = cache(msgspec.msgpack.Decoder)


class Table[Row]:
    """A table of the whole store or, given `log`, one that is deleted with that log.

    Owners keep what they need in memory: they `load` once, at the start, and write each change through.
    """

    def __init__(self, commits: Committer, name: str, row_type: type[Row], log: Log | None = None) -> None:
        self._commits = commits
        self._name = name
        self._row_type = row_type
        self._log = log

    def load(self, *prefix: str) -> dict[Key, Row]:
        """The committed rows whose keys start with `prefix`, oldest first."""
        owner = self._commits.store.state if self._log is None else self._log
        rows = owner.tables.get(self._name, {})
        decode = _decoder(self._row_type).decode  # type: ignore[arg-type]
        return {key: decode(value) for key, value in rows.items() if key[: len(prefix)] == prefix}

    def get(self, key: Key) -> Row | None:
        """The committed row."""
        owner = self._commits.store.state if self._log is None else self._log
        value = owner.tables.get(self._name, {}).get(key)
        return None if value is None else _decoder(self._row_type).decode(value)  # type: ignore[arg-type]

    def put(self, key: Key, row: Row) -> None:
        self._change(key, row)

    def remove(self, key: Key) -> None:
        self._change(key, None)

    def _change(self, key: Key, row: Row | None) -> None:
        try:
            _encode(key)  # Refused here, it fails one request; in the journal it would stop the store.
            value = None if row is None else _encode(row)
        except UnicodeEncodeError:
            raise PreconditionFailedError("a name is not valid UTF-8") from None
        log = self._log
        self._commits.store.change(log, Put(STORE if log is None else log.id, self._name, key, value))
        self._commits.hurry()
