"""Where a front meets a queue or a stream: it publishes to a `Target`, and its `Consumer` is fed by a `Source`.

Every method here is synchronous and is called for each message, except where it says otherwise.
"""

# Compiled with mypyc.

from typing import Any

from mypy_extensions import mypyc_attr

from ..protocol.amqp091.tables import Table
from ..streams.budget import weight
from ..streams.errors import BrokerError
from .message import Message


@mypyc_attr(allow_interpreted_subclasses=True)
class Target:
    def put(self, message: Message) -> bool:
        """Add the message to the open commit round, or return False to refuse it."""
        raise NotImplementedError

    def has_room(self, message: Message) -> bool:
        """Whether `put` would take the message. Asking changes nothing."""
        return True

    def is_stored(self) -> bool:
        """Whether a message is there only once its round is committed. Not per message."""
        return True


@mypyc_attr(acyclic=True)  # Settling takes it out of the only cycle that it is in.
class Delivery:
    """A message that is out with a consumer. It is settled exactly once, through `source`."""

    def __init__(self, source: Source, lane: int, offset: int, size: int, redelivered: bool) -> None:
        self.source = source
        self.lane = lane
        """Which of the source's logs holds the message."""
        self.offset = offset
        self.size = size
        """Bytes of body."""
        self.redelivered = redelivered
        self.failures = 0
        """How many earlier deliveries failed, where the source counts that."""
        self.consumer: Consumer | None = None
        """Set by the front, for its own count of credit."""
        self.message: Message | None = None
        """Set by `Source.prepare_reject`."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Consumer:
    """The receiving end, which a front implements."""

    def __init__(self, tag: str, no_ack: bool, exclusive: bool, prefetch: int, arguments: Table) -> None:
        self.tag = tag
        self.no_ack = no_ack
        """The source settles each message itself as it delivers it."""
        self.exclusive = exclusive
        self.prefetch = prefetch
        self.arguments = arguments
        self.argument_bytes = weight(arguments)
        self.priority = 0
        """Set by the source, from the arguments."""
        self.ack_timeout_ms = 0
        """Its own, which overrides the source's."""

    def credit(self) -> int:
        """How many messages it can take now. After a 0, it gets none until the front calls `Source.resume`."""
        raise NotImplementedError

    def deliver(self, message: Message, delivery: Delivery) -> None:
        """Take one message. This must not call back into the source."""
        raise NotImplementedError

    def flush(self) -> None:
        """A run of `deliver` calls has ended: send them."""

    def grew(self, size: int) -> None:
        """More memory is held for it: `argument_bytes`, or its source's `held_bytes`."""

    def cancelled(self) -> None:
        """The source is gone, and has already detached this consumer."""
        raise NotImplementedError

    def failed(self, error: BrokerError) -> None:
        """As `cancelled`, but the source is there and cannot be read. Tell the user why."""
        self.cancelled()


@mypyc_attr(allow_interpreted_subclasses=True)
class Source:
    """Feeds consumers. Settling takes effect in the open commit round; call `wake` once after a run of it."""

    def attach(self, consumer: Consumer) -> None:
        """Add a consumer, or raise `BrokerError`. This delivers nothing itself: call `wake`."""
        raise NotImplementedError

    def detach(self, consumer: Consumer) -> None:
        """Stop delivering to it. What it holds can still be settled."""
        raise NotImplementedError

    def resume(self, consumer: Consumer) -> None:
        """It may have credit again. Call `wake` afterwards."""

    def wake(self) -> None:
        """Deliver what consumers have credit for."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """What a source that feeds one consumer alone has read and not delivered yet."""
        return 0

    def available(self, consumer: Consumer) -> int:
        """About how many messages it would get with no more being published. Only 0 is exact. Not per message."""
        raise NotImplementedError

    def modify(self, delivery: Delivery, has_failed: bool, annotations: dict[Any, object]) -> None:
        """Before `requeue` or `reject`: note a failure and AMQP 1.0 annotations, if the source keeps them."""

    def ack(self, delivery: Delivery) -> None:
        raise NotImplementedError

    def requeue(self, delivery: Delivery) -> None:
        """Put the message back in its place."""
        raise NotImplementedError

    def reject(self, delivery: Delivery) -> None:
        """Dead-letter or drop the message."""
        raise NotImplementedError

    async def prepare_reject(self, delivery: Delivery) -> None:
        """Read whatever `reject` needs, so that all its effects fall in the round in which it is called."""

    def ack_timeout_ms(self) -> int:
        """How long a delivery may stay unsettled; 0 leaves that to the broker's setting."""
        return 0
