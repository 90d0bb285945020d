"""The socket under a client's connection, whatever its protocol: a reading task, a writing task and heartbeats."""

import math
import os
import ssl
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

from .errors import ClientError
from .tasks import Signal

GOODBYE_SECONDS: Final = 2.0
_RECEIVE_BYTES: Final = 2**18


class Duplex(trio.abc.AsyncResource):
    """Start `run` in a task. Once `failure` is set the connection is dead, and whatever waits on it raises that."""

    def __init__(self, stream: trio.abc.Stream, heartbeat_frame: bytes) -> None:
        self.failure: ClientError | None = None
        self.changed = Signal()
        self.on_failure: Callable[[], None] | None = None
        self._heartbeat_seconds = math.inf
        self._heartbeat_frame = heartbeat_frame
        self._stream = stream
        self._scope = trio.CancelScope()
        self._outbox: list[bytes] = []
        self._writable = Signal()
        self._is_paused = False

    @abstractmethod
    def lose(self, reason: str) -> ClientError:
        """Call `fail` with an error that names the broker."""

    @abstractmethod
    def _received(self, data: bytes | bytearray) -> None:
        """Act on bytes from the broker, split anywhere. A `ClientError` ends the connection."""

    def _may_read(self) -> bool:
        return not self._is_paused

    def send(self, frames: bytes) -> None:
        """The caller bounds how much it queues."""
        if self.failure is None:
            self._outbox.append(frames)
            self._writable.notify()

    def pause(self, is_paused: bool) -> None:
        """Stop or resume reading."""
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self.changed.notify()

    def fail(self, error: ClientError) -> ClientError:
        """End the connection, and return the first reason given for that."""
        if self.failure is None:
            self.failure = error
            self._outbox.clear()
            self._scope.cancel()
            self.changed.notify()
            if self.on_failure:
                self.on_failure()
        return self.failure

    async def run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read()
        finally:
            self.lose("this end closed the connection")
            await trio.aclose_forcefully(self._stream)

    async def _write(self) -> None:
        # The reader reports a broken socket, because the broker's reason may still be waiting there.
        with suppress(trio.BrokenResourceError):
            while True:
                with trio.move_on_after(self._heartbeat_seconds / 2):
                    await self._writable.until(lambda: self._outbox)
                data = b"".join(self._outbox) or self._heartbeat_frame
                self._outbox.clear()
                await self._stream.send_all(data)

    async def _read(self) -> None:
        try:
            while self.failure is None:
                if self._is_paused:
                    await self.changed.until(self._may_read)
                data = None
                with trio.move_on_after(self._heartbeat_seconds * 2):
                    data = await self._stream.receive_some(_RECEIVE_BYTES)
                if not data:
                    self.lose("it stopped sending heartbeats" if data is None else "it closed the connection")
                    return
                self._received(data)
        except trio.BrokenResourceError as error:
            self.lose(failure_reason(error))
        except ClientError as error:
            self.fail(error)


def failure_reason(error: BaseException) -> str:
    while cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = cause
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'verify_message', None) or error.reason or error.strerror})"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or "the connection broke"
