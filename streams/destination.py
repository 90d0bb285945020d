"""What streams and queues share: a name in a virtual host, to which messages can be routed."""

# Compiled with mypyc.

from typing import TYPE_CHECKING

from mypy_extensions import mypyc_attr

from ..protocol.amqp091.tables import Table
from .equivalence import describe
from .watchers import Watchers

if TYPE_CHECKING:
    from .vhost import VirtualHost


@mypyc_attr(allow_interpreted_subclasses=True)
class Destination:
    """Register one with `VirtualHost.add`. `kind` is `stream`, `classic` or `quorum`."""

    def __init__(self, vhost: VirtualHost, name: str, kind: str, arguments: Table, durable: bool = True) -> None:
        self.vhost = vhost
        self.commits = vhost.commits
        self.name = name
        self.kind = kind
        self.arguments = arguments
        self.durable = durable
        self.effective = vhost.policies.effective(kind, name, arguments)
        self.blocked_by: str | None = None
        self.is_deleted = False
        self.delete_watchers: Watchers[[Destination]] = Watchers()
        self.published = 0
        self.delivered = 0
        self.acknowledged = 0

    @property
    def title(self) -> str:
        return describe("queue", self.name, self.vhost.name)

    def policy_changed(self) -> None:
        """For a subclass: `effective` has a new value."""

    def deleted(self) -> None:
        """For a subclass: remove what is stored, and let go of consumers."""
        raise NotImplementedError

    def block(self, reason: str | None) -> None:
        """Block this destination's publishers, or with None let them go on."""
        self.blocked_by = reason
        self.vhost.alarms.set_local(self.vhost.name, self.name, reason)

    def apply_policies(self) -> None:
        effective = self.vhost.policies.effective(self.kind, self.name, self.arguments)
        if effective != self.effective:
            self.effective = effective
            self.policy_changed()

    def delete(self) -> None:
        if not self.is_deleted:
            self.is_deleted = True
            self.vhost.remove(self)
            self.block(None)
            self.delete_watchers.notify(self)
            self.deleted()
