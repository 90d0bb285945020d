"""Reads a definitions file into typed entries. Nothing here looks at a broker."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, Final, Literal

import msgspec

from ...protocol.errors import PeerError
from ...streams.errors import BrokerError, PreconditionFailedError
from ...streams.vhost import VhostFacts

Json = dict[str, Any]
Tags = str | list[str]
Limits = dict[str, int] | list[tuple[str, int]]
"""rabbitmqctl writes pairs where the HTTP API writes an object."""


class DefinitionsError(PreconditionFailedError):
    """The file was refused, and nothing was imported."""


class Entry(msgspec.Struct, kw_only=True):
    place: str = ""
    """How to name the entry to the user."""


class UserEntry(Entry, kw_only=True):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tailrace_password_hash: str | None = None
    tailrace_hashing_algorithm: str | None = None
    tags: Tags = []
    limits: Limits = {}


class Metadata(msgspec.Struct, kw_only=True):
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: Literal["classic", "quorum", "stream", "undefined", ""] | None = None


class VhostEntry(Entry, kw_only=True):
    name: str
    metadata: Metadata | None = None
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: Literal["classic", "quorum", "stream", "undefined", ""] | None = None
    limits: Limits = {}
    tracing: bool = False


def split_tags(tags: Tags) -> tuple[str, ...]:
    return tuple(tag.strip() for tag in (tags.split(",") if isinstance(tags, str) else tags) if tag.strip())


def changed_facts(facts: VhostFacts, given: Metadata | VhostEntry) -> VhostFacts:
    """What is not given stays as it is."""
    queue_type = facts.default_queue_type if given.default_queue_type is None else given.default_queue_type
    return VhostFacts(
        facts.description if given.description is None else given.description,
        facts.tags if given.tags is None else split_tags(given.tags),
        None if queue_type in ("undefined", "") else queue_type,
    )


class PermissionEntry(Entry, kw_only=True):
    user: str
    vhost: str
    configure: str
    write: str
    read: str


class TopicPermissionEntry(Entry, kw_only=True):
    user: str
    vhost: str
    exchange: str
    write: str
    read: str


class GlobalParameterEntry(Entry, kw_only=True):
    name: str
    value: Any


class ParameterEntry(Entry, kw_only=True):
    vhost: str
    component: str
    name: str
    value: Any


class PolicyEntry(Entry, kw_only=True, rename={"apply_to": "apply-to"}):
    vhost: str
    name: str
    pattern: str
    definition: Json
    priority: int = 0
    apply_to: str = "all"


class Retention(msgspec.Struct, forbid_unknown_fields=True):
    max_age_ms: int | None = None
    max_bytes: int | None = None


class QueueEntry(Entry, kw_only=True):
    vhost: str
    name: str
    type: str | None = None
    durable: bool = True
    auto_delete: bool = False
    arguments: Json = {}
    tailrace_retention: Retention | None = None


class ExchangeEntry(Entry, kw_only=True):
    vhost: str
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Json = {}


class BindingEntry(Entry, kw_only=True):
    vhost: str
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    routing_key: str = ""
    arguments: Json = {}


_SECTIONS: Final[dict[str, type[Entry]]] = {
    "users": UserEntry,
    "vhosts": VhostEntry,
    "permissions": PermissionEntry,
    "topic_permissions": TopicPermissionEntry,
    "global_parameters": GlobalParameterEntry,
    "parameters": ParameterEntry,
    "policies": PolicyEntry,
    "queues": QueueEntry,
    "exchanges": ExchangeEntry,
    "bindings": BindingEntry,
}
_VHOST_SECTIONS: Final = ("parameters", "policies", "queues", "exchanges", "bindings")
_VHOST_KEYS: Final = ("metadata", "description", "limits")
_REMARKS: Final = (
    "explanation",
    "original_cluster_name",
    "original_vhost_name",
    "product_name",
    "product_version",
    "rabbit_version",
    "rabbitmq_definition_format",
    "rabbitmq_version",
    "tailrace_notices",
)
_MD5_VERSIONS: Final = ("3.0.", "3.1.", "3.2.", "3.3.", "3.4.", "3.5.")
_NOTICES_MAX: Final = 200


class Document:
    """The entries of one or more files. With `vhost`, they all go into that virtual host, whichever they name."""

    def __init__(self, vhost: str | None = None) -> None:
        self.vhost = vhost
        self.notices: list[str] = []
        self._entries: dict[type[Entry], list[Any]] = {kind: [] for kind in _SECTIONS.values()}

    def of[E: Entry](self, kind: type[E]) -> list[E]:
        return self._entries[kind]

    def notice(self, place: str, text: str) -> None:
        if len(self.notices) < _NOTICES_MAX:
            self.notices.append(f"{place}: {text}.")
        elif len(self.notices) == _NOTICES_MAX:
            self.notices.append("Further notices are left out.")

    def add(self, data: bytes, source: str = "") -> None:
        """Read a file. `source` names it, if there are several."""
        whole, prefix = source or "The definitions", f"{source}: " if source else ""
        with blame(whole):
            top = _parse(data)
            if self.vhost is not None:
                self._narrow(top, whole)
        version = str(top.get("rabbit_version", ""))
        for section, items in top.items():
            if section not in _SECTIONS:
                if section not in _REMARKS:
                    self.notice(whole, f"the key {section!r} has no effect")
                continue
            if not isinstance(items, list):
                raise DefinitionsError(f"{prefix}{section} must be a list. Nothing was imported.")
            for number, item in enumerate(items):
                self._add_entry(section, f"{prefix}{section}[{number}]{_name(item)}", item, version)

    def _narrow(self, top: Json, whole: str) -> None:
        named = set()
        for section in _SECTIONS.keys() & top.keys():
            if section not in _VHOST_SECTIONS and top.pop(section):
                self.notice(whole, f"{section} are left out of an import into one virtual host")
            for item in top[section] if isinstance(top.get(section), list) else ():
                if isinstance(item, dict):
                    named.add(str(item.get("vhost", "")))
                    item["vhost"] = self.vhost
        if len(named - {""}) > 1:
            raise PreconditionFailedError("they are of several virtual hosts, so import them whole")
        top["vhosts"] = [{"name": self.vhost, **{key: top.pop(key) for key in _VHOST_KEYS if key in top}}]

    def _add_entry(self, section: str, place: str, item: Any, version: str) -> None:
        kind = _SECTIONS[section]
        with blame(place):
            msgspec.json.encode(item)  # JSON can spell text that is not Unicode, which could not be stored.
            if isinstance(item, dict):
                if section in _VHOST_SECTIONS and "vhost" not in item:
                    raise PreconditionFailedError("it has no vhost. Add one, or import the file into one virtual host")
                # Older releases write an empty object as [] or null.
                item = {key: value for key, value in item.items() if key not in ("arguments", "metadata") or value}
            entry = msgspec.convert(item, kind, strict=False)
        entry.place = place
        for key in sorted(item.keys() - set(kind.__struct_encode_fields__)):
            self.notice(place, f"the key {key!r} has no effect")
        if isinstance(entry, UserEntry) and version.startswith(_MD5_VERSIONS):
            entry.hashing_algorithm = entry.hashing_algorithm or "rabbit_password_hashing_md5"
        if isinstance(entry, GlobalParameterEntry) and entry.name == "cluster_name" and version:
            self.notice(place, "left out, as two brokers with one name would take each other's messages for loops")
        elif not (isinstance(entry, GlobalParameterEntry) and entry.name == "internal_cluster_id"):
            self._entries[kind].append(entry)


@contextlib.contextmanager
def blame(place: str) -> Iterator[None]:
    """Say which entry a refusal is about."""
    try:
        yield
    except (BrokerError, PeerError, msgspec.ValidationError) as error:
        raise DefinitionsError(f"{place}: {str(error).rstrip('.')}. Nothing was imported.") from None
    except UnicodeEncodeError:
        raise DefinitionsError(f"{place}: it holds text that is not Unicode. Nothing was imported.") from None
    except RecursionError:
        raise DefinitionsError(f"{place}: it is nested too deeply. Nothing was imported.") from None


def _parse(data: bytes) -> Json:
    try:
        top = json.loads(data, object_pairs_hook=_unique, parse_constant=_refuse_constant)
    except UnicodeDecodeError as error:
        raise PreconditionFailedError(f"byte {error.start} is not valid UTF-8. Save the file as UTF-8") from None
    except ValueError as error:
        raise PreconditionFailedError(f"this is not JSON: {error}") from None
    if not isinstance(top, dict) or (top and not top.keys() & _SECTIONS.keys()):
        raise PreconditionFailedError("expected an object with lists such as users, queues and exchanges")
    return top


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        # RabbitMQ writes a queue's argument twice if a client declared it so.
        if key in found and found[key] != value:
            raise PreconditionFailedError(f"an object has the key {key!r} twice, with different values")
        found[key] = value
    return found


def _refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not a number")


def _name(item: object) -> str:
    if not isinstance(item, dict):
        return ""
    words = [f"{key} {item[key]!r:.260}" for key in ("name", "user", "source", "destination", "vhost") if key in item]
    return f" ({', '.join(words)})" if words else ""
