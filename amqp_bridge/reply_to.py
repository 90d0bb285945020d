"""Direct reply-to: a mailbox in memory that lasts as long as its one consumer."""

# Compiled with mypyc.

from collections import deque
from typing import TYPE_CHECKING, Final

from ..protocol.limits import REPLIES_BYTES_MAX
from ..streams.errors import PreconditionFailedError
from .message import Message
from .ports import Consumer, Delivery, Source, Target

if TYPE_CHECKING:
    from .host import Host

REPLY_TO: Final = "amq.rabbitmq.reply-to"
_MESSAGE_OVERHEAD_BYTES: Final = 512


class Mailbox(Source):
    """Publishing to the default exchange with `name` as the key reaches the consumer."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.name = host.random_name(f"{REPLY_TO}.")
        self._consumer: Consumer | None = None
        self._waiting: deque[Message] = deque()
        self._waiting_bytes = 0

    def attach(self, consumer: Consumer) -> None:
        if not consumer.no_ack:
            raise PreconditionFailedError("reply consumer cannot acknowledge")
        self._consumer = consumer
        self._host.set_target(self.name, _Slot(self))

    def detach(self, consumer: Consumer) -> None:
        self._consumer = None
        self._host.set_target(self.name, None)

    def available(self, consumer: Consumer) -> int:
        return len(self._waiting)

    def has_room(self) -> bool:
        return self._waiting_bytes < REPLIES_BYTES_MAX

    def put(self, message: Message) -> bool:
        if not self.has_room():
            return False
        if not self._waiting:
            self._host.vhost.commits.turns.soon(self.wake)
        self._waiting.append(message)
        self._waiting_bytes += _cost(message)
        return True

    def wake(self) -> None:
        if (consumer := self._consumer) is not None:
            while self._waiting and consumer.credit() > 0:
                message = self._waiting.popleft()
                self._waiting_bytes -= _cost(message)
                consumer.deliver(message, Delivery(self, 0, 0, message.size, False))
            consumer.flush()


class _Slot(Target):
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def has_room(self, message: Message) -> bool:
        return self._mailbox.has_room()

    def is_stored(self) -> bool:
        return False

    def put(self, message: Message) -> bool:
        return self._mailbox.put(message)


def _cost(message: Message) -> int:
    return message.size + len(message.properties) + _MESSAGE_OVERHEAD_BYTES
