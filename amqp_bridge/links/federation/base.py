"""What the links of federated exchanges and queues share."""

from collections.abc import Callable
from typing import ClassVar, Final

from ....protocol.amqp091.parcels import Parcel
from ....streams.client.uri import Uri
from ..address import Address
from ..amqp.connection import AmqpClient
from ..amqp.declare import is_same_place
from ..amqp.editing import HeaderEditor, clear_user_ids
from ..amqp.sink import AmqpSink
from ..amqp.source import QueueSource
from ..attempt import Attempt
from ..definitions import addresses
from ..errors import feeds_itself
from ..link import Link
from ..pump import pump
from ..site import Site
from .upstream import Upstream

FEDERATION: Final = "federation"
PURPOSE: Final = "x-internal-purpose"


class FederationLink(Link):
    """It is named after its upstream. `key` is that name, `subject`, the local object's name and the upstream one's."""

    kind = FEDERATION
    subject: ClassVar[str]

    def __init__(self, site: Site, key: tuple[str, str, str, str], upstream: Upstream, setter: str | None) -> None:
        super().__init__(site, key, setter, upstream.reconnect_delay)
        self.upstream = upstream
        self.local_name, self.upstream_name = key[2:]
        self.sources = addresses(upstream.uri, site.vhost.name)
        self.title = f"federation of {self.subject} {self.local_name!r} from {self.name!r}"

    async def connect(self, attempt: Attempt) -> tuple[AmqpClient, AmqpClient]:
        """To the upstream, and to this broker."""
        far = await attempt.amqp(attempt.pick(self.sources))
        near = await attempt.amqp(
            Address(True, True, False, Uri(vhost=self.site.vhost.name, options={"heartbeat": "0"}))
        )
        if self.local_name == self.upstream_name and await is_same_place(far, near):
            raise feeds_itself(f"{self.subject} {self.local_name!r} is its own upstream")
        return far, near

    async def forward(
        self,
        attempt: Attempt,
        source: QueueSource,
        sink: AmqpSink,
        editor: HeaderEditor,
        address: Callable[[list[Parcel]], None],
    ) -> None:
        def prepare(parcels: list[Parcel]) -> list[Parcel]:
            parcels, withheld = editor.apply(parcels)
            if withheld:
                source.settle(withheld)
            if not self.upstream.trust_user_id:
                clear_user_ids(parcels)
            address(parcels)
            return parcels

        await pump(self, attempt, source, sink, on_confirm=self.upstream.ack_mode == "on-confirm", prepare=prepare)
