"""Walks a connection's input. Publishes and settlements are handled here; every other frame goes to `Control`."""

# Compiled with mypyc.

from functools import partial
from typing import Final, Protocol

from librt.strings import read_u16_be, read_u32_be, read_u64_be

from ...protocol.amqp091.frames import (
    BASIC_ACK,
    BASIC_NACK,
    BASIC_PUBLISH,
    BASIC_REJECT,
    BODY,
    HEADER,
    METHOD,
    PAYLOAD_AT,
    frame_end,
)
from ...protocol.amqp091.replies import Reply
from ...protocol.errors import PeerError
from ...protocol.limits import HANDSHAKE_FRAME_BYTES_MAX
from ...streams.commit import Committer
from ...streams.connection import Connection
from ...streams.errors import BrokerError
from .intake import IDLE, Intake
from .outlet import ACK, REJECT, REQUEUE, Outlet

_SETTLEMENT_BYTES: Final = 13


class Control(Protocol):
    def take_frame(self, kind: int, number: int, payload: bytes) -> bool:
        """Return False, with the connection held, to be given the frame again."""

    def fail(self, number: int, method_ids: int, error: Exception) -> None:
        """Close the channel or the connection."""


class Halves:
    """An open channel, as far as the inlet knows it."""

    def __init__(self, intake: Intake, outlet: Outlet) -> None:
        self.intake = intake
        self.outlet = outlet
        self.is_touched = False


class Inlet:
    def __init__(self, commits: Committer) -> None:
        self._commits = commits
        self.frame_bytes_max = HANDSHAKE_FRAME_BYTES_MAX
        self.channels: dict[int, Halves] = {}
        self.uncommitted = 0
        """Above 0 while something that this connection published or rejected has not reached its queue."""
        self._touched: list[Halves] = []

    def handle(self, connection: Connection, control: Control, data: bytes, position: int) -> int:
        number = -1
        channel: Halves | None = None
        while not connection.holds:
            end = frame_end(data, position, self.frame_bytes_max)
            if end < 0:
                if position + PAYLOAD_AT <= len(data):
                    connection.wanted_bytes = PAYLOAD_AT + int(read_u32_be(data, position + 3)) + 1
                break
            if number != int(read_u16_be(data, position + 1)):
                number = int(read_u16_be(data, position + 1))
                channel = self.channels.get(number)
            kind, start = data[position], position + PAYLOAD_AT
            method_ids = 0
            if kind == METHOD and end - start > 4:
                method_ids = int(read_u32_be(data, start))
            elif kind in (HEADER, BODY):
                method_ids = BASIC_PUBLISH
            try:
                if channel is not None and kind == METHOD and channel.intake.state != IDLE:
                    raise PeerError("expected content for basic.publish, got a method", Reply.UNEXPECTED_FRAME)
                if channel is not None and (method_ids == BASIC_PUBLISH or _settles(method_ids, end - 1 - start)):
                    if not self._take(channel, kind, method_ids, data, start, end - 1):
                        break
                else:
                    self._finish_pass()
                    if not control.take_frame(kind, number, data[start : end - 1]):
                        break
                    number = -1
            except (BrokerError, PeerError) as error:
                self._finish_pass()
                control.fail(number, method_ids, error)
                number = -1
            position = end
        self._finish_pass()
        return position

    def _take(self, channel: Halves, kind: int, method_ids: int, data: bytes, start: int, end: int) -> bool:
        if not channel.is_touched:
            channel.is_touched = True
            channel.intake.resume()
            self._touched.append(channel)
        if kind == BODY:
            return channel.intake.body(data, start, end)
        if kind == HEADER:
            return channel.intake.header(data, start, end)
        if method_ids == BASIC_PUBLISH:
            channel.intake.begin(data, start + 4, end)
        else:
            # basic.reject has one flag, `requeue`. In the other two, `multiple` comes first.
            flags = data[end - 1] << 1 if method_ids == BASIC_REJECT else data[end - 1]
            outcome = ACK if method_ids == BASIC_ACK else REQUEUE if flags & 2 else REJECT
            channel.outlet.settle(int(read_u64_be(data, start + 4)), flags & 1 != 0, outcome)
            if outcome == REJECT:
                channel.intake.needs_commit = True
        return True

    def _finish_pass(self) -> None:
        if not self._touched:
            return
        touched, self._touched = self._touched, []
        for channel in touched:
            channel.is_touched = False
            if channel.intake.needs_commit:
                self._await_commit(channel.intake)
            channel.outlet.wake()

    def _await_commit(self, intake: Intake) -> None:
        intake.needs_commit = False
        self.uncommitted += 1
        self._commits.after_commit(partial(self._committed, intake, intake.sequence))

    def _committed(self, intake: Intake, sequence: int) -> None:
        self.uncommitted -= 1
        intake.confirm(sequence)


def _settles(method_ids: int, size: int) -> bool:
    return size == _SETTLEMENT_BYTES and method_ids in (BASIC_ACK, BASIC_NACK, BASIC_REJECT)
