"""Finding the right broker, and getting back to it after an outage."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Final

import trio

from ...protocol.stream import commands as c
from .connection import Connection, open_connection
from .errors import ConnectionLostError, check
from .uri import Uri

log: Final = logging.getLogger("tailrace.client")

_PAUSE_SECONDS_MIN: Final = 0.05
_PAUSE_SECONDS_MAX: Final = 1.0


class Outage:
    """Paces the attempts to reconnect, and ends them after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: float | None = None

    def end(self) -> None:
        """Call this on progress. A mere connection is none: a broker may drop each one at once."""
        self._since = None

    async def pause(self, error: ConnectionLostError) -> None:
        """Wait until the next attempt is due, or raise if time is up."""
        if not self._seconds:
            raise error
        if self._since is None:
            self._since = trio.current_time()
            log.warning("%s Trying again for up to %g seconds.", error, self._seconds)
        lasted = trio.current_time() - self._since
        if lasted >= self._seconds:
            raise ConnectionLostError(f"{error} Gave up after {self._seconds:g} seconds.")
        await trio.sleep(min(max(lasted / 4, _PAUSE_SECONDS_MIN), _PAUSE_SECONDS_MAX))


class Dialer:
    def __init__(
        self, nursery: trio.Nursery, uri: Uri, tls: ssl.SSLContext | None, name: str, retry_seconds: float
    ) -> None:
        self.nursery = nursery
        self.uri = uri
        self.retry_seconds = retry_seconds
        self._tls = tls
        self._name = name
        self._others: dict[tuple[str, int], None] = {}

    async def _open(self, host: str, port: int) -> Connection:
        return await open_connection(self.nursery, replace(self.uri, host=host, port=port), self._tls, self._name)

    async def any_broker(self) -> Connection:
        """Connect to the URI's broker or, if it is down, to another of its cluster."""
        try:
            return await self._open(self.uri.host, self.uri.port)
        except ConnectionLostError:
            for address in list(self._others):
                try:
                    return await self._open(*address)
                except ConnectionLostError as error:
                    log.debug("%s", error)
            raise

    async def leader(self, stream: str, action: str) -> Connection:
        """Connect to the broker that leads `stream`."""
        connection = await self.any_broker()
        try:
            metadata = await connection.ask(c.Metadata(0, [stream]), c.MetadataResponse)
            found = metadata.streams[0] if metadata.streams else c.StreamMetadata(stream, c.Code.STREAM_DOES_NOT_EXIST)
            check(found.code, stream, action)
            others = {
                b.reference: (b.host, b.port) for b in metadata.brokers if (b.host, b.port) != connection.advertised
            }
            self._others.update(dict.fromkeys(others.values()))
            if found.leader not in others:
                return connection  # The address that was dialled is known to work; the advertised one is not.
            try:
                leader = await self._open(*others[found.leader])
            except ConnectionLostError:
                return connection  # Behind a load balancer. This node may serve; if not, the next attempt may.
        except BaseException:
            await connection.aclose()
            raise
        await connection.aclose()
        return leader

    async def persist[Result](self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Call `attempt` until it gets through without losing its connection."""
        outage = Outage(self.retry_seconds)
        while True:
            try:
                return await attempt()
            except ConnectionLostError as error:
                await outage.pause(error)
