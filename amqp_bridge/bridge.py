"""Queues on top of a broker: one `Bridge` serves every listener, link and API call."""

from collections import Counter
from collections.abc import Callable

from ..streams.access import User
from ..streams.broker import Broker
from ..streams.connection import Connection
from ..streams.vhost import VirtualHost
from ..streams.wire import Wire
from .host import Host
from .queues.queue import Queue
from .queues.reclaim import Reclaimer
from .session import Session


class Bridge:
    """Making one loads the queues, so do that before any listener accepts."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.fronts: dict[bytes, Callable[[Wire], Connection]] = {}
        """By their 8-byte header, the other protocols that share the AMQP port."""
        self._channels_by_user: Counter[str] = Counter()
        self._reclaimer = Reclaimer()
        self.hosts = {name: Host(vhost, self._reclaimer) for name, vhost in broker.vhosts.items()}
        broker.vhost_watchers.add(self._vhost_changed)
        broker.standstill.watchers.add(self._resume)
        broker.stop_watchers.add(self._close)
        broker.commits.turns.spawn(self._run)

    def session(self, vhost: VirtualHost, user: User) -> Session:
        """For a user who may enter the virtual host. Close it when its connection or request ends."""
        return Session(self.broker, self.hosts[vhost.name], user)

    def channel_opened(self, session: Session) -> None:
        """Count a channel, or a session of AMQP 1.0. Raises `NotAllowedError` at the user's limit."""
        self.broker.access.check_channel_limit(session.user, self._channels_by_user[session.user.name])
        self._channels_by_user[session.user.name] += 1
        session.vhost.tally.channels_opened += 1

    def channel_closed(self, session: Session) -> None:
        self._channels_by_user[session.user.name] -= 1

    @property
    def channel_count(self) -> int:
        return self._channels_by_user.total()

    def queues(self) -> list[Queue]:
        return [queue for host in self.hosts.values() for queue in host.queues.values()]

    async def _run(self) -> None:
        try:
            await self._reclaimer.run()
        finally:
            # Connections close next. That must not deliver, start a task or count as the last consumer leaving.
            for queue in self.queues():
                queue.dispatcher.stop()

    def _vhost_changed(self, vhost: VirtualHost, exists: bool) -> None:
        if exists:
            self.hosts[vhost.name] = Host(vhost, self._reclaimer)
        else:
            del self.hosts[vhost.name]

    def _resume(self) -> None:
        for queue in self.queues():
            queue.policy_changed()

    def _close(self) -> None:
        for queue in self.queues():
            queue.close()
