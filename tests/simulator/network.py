"""Connections in memory, between named hosts. They can be cut, stalled, and made to move a few bytes at a time."""

import selectors

import trio
from trio.lowlevel import ParkingLot


class End:
    """One end of a connection. `lot` holds whoever waits for it to become readable or writable."""

    def __init__(self, network, here, there):
        self.network, self.here, self.there = network, here, there
        self.peer = None
        self.inbox = bytearray()
        self.capacity = network.dice.choice([20_000, 300_000, 2**30])
        self.reads_short = network.dice.random() < 0.2
        self.is_ended = False
        """Nothing will be added to the inbox."""
        self.is_closed = False
        self.lot = ParkingLot()
        network.ends[self] = None

    def is_readable(self):
        return (self.inbox or self.is_ended) and not self.network.is_parted(self.here[0], self.there[0])

    def is_writable(self):
        return self.peer.is_ended or len(self.peer.inbox) < self.peer.capacity

    def take(self, size):
        if self.reads_short and len(self.inbox) > 1 and self.network.dice.random() < 0.5:
            size = min(size, self.network.dice.randrange(1, len(self.inbox)))
        if len(self.inbox) >= self.capacity:
            self.peer.lot.unpark_all()
        data = bytes(self.inbox[:size])
        del self.inbox[:size]
        return data

    def give(self, data):
        """Return how many bytes there was room for."""
        peer = self.peer
        if peer.is_ended:
            raise ConnectionResetError
        data = data[: max(0, peer.capacity - len(peer.inbox))]
        peer.inbox += data
        peer.lot.unpark_all()
        return len(data)

    def end_input(self):
        self.is_ended = True
        self.lot.unpark_all()
        self.peer.lot.unpark_all()

    def cut(self):
        """What has arrived can still be read."""
        self.end_input()
        self.peer.end_input()

    def close(self):
        self.cut()
        self.is_closed = True
        self.network.ends.pop(self, None)


class Socket(End):
    """The accepting end, as a broker's `Network.adopt` takes it."""

    def getpeername(self):
        return self.there

    def getsockname(self):
        return self.here

    def setblocking(self, is_blocking):
        """It never blocks."""

    def setsockopt(self, *option):
        """It has no options."""

    def recv_into(self, buffer, size):
        if not self.is_readable():
            raise BlockingIOError
        data = self.take(size)
        buffer[: len(data)] = data
        return len(data)

    def send(self, data):
        if not self.is_writable():
            raise BlockingIOError
        return self.give(data)

    def sendmsg(self, parts):
        return self.send(b"".join(parts))

    def shutdown(self, how):
        self.peer.end_input()


class Stream(End, trio.abc.Stream):
    """The dialling end. To save time, it lets other tasks run only when it has to wait."""

    async def send_all(self, data):
        data = memoryview(data)
        while data:
            await self.wait_send_all_might_not_block()
            try:
                data = data[self.give(data) :]
            except ConnectionResetError:
                raise trio.BrokenResourceError from None

    async def wait_send_all_might_not_block(self):
        await self._until(self.is_writable)

    async def receive_some(self, max_bytes=None):
        await self._until(self.is_readable)
        return self.take(max_bytes or 2**20)

    async def aclose(self):
        self.close()

    async def _until(self, condition):
        while not self.is_closed and not condition():
            await self.lot.park()
        if self.is_closed:
            raise trio.ClosedResourceError


class Selector:
    def __init__(self):
        self._keys = {}
        self._lot = ParkingLot()

    def register(self, socket, events, data):
        socket.lot = self._lot
        self._keys[socket] = selectors.SelectorKey(socket, -1, events, data)
        self._lot.unpark_all()

    modify = register

    def unregister(self, socket):
        del self._keys[socket]

    def select(self, timeout):
        ready = []
        for socket, key in self._keys.items():
            can_read = key.events & selectors.EVENT_READ and socket.is_readable()
            can_write = key.events & selectors.EVENT_WRITE and socket.is_writable()
            if can_read or can_write:
                ready.append((key, selectors.EVENT_READ * bool(can_read) | selectors.EVENT_WRITE * bool(can_write)))
        return ready

    async def wait_ready(self):
        if self.select(0):
            await trio.lowlevel.checkpoint()
        else:
            await self._lot.park()

    def close(self):
        self._keys.clear()


class MemoryNetwork:
    def __init__(self, dice):
        self.dice = dice
        self.listeners = {}
        """By host and port, a function that takes each accepted `Socket`."""
        self.ends = {}
        self._parted = set()
        self._port = 30_000

    def dial(self, source_host, host, port):
        if (host, port) not in self.listeners:
            raise ConnectionRefusedError(111, "Connection refused")
        self._port += 1
        here, there = (source_host, self._port), (host, port)
        stream, socket = Stream(self, here, there), Socket(self, there, here)
        stream.peer, socket.peer = socket, stream
        self.listeners[host, port](socket)
        return stream

    def unplug(self, host):
        """The host is gone: it takes no connections, and those that it had are cut."""
        self.listeners = {address: accept for address, accept in self.listeners.items() if address[0] != host}
        for end in [end for end in self.ends if end.here[0] == host]:
            end.inbox.clear()
            end.cut()

    def part(self, host, other):
        """Nothing arrives between the two, not even the end of a connection, until `heal`."""
        self._parted |= {(host, other), (other, host)}

    def heal(self):
        self._parted.clear()
        for end in self.ends:
            end.lot.unpark_all()

    def is_parted(self, host, other):
        return (host, other) in self._parted
