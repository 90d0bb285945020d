"""The network between nodes. A partition can be one way, and either end of a connection can become a socket."""

import trio

from simulator.network import MemoryNetwork, Socket, Stream
from tailrace.streams.cluster.errors import PeerGoneError

PORT = 25672


class Duplex(Socket, Stream):
    is_unwrapped = False

    async def aclose(self):
        if not self.is_unwrapped:
            self.close()


class ClusterNetwork(MemoryNetwork):
    def pair(self, here, there):
        ours, theirs = Duplex(self, here, there), Duplex(self, there, here)
        ours.peer, theirs.peer = theirs, ours
        return ours, theirs

    def block(self, source, target):
        """Nothing from `source` arrives at `target`, until `heal`."""
        self._parted.add((target, source))


class MemoryTransport:
    """The `Transport` of one life of one node."""

    def __init__(self, network, host):
        self._network, self._host = network, host
        self.is_dead = False

    async def dial(self, member):
        network, hosts = self._network, (self._host, member.host)
        await trio.sleep(network.dice.choice([0, 0.001]))
        while self.is_dead or network.is_parted(*hosts) or network.is_parted(*hosts[::-1]):  # noqa: ASYNC110
            await trio.sleep(0.5)
        if (accept := network.listeners.get((member.host, PORT))) is None:
            raise PeerGoneError("nothing listens there")
        ours, theirs = network.pair((self._host, 0), (member.host, PORT))
        accept(theirs)
        return ours

    async def accept(self, answer):
        async with trio.open_nursery() as nursery:
            if not self.is_dead:
                self._network.listeners[self._host, PORT] = lambda stream: nursery.start_soon(answer, stream)
            try:
                await trio.sleep_forever()
            finally:
                self._network.listeners.pop((self._host, PORT), None)

    async def unwrap(self, stream, take):
        stream.is_unwrapped = True
        take(stream)

    def pair(self):
        return self._network.pair((self._host, 0), (self._host, 0))
