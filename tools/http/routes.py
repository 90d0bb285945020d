"""How a route is declared: its path, its handler, and who may call it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from ...streams.access import Kind, Right

if TYPE_CHECKING:
    from .call import Call


class Entry(Enum):
    """Who gets into the `{vhost}` of a path, and whose virtual hosts a listing without one covers."""

    MEMBERS = None  # Users with permissions in it.
    MONITORS = "monitoring"  # Those, and users with this tag.
    ADMINISTRATORS = "administrator"


class Rule(NamedTuple):
    tag: str | None
    entry: Entry


PUBLIC = Rule(None, Entry.MEMBERS)  # No login.
SEE = Rule("management", Entry.MONITORS)
USE = Rule("management", Entry.MEMBERS)
MONITOR = Rule("monitoring", Entry.MONITORS)
MAKE_POLICY = Rule("policymaker", Entry.ADMINISTRATORS)
ADMINISTER = Rule("administrator", Entry.ADMINISTRATORS)


class Need(NamedTuple):
    """A permission on the object that a part of the path names."""

    right: Right
    kind: Kind
    part: str


def on_queue(right: Right, part: str = "queue") -> Need:
    return Need(right, "queue", part)


def on_exchange(right: Right, part: str = "exchange") -> Need:
    return Need(right, "exchange", part)


@dataclass(frozen=True)
class Route:
    """One method on one path.

    The handler may be async. It returns a value to send as JSON, a `Listing`, a starlette response, or None for 204.
    It runs with no await since the checks, and unless the method is GET the reply waits for its changes to be on disk.
    """

    method: str
    path: str
    rule: Rule
    handler: Callable[[Call], object]
    needs: tuple[Need, ...] = ()
    large_body: bool = False


def listings(path: str, rule: Rule, handler: Callable[[Call], object]) -> list[Route]:
    """The routes of a listing over all virtual hosts and over one."""
    return [Route("GET", path, rule, handler), Route("GET", path + "/{vhost}", rule, handler)]
