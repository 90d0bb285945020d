"""A Stream client's connection on the node that it dialled.

The home store's leader serves it: login, rights, definitions and groups. When that leader refers a publisher or a
subscription to another store, its frames go there on a leg of their own, and never pass the home store.

| The client sends | Its later frames wait for | So that |
|---|---|---|
| DeclarePublisher, Subscribe | the answer | they follow a referral |
| DeletePublisher, Unsubscribe, Close | the legs, and only then does it go home | nothing comes after the answer |
"""

import math
import struct
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

import trio

from ...protocol.stream import commands as c
from ...protocol.stream.codec import decode_from_server, encode
from ...protocol.stream.commands import RESPONSE, Code, Key
from ...protocol.stream.extension import AMQP_PREFIX
from ...protocol.stream.pieces import LINK_VERSION
from ...protocol.stream.transfer import end_of_run
from ..wire import READ_BYTES, Wire
from . import referral
from .line import Caller, Line
from .messages import Forward
from .referral import Referral, Slot

if TYPE_CHECKING:
    from .gateway import Gateway

_SIZE: Final = struct.Struct(">I")
_HEAD: Final = struct.Struct(">IH")
_HEAD_BYTES: Final = 13
"""Size, key, version, correlation id, and the id of a publisher or a subscription."""
_PUBLISH, _CREDIT, _CLOSE, _UPDATE = map(int, (Key.PUBLISH, Key.CREDIT, Key.CLOSE, Key.METADATA_UPDATE))
_OPENING: Final = (int(Key.DECLARE_PUBLISHER), int(Key.SUBSCRIBE))
_ENDING: Final = {int(Key.DELETE_PUBLISHER): _PUBLISH, int(Key.UNSUBSCRIBE): _CREDIT}
_FOR_SLOT: Final = {int(Key.PUBLISH_CONFIRM): _PUBLISH, int(Key.PUBLISH_ERROR): _PUBLISH, int(Key.DELIVER): _CREDIT}
_HEARTBEAT: Final = encode(c.Heartbeat())


class _Frames:
    """Cuts what a leader sends into whole frames, since those of several leaders share the client's socket."""

    def __init__(self, take: Callable[[int, memoryview], None]) -> None:
        self._take = take
        self._parts: list[bytes] = []
        self._missing_bytes = 0

    def feed(self, data: bytes) -> None:
        if self._parts:
            self._parts.append(data)
            self._missing_bytes -= len(data)
            if self._missing_bytes > 0:
                return
            data = b"".join(self._parts)
        view, at, end = memoryview(data), 0, 0
        while at + _HEAD.size <= len(data):
            length, key = _HEAD.unpack_from(data, at)
            if (end := at + 4 + length) > len(data):
                break
            self._take(key, view[at:end])
            at = end
        self._parts, self._missing_bytes = [data[at:]] if at < len(data) else [], end - len(data)


class _Leg:
    def __init__(self, board: Switchboard, forward: Forward) -> None:
        self.line = Line(board, forward, _Frames(partial(board.from_leg, self)).feed)
        self.open: set[Slot] = set()
        """What has been asked for there, and not given up."""
        self.live: set[Slot] = set()
        """Those whose frames go to the client."""
        self.awaited: deque[Callable[[bool], object]] = deque()
        """For each request, what is told whether it succeeded."""
        self.deadline = math.inf
        """Once the line is lost, the home store has until then to tell the client."""


class Switchboard(Caller):
    def __init__(self, gateway: Gateway, wire: Wire) -> None:
        super().__init__(gateway, "stream", wire)
        self._legs: dict[int, _Leg] = {}
        self._slots: dict[Slot, tuple[_Leg, str]] = {}
        self._from_home = _Frames(self._take_from_home)
        self._referral: Referral | None = None
        self._is_amqp: bool | None = None
        self._input = b""
        self._line: Line | None = None
        self._rest_bytes = 0
        """The client's frames are passed on as they come: this much of one is still to go on that line."""
        self._deferred: list[bytes] = []
        self._awaited_key = 0
        self._legs_awaited = 0
        self._is_at_end = False
        self._bytes_heard = 0

    # From the client.

    def from_client(self, home: Line, data: bytes) -> None:
        self._input += data
        if self._is_amqp is None and len(self._input) >= len(AMQP_PREFIX):
            self._is_amqp = self._input.startswith(AMQP_PREFIX)
        if self._is_amqp:
            home.send(self._input)
            self._input = b""
        else:
            self._route()

    def wants_input(self) -> bool:
        return len(self._input) < READ_BYTES and super().wants_input()

    def ended(self) -> None:
        self._is_at_end = True
        self._route()

    def _route(self) -> None:
        if self.is_closed or self.home is None:
            return self.close("the client closed the connection")
        data, at, start, line, rest = self._input, 0, 0, self._line or self.home, self._rest_bytes
        size = len(data)
        while at + rest <= size:
            at, rest = at + rest, 0
            if self._deferred:
                line.send(b"".join([data[start:at], *self._deferred]))
                start, self._deferred = at, []
            if self._awaited_key or self._legs_awaited or size - at < 4:
                break
            whole = 4 + _SIZE.unpack_from(data, at)[0]
            if size - at < min(whole, _HEAD_BYTES):
                break
            key = data[at + 4] << 8 | data[at + 5] if whole > 8 else 0
            if self._slots and (key == _CLOSE or (key in _ENDING and whole == _HEAD_BYTES)):
                line.send(data[start:at])
                start, self._rest_bytes = at, 0
                if self._finish_on_legs(key, data[at : at + _HEAD_BYTES]):
                    break
            found = None
            if key == _CREDIT or (key == _PUBLISH and data[at + 7] != LINK_VERSION):
                found = self._slots.get((key, data[at + 8]))
                whole = end_of_run(data, at) - at
            elif key in _OPENING:
                self._awaited_key = key | RESPONSE
            if (target := self.home if found is None else found[0].line) is not line:
                line.send(data[start:at])
                start, line = at, target
            rest = whole
        else:
            at, rest = size, at + rest - size
        line.send(data[start:at])
        self._input, self._line, self._rest_bytes = data[at:], line, rest
        if self._is_at_end and not self._awaited_key and not self._legs_awaited:
            self.close("the client closed the connection")
        return self.regulate()

    def _finish_on_legs(self, key: int, head: bytes) -> bool:
        """Whether the request has to wait. It is routed again once the legs have answered."""
        if key == _CLOSE:
            ends = [(leg, list(leg.open), encode(c.Close(0, Code.OK, ""))) for leg in self._legs.values()]
        elif found := self._slots.get(slot := (_ENDING[key], head[-1])):
            ends = [(found[0], [slot], head)]
        else:
            ends = []

        def finished(leg: _Leg, slots: list[Slot], is_ok: bool) -> None:
            self._legs_awaited -= 1
            self._release(leg, slots)
            self.gateway.turns.soon(self._route)

        for leg, slots, request in ends:
            self._legs_awaited += 1
            leg.open.difference_update(slots)
            self._ask(leg, request, partial(finished, leg, slots))
        return bool(ends)

    # From the home store.

    def from_home(self, data: bytes) -> None:
        if self._is_amqp:
            self.wire.send(data)
        else:
            self._from_home.feed(data)

    def _take_from_home(self, key: int, frame: memoryview) -> None:
        if self.is_closed:
            return
        if key == referral.KEY:
            self._referral = Referral.decode(bytes(frame))
            return
        self.wire.send(frame)
        if key == self._awaited_key:
            referred, self._referral, self._awaited_key = self._referral, None, 0
            if referred is not None and _is_ok(frame):
                self._refer(referred)
            self.gateway.turns.soon(self._route)
        elif key == _UPDATE and isinstance(update := decode_from_server(bytes(frame[4:])), c.MetadataUpdate):
            for slot, (leg, stream) in list(self._slots.items()):
                if stream == update.stream:
                    self._release(leg, [slot])

    def _refer(self, referred: Referral) -> None:
        assert self.home is not None
        store, slot = referred.store, referred.slot
        if store not in self._legs:
            self._legs[store] = _Leg(self, Forward(store, "stream", self.home.forward.relay, referred.terms))
        leg = self._legs[store]

        def answered(is_ok: bool) -> None:
            if not is_ok and not leg.line.is_closed:
                self.close("a store refused what the home store had allowed")
            elif self._slots.get(slot) is entry:
                leg.live.add(slot)

        self._slots[slot] = entry = leg, referred.stream
        if slot in leg.open:  # A publisher that the client lost. Deleting it then would have said that it was done.
            self._ask(leg, encode(c.DeletePublisher(0, slot[1])))
        leg.open.add(slot)
        self._ask(leg, referred.request, answered)

    # The legs.

    def from_leg(self, leg: _Leg, key: int, frame: memoryview) -> None:
        if leg.line.is_closed:
            return
        if key in _FOR_SLOT:
            if (_FOR_SLOT[key], frame[8]) in leg.live:
                self.wire.send(frame)
        elif key == _CLOSE and not _is_ok(frame):  # The client's mistake, or damage.
            self.wire.send(frame)
            self.close("a store closed the connection")
        elif key & RESPONSE and key != _CREDIT | RESPONSE:
            leg.awaited.popleft()(_is_ok(frame))

    def lost(self, line: Line, reason: str) -> None:
        if line is self.home:
            return super().lost(line, reason)
        leg = self._legs[line.forward.store]
        leg.deadline = trio.current_time() + self.gateway.patience_seconds
        self._give_up(leg)
        return self.regulate()

    def tick(self, now: float) -> None:
        super().tick(now)
        if any(now > leg.deadline for leg in self._legs.values()):
            self.close("a store cannot be reached")
        elif self.home is not None and not self.home.is_congested:
            # Frames that went to a leg, or wait for one, count as signs of life too.
            heard, self._bytes_heard = self._bytes_heard, self.wire.bytes_received
            if self._legs and (heard != self._bytes_heard or not self.wants_input()):
                self._insert(self.home, _HEARTBEAT)

    def held_bytes(self) -> int:
        return len(self._input)

    def _ask(self, leg: _Leg, request: bytes, answered: Callable[[bool], object] = bool) -> None:
        if leg.line.is_closed:
            self.gateway.turns.soon(partial(answered, False))
        else:
            leg.awaited.append(answered)
            self._insert(leg.line, request)

    def _insert(self, line: Line, frame: bytes) -> None:
        if self._rest_bytes and line is self._line:
            self._deferred.append(frame)
        else:
            line.send(frame)

    def _release(self, leg: _Leg, slots: list[Slot]) -> None:
        for slot in slots:
            self._slots.pop(slot, None)
            leg.live.discard(slot)
            if slot[0] == _CREDIT and slot in leg.open:
                leg.open.remove(slot)
                self._ask(leg, encode(c.Unsubscribe(0, slot[1])))
        if self._legs.get(store := leg.line.forward.store) is leg and all(
            each is not leg for each, _ in self._slots.values()
        ):
            del self._legs[store]
            leg.line.hang_up()
            self._give_up(leg)

    def _give_up(self, leg: _Leg) -> None:
        while leg.awaited:
            leg.awaited.popleft()(False)


def _is_ok(frame: memoryview) -> bool:
    return int.from_bytes(frame[12:14]) == Code.OK
