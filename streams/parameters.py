"""Runtime parameters: named JSON values that configure components such as shovels, and a virtual host's limits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final

import msgspec

from .access import User
from .access.limits import updated_limits
from .commit import Committer
from .equivalence import require_name
from .errors import NotFoundError, PreconditionFailedError
from .table import Table

GLOBAL: Final = "global"
VHOST_LIMITS: Final = "vhost-limits"
_LIMITS_NAME: Final = "limits"
_LIMIT_KEYS: Final = ("max-connections", "max-queues")


@dataclass(frozen=True)
class Component:
    """A user of parameters.

    Attributes:
        validate: Given a name, a value and who sets it (None for the broker itself); refuses with a `BrokerError`.
        changed: Given a name and its new value, or None once it is removed, inside the same commit.
        redact: Returns a value without its secrets, for listings.
    """

    validate: Callable[[str, Any, User | None], object] = lambda name, value, user: None
    changed: Callable[[str, Any], object] = lambda name, value: None
    redact: Callable[[Any], Any] = lambda value: value


class _Row(msgspec.Struct, array_like=True):
    json: bytes
    setter: str | None = None


class Parameters:
    """The parameters of one virtual host or, for `vhost_name` None, the global ones under the component `GLOBAL`."""

    def __init__(self, commits: Committer, vhost_name: str | None) -> None:
        self.components: dict[str, Component] = {}
        self._rows = Table(commits, "parameters" if vhost_name is None else f"parameters:{vhost_name}", _Row)
        self._values: dict[str, dict[str, Any]] = {}
        self.setters: dict[tuple[str, str], str | None] = {}
        """By component and name, who set each; None for an administrator or the broker itself."""
        for (component, name), row in self._rows.load().items():
            self.setters[component, name] = row.setter
            self._values.setdefault(component, {})[name] = msgspec.json.decode(row.json)
        if vhost_name is None:
            self.register(GLOBAL, Component())
        else:
            self.register(VHOST_LIMITS, Component(_validate_limits))

    def register(self, name: str, component: Component) -> None:
        """Accept parameters for a component from now on. It reads those already stored with `of`."""
        self.components[name] = component

    def of(self, component: str) -> Mapping[str, Any]:
        return self._values.get(component, {})

    def get(self, component: str, name: str) -> Any:
        if name not in self.of(component):
            raise NotFoundError(f"no {component} parameter '{name}'")
        return self.of(component)[name]

    def validate(self, component: str, name: str, value: Any, user: User | None = None) -> None:
        require_name("parameter", name)
        if component not in self.components:
            raise PreconditionFailedError(f"component {component} not found; there are {', '.join(self.components)}")
        if value is None:
            raise PreconditionFailedError("a parameter needs a value")
        self.components[component].validate(name, value, user)

    def put(self, component: str, name: str, value: Any, user: User | None = None) -> None:
        self.validate(component, name, value, user)
        setter = self.setters[component, name] = None if user is None or user.has_tag("administrator") else user.name
        self._rows.put((component, name), _Row(msgspec.json.encode(value), setter))
        self._values.setdefault(component, {})[name] = value
        self.components[component].changed(name, value)

    def remove(self, component: str, name: str) -> None:
        self.get(component, name)
        self._rows.remove((component, name))
        del self._values[component][name], self.setters[component, name]
        if component in self.components:
            self.components[component].changed(name, None)

    def drop(self) -> None:
        """Remove every parameter, because the virtual host is deleted."""
        for component, values in self._values.items():
            for name in list(values):
                self.remove(component, name)

    @property
    def limits(self) -> dict[str, int]:
        return {key: value for key, value in self.of(VHOST_LIMITS).get(_LIMITS_NAME, {}).items() if value >= 0}

    def limit(self, key: str) -> int | None:
        """Return `max-connections` or `max-queues`, or None if there is no such limit."""
        return self.limits.get(key)

    def set_limit(self, key: str, value: int | None) -> None:
        if limits := updated_limits(self.limits, {key: value}, _LIMIT_KEYS):
            self.put(VHOST_LIMITS, _LIMITS_NAME, limits)
        elif self.of(VHOST_LIMITS):
            self.remove(VHOST_LIMITS, _LIMITS_NAME)


def _validate_limits(name: str, value: Any, user: User | None) -> None:
    if user is not None:
        user.require_tag("administrator")
    if name != _LIMITS_NAME or not isinstance(value, dict) or None in value.values():
        raise PreconditionFailedError(f"{VHOST_LIMITS} takes one parameter, '{_LIMITS_NAME}', which holds an object")
    updated_limits({}, value, _LIMIT_KEYS)
