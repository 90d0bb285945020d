"""What a login yields, and what a source of logins must offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Final, Literal, Protocol

from ..errors import AccessRefusedError

Right = Literal["configure", "write", "read"]
Kind = Literal["queue", "exchange"]  # A stream counts as a queue.

_IMPLIED_BY: Final = {
    "management": ("policymaker", "monitoring", "administrator"),
    "policymaker": ("administrator",),
    "monitoring": ("administrator",),
}


class User(ABC):
    """Someone who has logged in. The answers follow later changes, and are all no once the user is deleted."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    @abstractmethod
    def tags(self) -> Sequence[str]: ...

    @property
    def limits(self) -> Mapping[str, int]:
        return {}

    @abstractmethod
    def may_enter(self, vhost: str) -> bool: ...

    @abstractmethod
    def may(self, vhost: str, right: Right, kind: Kind, name: str) -> bool: ...

    @abstractmethod
    def may_use_topic(self, vhost: str, right: Right, exchange: str, key: str) -> bool: ...

    def has_tag(self, tag: str) -> bool:
        """Whether the user has this tag, or one that includes it."""
        return any(held in self.tags for held in (tag, *_IMPLIED_BY.get(tag, ())))

    def require_tag(self, tag: str) -> None:
        if not self.has_tag(tag):
            raise AccessRefusedError(f"Not {tag} user")


class BrokerUser(User):
    """The broker itself, as in a link that an administrator has set, which outlasts that account."""

    @property
    def tags(self) -> Sequence[str]:
        return ("impersonator",)

    def may_enter(self, vhost: str) -> bool:
        return True

    def may(self, vhost: str, right: Right, kind: Kind, name: str) -> bool:
        return True

    def may_use_topic(self, vhost: str, right: Right, exchange: str, key: str) -> bool:
        return True


class Backend(Protocol):
    """A source of users. One may check the password and another give the rights."""

    def remembers(self, name: str, password: bytes) -> bool:
        """Whether the password is known to be right, without slow work."""

    async def authenticate(self, name: str, password: bytes) -> bool:
        """Check a password that is not empty. A refusal takes as long whether or not the user exists."""

    async def authorize(self, name: str) -> User | None:
        """Return the rights of someone whose identity is proven, or None if they are unknown here."""
