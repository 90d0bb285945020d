"""etcd in memory. A call can be slow, get no answer, or take effect long after its caller has given up."""

import contextlib

import trio
from trio.lowlevel import ParkingLot

from tailrace.streams.cluster.errors import EtcdError
from tailrace.streams.cluster.etcd import Entry, Reading

HOST = "etcd"
CALL_SECONDS = 1.0
LAPSE_CHECK_SECONDS = 0.5


class MemoryEtcd:
    def __init__(self, world):
        self.world = world
        self.revision = 1
        self.entries = {}
        self.leases = {}
        """For each, its seconds, its deadline and its keys."""
        self.is_up = True
        self.flaky_share = 0.0
        self.written = ParkingLot()
        self._granted = 0

    async def run(self):
        async with trio.open_nursery() as self.nursery:
            while True:
                await trio.sleep(LAPSE_CHECK_SECONDS)
                for lease, (_, deadline, _) in list(self.leases.items()):
                    if not self.is_up:
                        self.renew(lease)  # As a newly elected leader does with all leases.
                    elif deadline < trio.current_time():
                        self.revoke(lease)

    def read(self):
        return Reading(self.revision, dict(self.entries))

    def swap(self, expected, writes, lease=0):
        has_won = all(self.entries.get(key, Entry(b"", 0)).revision == wanted for key, wanted in expected.items())
        if has_won:
            if lease and lease not in self.leases:
                raise EtcdError("requested lease not found")
            self.revision += 1
            for key, value in writes.items():
                for number, (_, _, keys) in self.leases.items():
                    (keys.add if number == lease else keys.discard)(key)
                self.entries.pop(key, None)
                if value is not None:
                    self.entries[key] = Entry(value, self.revision)
            self.written.unpark_all()
        return has_won, self.read()

    def grant(self, seconds):
        self._granted += 1
        self.leases[self._granted] = [seconds, trio.current_time() + seconds, set()]
        return self._granted

    def renew(self, lease):
        if found := self.leases.get(lease):
            found[1] = trio.current_time() + found[0]
        return bool(found)

    def revoke(self, lease):
        if lease in self.leases:
            self.swap({}, dict.fromkeys(sorted(self.leases.pop(lease)[2])))


class EtcdClient:
    """The `Agreement` of one life of one node."""

    def __init__(self, etcd, host):
        self._etcd, self._host, self._dice = etcd, host, etcd.world.dice
        self.is_dead = False

    async def read(self):
        return await self._call(self._etcd.read)

    async def swap(self, expected, writes, lease=0):
        return await self._call(lambda: self._etcd.swap(expected, writes, lease))

    async def grant(self, seconds):
        return await self._call(lambda: self._etcd.grant(seconds))

    async def renew(self, lease):
        return await self._call(lambda: self._etcd.renew(lease))

    async def revoke(self, lease):
        return await self._call(lambda: self._etcd.revoke(lease))

    async def watch(self, changed):
        while self._passes(HOST, self._host):
            changed()
            await self._etcd.written.park()

    def _passes(self, source, target):
        return self._etcd.is_up and not self.is_dead and not self._etcd.world.network.is_parted(target, source)

    async def _call(self, action):
        dice, etcd = self._dice, self._etcd
        await trio.sleep(dice.choice([0, 0.002, 0.03]))
        if self._passes(self._host, HOST):
            if dice.random() < etcd.flaky_share:
                etcd.nursery.start_soon(self._do_late, action, dice.choice([0, 0.5, 1.5, 4]))
            else:
                result = action()
                await trio.sleep(dice.choice([0, 0.002, 0.03]))
                if self._passes(HOST, self._host):
                    return result
        await trio.sleep(CALL_SECONDS)
        raise EtcdError("etcd did not answer")

    async def _do_late(self, action, seconds):
        await trio.sleep(seconds)
        with contextlib.suppress(EtcdError):
            action()
