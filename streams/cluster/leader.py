"""One term as a store's leader: ships its rounds, and says when each is committed.

| Rule | What it gives |
|---|---|
| A round is committed once every in-sync replica has synced it | any of them can lead next |
| A replica is waited for from before it is added until after it is removed | the same, whatever became of a swap |
| A leader writes nothing until every in-sync replica is level with it | in-sync replicas never diverge |
| If one of them is ahead, that one is made the leader | none of them ever cuts its tail |
| The set never shrinks below the quorum | commits stop, rather than rest on too few disks |
"""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Final

import msgspec
import trio

from ...segments.changes import Replace
from ...segments.round import Round
from ...segments.segment import Segment, segment_from
from ..commit import Committer
from ..turns import Signal
from .errors import DeposedError, EtcdError, PeerLostError
from .feed import Feed, Outbound
from .history import START, Stamp, includes, stamp_of, stamp_round
from .messages import Ack, Cut, Follow, Refusal, Shipment, frame
from .peers import Channel, cause_of
from .placing import choose_replicas, live_plan
from .registry import Registry
from .rounds import needs_journal, parts_of
from .settings import ClusterSettings
from .view import Placement, store_key

_logger = logging.getLogger(__name__)

_SHARE_POLL_SECONDS: Final = 0.02
_SLOW_REST: Final = 5
"""A follower that held up a round is left out for this many times as long."""


class Leader:
    def __init__(self, number: int, settings: ClusterSettings, registry: Registry) -> None:
        self.number = number
        self.placement = registry.view.stores[number]
        self.ended = trio.Event()
        self.successor: str | None = None
        self.is_deposed = False
        """Nothing more can be committed. Otherwise a term that has ended commits what is pending."""
        self.is_established = False
        self.sequence = 0
        """Of the last committed round."""
        self.acked: dict[str, int] = {}
        """By identity, how far each follower has synced this term's history."""
        self.feeds: dict[str, Feed] = {}
        self._settings = settings
        self._registry = registry
        self._commits: Committer | None = None
        self._in_flight: Outbound | None = None
        self._waiting_since = self._began = trio.current_time()
        self._awaited = self._followers(self.placement.in_sync)
        self._lost: set[str] = set()
        self._resting_until: dict[str, float] = {}
        self._short_since: float | None = None
        self._progress, self._review = Signal(), Signal()

    async def establish(self, commits: Committer) -> None:
        """Take part in the store's rounds, and wait until every in-sync replica is level with this one."""
        self._commits, commits.replication = commits, self
        commits.store.state.epoch = self.placement.epoch
        self.sequence = (stamp_of(commits.store.state) or START).sequence
        self._waiting_since = self._began = trio.current_time()
        self._registry.notify()
        await self._await_replicas(self.sequence)
        self.is_established = True

    @property
    def is_open(self) -> bool:
        """Whether followers can be served."""
        return self._commits is not None and not self.is_deposed

    @property
    def is_stuck(self) -> bool:
        """Whether it waits for a replica that it can neither reach nor do without."""
        return self._short_since is not None

    def end(self, reason: str, successor: str | None = None, *, is_deposed: bool = True) -> None:
        if not self.ended.is_set():
            _logger.warning("This node stops leading store %d: %s.", self.number, reason)
            self.successor = successor
            self.ended.set()
        if is_deposed or not self.is_established:
            self.close()

    def close(self) -> None:
        self.is_deposed = True
        self._progress.set()
        for feed in self.feeds.values():
            feed.scope.cancel()

    # As the store's `Replication`.

    def seal(self, always_journal: bool) -> Round:
        assert self._commits is not None
        store = self._commits.store
        if self._registry.has_lapsed():  # After a pause, this can run before the timer that would notice.
            self.end("its lease has lapsed")
        if self.is_deposed:
            raise DeposedError
        if not needs_journal(store.pending):
            return store.seal(always_journal)
        stamp_round(store, Stamp(self.placement.epoch, sequence := self.sequence + 1))
        sealed = store.seal()
        files = [file for change in sealed.changes if type(change) is Replace and (file := _new_file(change))]
        data = frame(Shipment(sequence, sealed.issued), parts_of(sealed, store.state))
        self._in_flight, self._waiting_since = Outbound(sequence, data, files), trio.current_time()
        for feed in self.feeds.values():
            feed.add(self._in_flight)
        return sealed

    async def commit(self, write: Callable[[], Awaitable[float]]) -> float:
        if (in_flight := self._in_flight) is None:
            return await write()
        for _ in range(2):  # Let the feeds send first: the write may block the loop.
            await trio.lowlevel.checkpoint()
        seconds = await write()
        self._waiting_since = trio.current_time()
        await self._await_replicas(in_flight.sequence)
        self.sequence, self._in_flight = in_flight.sequence, None
        return seconds

    async def share(self, change: Replace) -> None:
        if file := _new_file(change):
            for feed in self.feeds.values():
                feed.add_file(file)
            while any(feed.is_sending(file) for feed in self.feeds.values()):  # noqa: ASYNC110
                await trio.sleep(_SHARE_POLL_SECONDS)

    async def _await_replicas(self, sequence: int) -> None:
        while not self.is_deposed:
            gating = [feed.identity for feed in self.feeds.values() if feed.gates_since is not None]
            if all(self.acked.get(identity, -1) >= sequence for identity in (*self._awaited, *gating)):
                return
            await self._progress.wait()
        raise DeposedError

    # Followers.

    async def serve(self, channel: Channel, request: Follow) -> None:
        assert self._commits is not None
        name, stamp, state = channel.peer, request.stamp, self._commits.store.state
        is_in_sync = self.placement.in_sync.get(name) == request.identity
        if name not in self.placement.replicas:
            return await channel.send(Refusal("this node is not among the store's replicas"))
        if not is_in_sync and not self.is_stuck and trio.current_time() < self._resting_until.get(name, 0):
            return await channel.send(Refusal("this node was too slow a moment ago"))
        feed = Feed(self._commits, channel, request.identity, self._take_ack)
        if self._in_flight is not None and stamp == (self.placement.epoch, self._in_flight.sequence):
            feed.resume(None)
        elif stamp is not None and stamp == stamp_of(state):
            feed.resume(self._in_flight)
        elif stamp is not None and not includes(state, stamp):
            if is_in_sync and not self.is_established:
                return self.end(f"node {name} has a later round", name)
            return await channel.send(Cut())
        if earlier := self.feeds.get(name):
            earlier.scope.cancel()
        self.feeds[name] = feed
        try:
            with feed.scope:
                await feed.run(lambda: self._in_flight)
        except* PeerLostError as errors:
            _logger.warning("Store %d lost its follower %s: %s.", self.number, name, cause_of(errors))
        finally:
            self._lost.add(feed.identity)
            if self.feeds.get(name) is feed:
                del self.feeds[name]
            self._progress.set()
            self._review.set()
            if feed.shortage:
                self._registry.notify()
        return None

    def _take_ack(self, feed: Feed, ack: Ack) -> None:
        self.acked[feed.identity] = ack.sequence
        self._progress.set()
        if feed.identity not in self._awaited:
            self._review.set()
        if feed.shortage != ack.shortage:
            feed.shortage = ack.shortage
            self._registry.notify()

    # The in-sync set.

    async def supervise(self) -> None:
        """Keep the placement true until cancelled, and end the term when it cannot go on."""
        watchers = self._registry.watchers
        watchers.add(self._view_changed)
        try:
            self._view_changed()
            await self._registry.until(lambda: self._commits)
            while not self.is_deposed:
                self._drop_laggards()
                if (wanted := self._wanted()) != self.placement or self._awaited != self._followers(wanted.in_sync):
                    await self._propose(wanted)
                self._end_if_stuck()
                with trio.move_on_after(self._settings.beat_seconds / 2):
                    await self._review.wait()
        finally:
            watchers.discard(self._view_changed)
            self.close()  # Or a commit, which is shielded, could wait for ever.

    def _view_changed(self) -> None:
        current = self._registry.view.stores.get(self.number)
        if current is None or (current.epoch, current.leader) != (self.placement.epoch, self.placement.leader):
            self.end("another node has taken over")
        elif not self._registry.is_connected:
            self.end("it is cut off from etcd")
        else:
            self.placement = current
            self._review.set()

    def _drop_laggards(self) -> None:
        if self._in_flight is None:
            return
        now, patience = trio.current_time(), self._settings.patience_seconds
        for feed in list(self.feeds.values()):
            is_awaited = self.acked.get(feed.identity, -1) < self._in_flight.sequence
            if (
                is_awaited
                and feed.gates_since is not None
                and now > max(feed.gates_since, self._waiting_since) + patience
            ):
                _logger.warning("Node %s took over %.1f s for a round of store %d.", feed.name, patience, self.number)
                self._resting_until[feed.name] = now + _SLOW_REST * patience
                feed.scope.cancel()

    def _failing(self) -> list[str]:
        """The in-sync replicas that are not worth waiting for."""
        is_early = trio.current_time() < self._began + self._settings.patience_seconds

        def is_failing(name: str, identity: str) -> bool:
            if (feed := self.feeds.get(name)) is not None:
                return feed.identity != identity
            return not is_early or identity in self._lost or name not in self._registry.view.alive

        followers = self.placement.in_sync.items()
        return [name for name, identity in followers if name != self._settings.node and is_failing(name, identity)]

    def _wanted(self) -> Placement:
        current, view = self.placement, self._registry.view
        replicas = choose_replicas(view, self.number, self._settings.replicas)
        level = {
            feed.name: feed.identity
            for feed in self.feeds.values()
            if feed.gates_since is not None and self.acked[feed.identity] >= self.sequence and feed.name in replicas
        }
        unwanted = {*self._failing(), *(name for name in current.in_sync if name not in replicas)}
        in_sync = {name: identity for name, identity in current.in_sync.items() if name not in unwanted} | level
        if len(in_sync) < min(self._settings.quorum, len(current.in_sync)):
            in_sync = current.in_sync | level
        plan = live_plan(view, self.number)
        if plan[:1] == (current.leader,) and set(plan) == set(replicas) == set(in_sync):
            plan = ()
        return msgspec.structs.replace(current, replicas=replicas, in_sync=dict(sorted(in_sync.items())), plan=plan)

    async def _propose(self, wanted: Placement) -> None:
        # A swap that got no answer may yet take effect, until a later one has succeeded.
        self._awaited |= self._followers(wanted.in_sync)
        key, earlier = store_key(self.number), self.placement
        with contextlib.suppress(EtcdError):
            if await self._registry.swap(self._registry.view.revisions(key), {key: wanted}):
                self._awaited = self._followers(wanted.in_sync)
                self._progress.set()
                if wanted.in_sync != earlier.in_sync:
                    _logger.info("Store %d is in sync on %s.", self.number, ", ".join(wanted.in_sync))

    def _end_if_stuck(self) -> None:
        failing, now = self._failing(), trio.current_time()
        if not failing:
            self._short_since = None
            return
        self._short_since = self._short_since or now
        if now < self._short_since + self._settings.patience_seconds / 2:
            return
        # It may be this node that is cut off. Each tries in turn, and one that reaches a quorum stays.
        others = sorted((name for name in failing if name in self._registry.view.alive), key=self._turn_of)
        is_mending = any(feed.gates_since is None for feed in self.feeds.values())
        successor = others[0] if others and not is_mending and others[0] not in self.feeds else None
        if self.is_established or successor:
            self.end(f"too few replicas are in sync without {', '.join(failing)}", successor)

    def _turn_of(self, name: str) -> tuple[bool, str]:
        return name < self._settings.node, name

    def _followers(self, in_sync: dict[str, str]) -> set[str]:
        return {identity for name, identity in in_sync.items() if name != self._settings.node}


def _new_file(change: Replace) -> Segment | None:
    new = change.new
    return segment_from(change.log_id, new) if new is not None and new.revision != change.revision else None
