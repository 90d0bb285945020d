"""Property filters (AMQP Filter Expressions 1.0, part 4): the two on the bare message, which RabbitMQ also has."""

# Compiled with mypyc.

from typing import Any, Final

from ..errors import PeerError
from ..limits import FILTER_FIELDS_MAX
from .frames import Fields
from .message import PROPERTY_FIELDS
from .sections import Sections
from .types import Array, Described, Symbol, Value

_OF_PROPERTIES: Final = (0x173, "amqp:properties-filter")
_OF_APPLICATION: Final = (0x174, "amqp:application-properties-filter")
_PLACES: Final = {name.replace("_", "-"): place for place, name in enumerate(PROPERTY_FIELDS)}
_MODIFIERS: Final = ("&p:", "&s:", "&&")


class _Test:
    """A field of the properties section by its `place`, or with -1 an application property by its `key`."""

    def __init__(self, place: int, key: bytes, wanted: Value) -> None:
        self.place = place
        self.key = key
        self._wanted = wanted
        self._prefix: str | None = None
        self._suffix: str | None = None
        if _is_modified(wanted):
            text = str(wanted)
            if text.startswith("&p:"):
                self._prefix = text[3:]
            elif text.startswith("&s:"):
                self._suffix = text[3:]
            else:
                self._wanted = text[1:]

    def passes(self, value: Value) -> bool:
        if self._prefix is not None:
            return isinstance(value, str) and value.startswith(self._prefix)
        if self._suffix is not None:
            return isinstance(value, str) and value.endswith(self._suffix)
        wanted = self._wanted
        return wanted is None or (isinstance(value, bool) == isinstance(wanted, bool) and value == wanted)


def _is_modified(wanted: Value) -> bool:
    return isinstance(wanted, str) and not isinstance(wanted, Symbol) and wanted.startswith("&")


def _is_comparable(wanted: Value) -> bool:
    if _is_modified(wanted):
        return str(wanted).startswith(_MODIFIERS)
    return not isinstance(wanted, (list, dict, Array, Described))


class PropertyFilter:
    """Passes the messages that match everything that was added."""

    def __init__(self) -> None:
        self._tests: list[_Test] = []
        self._found = Sections()
        self._fields = Fields()

    def add(self, described: Described) -> bool:
        """Return False, having added nothing, if this is not a property filter that can be applied."""
        fields: Any = described.value
        is_application = described.descriptor in _OF_APPLICATION
        if not (is_application or described.descriptor in _OF_PROPERTIES) or not isinstance(fields, dict):
            return False
        if not fields or len(self._tests) + len(fields) > FILTER_FIELDS_MAX:
            return False
        for key, wanted in fields.items():
            if not isinstance(key, str) or not (is_application or key in _PLACES) or not _is_comparable(wanted):
                return False
        for key, wanted in fields.items():
            self._tests.append(_Test(-1 if is_application else _PLACES[key], key.encode(), wanted))
        return True

    def passes(self, message: bytes) -> bool:
        if not self._tests:
            return True
        found = self._found
        found.scan(message, 0, len(message))
        try:
            for test in self._tests:
                position = self._locate(test)
                if position < 0 or not test.passes(found.value_at(position)):
                    return False
        except PeerError:
            return False
        return True

    def _locate(self, test: _Test) -> int:
        found = self._found
        if test.place < 0:
            return found.find(found.application_properties, test.key)
        self._fields.open(found.data, found.properties, found.end)
        for _ in range(test.place):
            self._fields.skip()
        return self._fields.skip()
