"""What a producer and a subscription share: a connection to one stream's leader that is kept alive."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final, Self

import trio

from ...protocol.stream import commands as c
from .connection import Connection
from .dialer import Dialer, Outage
from .errors import ClientError, ConnectionLostError, StreamNotFoundError
from .tasks import Signal

# A connection that lasts this long has ended the outage, even if no message has moved.
_STEADY_SECONDS: Final = 2.0


class Attachment(ABC):
    def __init__(self, dialer: Dialer, stream: str, action: str, changed: Signal) -> None:
        self.stream = stream
        self._dialer = dialer
        self._action = action
        self._changed = changed
        self.failure: ClientError | None = None
        self._connection: Connection | None = None  # Set while attached.
        self._ever_attached = False
        self._outage = Outage(dialer.retry_seconds)
        self._scope = trio.CancelScope()
        self._stopped = trio.Event()

    @abstractmethod
    async def _attach(self, connection: Connection) -> None:
        """Set up on a new connection."""

    @abstractmethod
    async def _serve(self, connection: Connection) -> None:
        """Work until the connection fails, and raise its failure, or return when there is no more to do."""

    @abstractmethod
    def _command(self, connection: Connection, command: c.Command) -> None:
        """Handle a command that the broker sent unasked."""

    async def _detach(self, connection: Connection) -> None:
        await connection.aclose()

    async def __aenter__(self) -> Self:
        self._dialer.nursery.start_soon(self._run)
        try:
            await self._until(lambda: self._ever_attached)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._scope.cancel()
        with trio.CancelScope(shield=True):
            await self._stopped.wait()

    async def _until(self, condition: Callable[[], object]) -> None:
        await self._changed.until(lambda: self.failure or condition())
        if self.failure and not condition():
            raise self.failure

    async def _wait_on(self, connection: Connection, condition: Callable[[], object]) -> None:
        await self._changed.until(lambda: connection.failure or condition())
        if connection.failure and not condition():
            raise connection.failure

    async def _run(self) -> None:
        try:
            with self._scope:
                while True:
                    try:
                        await self._session()
                        return
                    except ConnectionLostError as error:
                        await self._outage.pause(error)
            self.failure = ClientError(f"Cannot {self._action} stream {self.stream!r}: its `async with` has ended.")
        except StreamNotFoundError as error:
            deleted = StreamNotFoundError(f"Stream {self.stream!r} was deleted while it was in use.", error.code)
            self.failure = deleted if self._ever_attached else error
        except ClientError as error:
            self.failure = error
        finally:
            self._stopped.set()
            self._changed.notify()

    async def _session(self) -> None:
        connection = await self._dialer.leader(self.stream, self._action)

        def dispatch(command: c.Command) -> None:
            if isinstance(command, c.MetadataUpdate):
                connection.fail(ConnectionLostError(f"Stream {self.stream!r} is no longer available."))
            else:
                self._command(connection, command)

        connection.on_command = dispatch
        connection.on_failure = self._changed.notify
        began = trio.current_time()
        try:
            await self._attach(connection)
            self._connection, self._ever_attached = connection, True
            self._changed.notify()
            await self._serve(connection)
        finally:
            if self._connection and trio.current_time() - began > _STEADY_SECONDS:
                self._outage.end()
            self._connection = None
            await self._detach(connection)
