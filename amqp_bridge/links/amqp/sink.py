"""A queue or an exchange as a link's destination.

A message that is refused is kept and tried again over the same connection. Starting the link afresh would send all
that is behind it once more each time, and use up a quorum queue's delivery limit.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final

import trio

from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.parcels import Parcel, publish_frames, size_of
from ....protocol.amqp091.properties import Properties, decode_properties
from ..attempt import Attempt
from ..pump import Sink
from .connection import AmqpClient, Channel

_FIRST_DELAY_SECONDS: Final = 0.02
_DELAY_SECONDS_MAX: Final = 2.0
_STAYS: Final = "It stays at the source, and is tried again."


class AmqpSink(Sink[Parcel]):
    """`declare` makes sure of the destination. It is called at the start, and before a retry that may need it."""

    _channel: Channel

    def __init__(
        self, attempt: Attempt, client: AmqpClient, mandatory: bool, declare: Callable[[], Awaitable[object]] | None
    ) -> None:
        self._attempt = attempt
        self._client = client
        self._mandatory = mandatory
        self._declare = declare
        self._sent: list[Parcel] = []
        """What was published on this channel, from the oldest that has no confirm. That one has `_first_number`."""
        self._first_number = 1
        self._confirmed: set[int] = set()
        """The numbers in `_sent` that were confirmed ahead of their turn."""
        self._returned: set[Parcel] = set()
        self._searched = 0
        self._refused: list[Parcel] = []
        self._half_stored: list[Parcel] = []
        """Refused by an exchange. Its other queues may have taken them, and get a copy more with each try."""
        self._trial_size = 1
        self._retried: set[Parcel] = set()
        self._suspects: deque[Parcel] = deque()
        """In flight when the broker closed the channel over one of them. They go again one at a time."""
        self._is_recovering = False
        self._held_bytes = 0
        self._reason = ""

    async def open(self) -> None:
        if self._declare is not None:
            await self._declare()
        await self._open_channel()
        self._attempt.nursery.start_soon(self._retry)

    def has_room(self) -> bool:
        return self._held_bytes < self._client.address.window_bytes and not self._is_recovering

    def is_busy(self) -> bool:
        return self._held_bytes > 0

    def obstacle(self) -> str | None:
        if self._refused or self._half_stored or self._retried or self._is_recovering:
            return f"{self._reason} {_STAYS}"
        if self._client.blocked_by and self.is_busy():
            return f"{self._client.address.title} blocks publishers: {self._client.blocked_by.rstrip('.')}."
        return None

    def send(self, items: list[Parcel]) -> None:
        self._held_bytes += size_of(items)
        if self._is_recovering:
            self._suspects += items
        else:
            self._publish(items)

    async def _open_channel(self) -> None:
        channel = await self._client.channel()
        await channel.ask(m.ConfirmSelect(), m.ConfirmSelectOk)
        channel.on_method = self._told
        self._channel, self._first_number, self._searched = channel, 1, 0

    def _publish(self, parcels: list[Parcel]) -> None:
        self._sent += parcels
        self._client.send(publish_frames(self._channel.number, parcels, self._mandatory, self._client.frame_bytes_max))

    def _told(self, method: m.Method, parcel: Parcel | None) -> None:
        title = self._client.address.title
        if isinstance(method, m.BasicAck):
            self._done(self._confirm(method.delivery_tag, method.multiple))
        elif isinstance(method, m.BasicNack):
            self._reason = f"{title} refused a message: its queue is full or unavailable, or is a mirror."
            refused = self._confirm(method.delivery_tag, method.multiple)
            for each in refused:
                (self._half_stored if each.address[0] else self._refused).append(each)
            self._returned.difference_update(refused)
        elif isinstance(method, m.BasicReturn) and parcel is not None:
            self._reason = (
                f"{title} cannot route a message to exchange {method.exchange!r} with key {method.routing_key!r}."
            )
            self._note_return(parcel)
        elif isinstance(method, m.ChannelClose):
            self._reason, self._is_recovering = str(self._channel.failure), True
            self._suspects.extendleft(reversed(self._confirm(0, True)))
            self._returned.clear()
        self._attempt.changed.notify()

    def _confirm(self, number: int, multiple: bool) -> list[Parcel]:
        """Take those that a confirm covers out of flight. With `multiple`, number 0 means all."""
        sent, first, ahead = self._sent, self._first_number, self._confirmed
        end = len(sent) if multiple and not number else number - first + 1
        if not 0 < end <= len(sent):
            return []
        if not multiple:
            covered = [] if number in ahead else [sent[end - 1]]
            ahead.add(number)
            end = 0
        elif ahead:
            covered = [parcel for at, parcel in enumerate(sent[:end], first) if at not in ahead]
            ahead.difference_update(range(first, first + end))
        else:
            covered = sent[:end]
        while first + end in ahead:
            ahead.remove(first + end)
            end += 1
        del sent[:end]
        self._first_number += end
        return covered

    def _done(self, parcels: list[Parcel]) -> None:
        if self._returned:
            self._refused += [parcel for parcel in parcels if parcel in self._returned]
            routed = [parcel for parcel in parcels if parcel not in self._returned]
            self._returned.difference_update(parcels)
            parcels = routed
        if self._retried:
            self._retried.difference_update(parcels)
        self._held_bytes -= size_of(parcels)
        self.on_done(parcels)

    def _note_return(self, returned: Parcel) -> None:
        """A return has no number, so find a message in flight that it is equal to. Equal ones are interchangeable."""
        sent, first = self._sent, self._first_number
        start = min(max(self._searched - first, 0), len(sent))  # Returns come in the order of publishing.
        alike = []
        for index in range(start - len(sent), start):
            parcel, number = sent[index], first + index % len(sent)
            if parcel.body != returned.body or parcel.address != returned.address:
                continue
            if parcel not in self._returned and number not in self._confirmed:
                if parcel.properties == returned.properties or _meaning(parcel) == _meaning(returned):
                    alike, self._searched = [parcel], number + 1
                    break
                alike.append(parcel)
        self._returned.update(alike)  # If the broker changed it beyond recognition, repeat some rather than lose it.

    async def _retry(self) -> None:
        delay, changed = _FIRST_DELAY_SECONDS, self._attempt.changed
        while True:
            await changed.until(lambda: self._refused or self._half_stored or self._is_recovering)
            await trio.sleep(delay)
            held_bytes = self._held_bytes
            if self._declare is not None:
                await self._declare()
            await (self._recover() if self._is_recovering else self._send_again())
            has_eased = self._held_bytes < held_bytes or not self.obstacle()
            delay = _FIRST_DELAY_SECONDS if has_eased else min(2 * delay, _DELAY_SECONDS_MAX)

    async def _send_again(self) -> None:
        self._half_stored.sort(key=lambda parcel: parcel.tag)
        trial, self._half_stored = self._half_stored[: self._trial_size], self._half_stored[self._trial_size :]
        again, self._refused = self._refused + trial, []
        self._retried.update(again)
        self._publish(again)
        last = self._first_number + len(self._sent)
        await self._attempt.changed.until(lambda: self._first_number >= last or self._is_recovering)
        self._trial_size = max(1, 2 * sum(parcel not in self._retried for parcel in trial))

    async def _recover(self) -> None:
        await self._open_channel()
        while self._suspects and self._channel.failure is None:
            self._publish([self._suspects.popleft()])
            await self._attempt.changed.until(lambda: not self._sent)
        self._is_recovering = self._channel.failure is not None
        self._attempt.changed.notify()


def _meaning(parcel: Parcel) -> Properties:
    """RabbitMQ sorts the headers of a message that it returns, and removes BCC."""
    properties = decode_properties(parcel.properties)
    properties.headers = {name: value for name, value in (properties.headers or {}).items() if name != "BCC"}
    return properties
