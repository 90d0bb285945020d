"""Hands out a file's settings by key, and reports on those that nothing asked for."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .foreign import HARMLESS, MISSING, reason_for
from .syntax import ConfigError, Setting

# For each key, the field that it sets and the reader of its value.
Fields = Mapping[str, tuple[str, Callable[[str], object]]]


class Source:
    """The keys that are asked for are the known keys, so ask for each whether or not it will matter."""

    def __init__(self, settings: Iterable[Setting]) -> None:
        self._settings = {setting.key: setting for setting in settings}  # The last one wins.
        self._asked: set[str] = set()

    def get[T](self, key: str, read: Callable[[str], T]) -> T | None:
        self._asked.add(key)
        if key not in self._settings:
            return None
        try:
            return read(self._settings[key].value)
        except ValueError as error:
            raise self.error(key, f"{key}: {error}") from None

    def group[T](self, prefix: str, read: Callable[[str], T]) -> dict[str, T]:
        """The keys `prefix.NAME` by name: numbers first and in order, then the rest as they were written."""
        self._asked.add(f"{prefix}.1")
        names = [key.removeprefix(f"{prefix}.") for key in self._settings if key.startswith(f"{prefix}.")]
        names.sort(key=lambda name: int(head) if (head := name.partition(".")[0]).isdecimal() else float("inf"))
        return {name: value for name in names if (value := self.get(f"{prefix}.{name}", read)) is not None}

    def is_none(self, key: str) -> bool:
        """Whether `key = none` empties the group `key`."""
        if self.get(key, str) not in (None, "none"):
            raise self.error(key, f"{key} can only be none. Give each item a name, as in {key}.1")
        return key in self._settings

    def fields(self, table: Fields, prefix: str = "") -> dict[str, Any]:
        values = {(prefix + key, field): self.get(prefix + key, read) for key, (field, read) in table.items()}
        return {field: value for (key, field), value in values.items() if key in self._settings}

    def error(self, key: str, text: str) -> ConfigError:
        """An error at the line of `key`, or of the first key below it."""
        place = next(at.place for name, at in self._settings.items() if f"{name}.".startswith(f"{key}."))
        return ConfigError(f"{place}: {text}.")

    def leftovers(self) -> list[str]:
        """Return a notice for each key that only RabbitMQ has a use for, and refuse any other that is unknown."""
        notices = []
        for key, setting in self._settings.items():
            if key in self._asked:
                continue
            if reason := reason_for(key, HARMLESS):
                notices.append(f"{setting.place}: {key} has no effect, as {reason}.")
            elif not (reason := reason_for(key, MISSING)):
                [nearest] = difflib.get_close_matches(key, self._asked, n=1, cutoff=0)
                raise self.error(key, f"unknown key {key}. The nearest known key is {nearest}")
            elif setting.value not in ("false", "none"):
                raise self.error(key, f"{key} cannot be honoured, as {reason}. Take the line out")
        return notices
