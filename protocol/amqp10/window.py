"""One end of a session: its count of transfer frames, and the frames that wait to be sent (part 2.5.6)."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from .errors import Condition, SessionError
from .frames import TRANSFER_BYTES, serial_difference, write_flow, write_transfer

WINDOW_FRAMES: Final = 2**31 - 1
"""Our own windows never close. Link credit and TCP hold a sender back, which leaves a session's other links free."""


class Window:
    """Frames gather in `out`. Our transfer ids start at 0."""

    def __init__(self, channel: int, frame_bytes_max: int, next_incoming_id: int, room: int) -> None:
        self.channel: i64 = channel
        self.next_incoming_id: i64 = next_incoming_id
        self.next_outgoing_id: i64 = 0
        self.room: i64 = room
        """How many more transfer frames the peer will take."""
        self.out = BytesWriter()
        self._payload_bytes_max: i64 = frame_bytes_max - TRANSFER_BYTES
        # The one delivery that ran out of room half way, if `_payload` is not empty.
        self._payload = b""
        self._sent: i64 = 0
        self._handle: i64 = 0
        self._delivery_id: i64 = 0
        self._settled = False

    def take(self) -> bytes:
        frames = self.out.getvalue()
        self.out = BytesWriter()
        return frames

    def update(self, next_incoming_id: i64, incoming_window: i64) -> None:
        """Take the first two fields of a flow. An absent id means that the peer has not seen our begin."""
        in_flight = self.next_outgoing_id
        if next_incoming_id >= 0:
            in_flight = serial_difference(self.next_outgoing_id, next_incoming_id)
        if in_flight < 0:
            raise SessionError(Condition.WINDOW_VIOLATION, f"next-incoming-id {next_incoming_id} has not been sent")
        self.room = incoming_window - in_flight
        self._go_on()

    def transfer(self, handle: i64, delivery_id: i64, settled: bool, payload: bytes) -> None:
        """Call this only while there is `room`."""
        if len(payload) <= self._payload_bytes_max:
            write_transfer(self.out, self.channel, handle, delivery_id, settled, False, payload)
            self.next_outgoing_id += 1
            self.room -= 1
        else:
            self._payload, self._sent = payload, 0
            self._handle, self._delivery_id, self._settled = handle, delivery_id, settled
            self._go_on()

    def _go_on(self) -> None:
        while self._payload and self.room > 0:
            part = self._payload[self._sent : self._sent + self._payload_bytes_max]
            self._sent += len(part)
            more = self._sent < len(self._payload)
            write_transfer(self.out, self.channel, self._handle, self._delivery_id, self._settled, more, part)
            self.next_outgoing_id += 1
            self.room -= 1
            if not more:
                self._payload = b""

    def unsent_bytes(self) -> int:
        return len(self._payload)

    def is_sending(self, handle: i64) -> bool:
        return bool(self._payload) and handle == self._handle

    def abandon(self, handle: i64) -> None:
        """The link is detached: send no more of its unfinished delivery."""
        if handle == self._handle:
            self._payload = b""

    def flow(self) -> None:
        write_flow(self.out, self.channel, self._state(), False)

    def link_flow(self, handle: int, delivery_count: int, credit: int, available: int, drain: bool) -> None:
        write_flow(self.out, self.channel, [*self._state(), handle, delivery_count, credit, available], drain)

    def _state(self) -> list[int]:
        return [self.next_incoming_id, WINDOW_FRAMES, self.next_outgoing_id, WINDOW_FRAMES]
