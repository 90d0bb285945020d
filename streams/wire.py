"""One accepted socket: bytes in and out without blocking, through TLS if the listener has it."""

# Compiled with mypyc.

import logging
import selectors
import socket
import ssl
from collections.abc import Callable
from typing import Any, Final

import trio
from mypy_extensions import mypyc_attr

from .access import User
from .budget import Budget
from .replication import Relay, TlsFacts
from .turns import Turns

_logger = logging.getLogger(__name__)

READ_BYTES: Final = 256 * 1024
CONGESTED_BYTES: Final = 512 * 1024
"""Deliveries stop while this much waits to be sent."""
_PARTS_PER_SEND_MAX: Final = 512
_BASE_BYTES: Final = 8 * 1024
_TLS_BYTES: Final = 64 * 1024
"""Roughly what a connection costs while it is idle, and what TLS adds."""
_RECORD_BYTES: Final = 16 * 1024
_TLS_READ_BYTES: Final = READ_BYTES - 2 * _RECORD_BYTES
"""Leaves room to decrypt into the same buffer, along with a record that an earlier read began."""
_ENCRYPT_BYTES: Final = 128 * 1024
"""At a time, as the socket takes it. It stays in the processor's cache, and the peer decrypts meanwhile."""
_LINGER_SECONDS: Final = 3.0
_READ: Final = selectors.EVENT_READ
_WRITE: Final = selectors.EVENT_WRITE


@mypyc_attr(allow_interpreted_subclasses=True)
class Receiver:
    """What a wire reports to."""

    def received(self, data: memoryview) -> None:
        """`data` is valid only during the call."""
        raise NotImplementedError

    def drained(self) -> None:
        """The wire is no longer congested."""

    def ended(self) -> None:
        """Nothing more will be received."""

    def tick(self, now: float) -> None:
        """Called about twice a second."""

    def held_bytes(self) -> int:
        """The memory that it holds for its peer, for the `Budget`."""
        return 0

    def close(self, reason: str) -> None:
        """Close from the broker's side, telling the peer why."""


class Wire:
    def __init__(
        self,
        sock: socket.socket,
        tls: ssl.SSLContext | None,
        selector: selectors.BaseSelector,
        turns: Turns,
        scratch: memoryview,
        budget: Budget,
        gone: Callable[[Wire], object],
    ) -> None:
        self.peer_address: tuple[str, int] = sock.getpeername()[:2]
        self.local_address: tuple[str, int] = sock.getsockname()[:2]
        self.receiver: Receiver | None = None
        self.vouched: User | None = None
        """Set if the other end is a link inside this broker, which acts as this user with no password."""
        self.relay: Relay | None = None
        """Set if the other end is a node of the cluster, which passes a client's connection on."""
        self.bytes_received = 0
        self.bytes_sent = 0
        self.queued_bytes = 0
        self._socket = sock
        self._selector = selector
        self._turns = turns
        self._scratch = scratch
        self._budget = budget
        self._gone = gone
        self.is_shed = False
        """The budget has no room for it: it closes as the turn ends, and must take no more memory until then."""
        self._gathered: list[Any] = []
        self._gathered_bytes = 0
        self._unencrypted: list[Any] = []
        """It follows `_unsent`, which is empty only if this is."""
        self._unsent: list[Any] = []
        self._events = 0
        self._is_reading = True
        self._at_end = False
        self._is_broken = False
        self._is_closed = False
        self._was_congested = False
        self._linger_deadline = 0.0
        self._tls_in: ssl.MemoryBIO | None = None
        self._tls_out: ssl.MemoryBIO | None = None
        self.tls: ssl.SSLObject | None = None
        if tls is not None:
            tls.sni_callback = _note_server_name
            self._tls_in, self._tls_out = ssl.MemoryBIO(), ssl.MemoryBIO()
            self.tls = tls.wrap_bio(self._tls_in, self._tls_out, server_side=True)
        self._watch()

    @property
    def server_name(self) -> str | None:
        """The host name that the client asked for in the TLS handshake."""
        return getattr(self.tls, "server_name", None)

    @property
    def tls_facts(self) -> TlsFacts | None:
        """Of the client's own connection, if that has TLS."""
        if self.relay is not None:
            return self.relay.tls
        return None if self.tls is None else TlsFacts(self.tls.getpeercert(), self.tls.cipher())

    def send(self, data: bytes | memoryview) -> None:
        """Queue bytes. All that is queued in one turn leaves in one system call, as the turn ends."""
        if self._is_broken:
            return
        if not self._gathered:
            self._turns.soon(self.flush)
        self._gathered.append(data)
        self._gathered_bytes += len(data)
        self.queued_bytes += len(data)
        if self.queued_bytes >= CONGESTED_BYTES:
            self._was_congested = True
            self._budget.grew(len(data))

    def flush(self) -> None:
        if self._gathered:
            is_waiting = bool(self._unsent)
            self._line_up()
            if not is_waiting:
                self._write()

    def _line_up(self) -> None:
        parts = self._gathered
        # Copying lets go of the records that these are views of, which may be far larger. A turn that congests the
        # wire by itself is spared that, since nothing is delivered after it until most of it has left.
        if (self._unsent and self._gathered_bytes < CONGESTED_BYTES) or len(parts) > _PARTS_PER_SEND_MAX:
            parts = [b"".join(parts)]
        self._gathered, self._gathered_bytes = [], 0
        (self._unsent if self.tls is None else self._unencrypted).extend(parts)

    def set_reading(self, is_reading: bool) -> None:
        self._is_reading = is_reading
        self._watch()

    def close(self) -> None:
        """Send what is queued, then close. The receiver hears no more."""
        if self.receiver is None:
            return
        self.receiver = None
        self._line_up()
        while self._unencrypted:
            self._encrypt_some()
        if self.tls is not None and not self._is_broken:
            try:
                self.tls.unwrap()
            except ssl.SSLError:
                self._queue_tls_output()  # It wants the peer's goodbye too, which is not worth waiting for.
        # Closing with input unread would reset the connection, and the peer could lose our last words.
        self._linger_deadline = trio.current_time() + _LINGER_SECONDS
        self._is_reading = True
        self._write()

    def abort(self) -> None:
        if not self._is_closed:
            self._break()
            self._at_end = self._is_closed = True
            self._watch()
            self._socket.close()
            self._gone(self)

    def drop(self) -> None:
        """Close at once, without a word."""
        if self.receiver is not None:
            self.receiver.close("it was dropped to make room")
        self.abort()

    def held_bytes(self) -> int:
        if self.is_shed:
            return 0
        size = _BASE_BYTES + (0 if self.tls is None else _TLS_BYTES) + (0 if self._is_broken else self.queued_bytes)
        return size if self.receiver is None else size + self.receiver.held_bytes()

    def shed(self, reason: str) -> None:
        self.is_shed = True
        if self.queued_bytes >= CONGESTED_BYTES:  # The peer is not reading, so it would never hear why.
            self._break()
        self._turns.soon(lambda: self._end_shed(reason))

    def _end_shed(self, reason: str) -> None:
        _logger.warning("Closing the connection from %s:%d: %s", self.peer_address[0], self.peer_address[1], reason)
        if self.receiver is not None:
            self.receiver.close(reason)
        if self._unsent or self._is_broken:
            self.abort()

    def tick(self, now: float) -> None:
        if self.receiver is not None:
            self.receiver.tick(now)
        elif now >= self._linger_deadline:
            self.abort()

    def ready(self, events: int) -> None:
        if events & _WRITE and self._unsent:
            self._write()
        if events & self._events & _READ:  # It may have stopped reading since the selector was asked.
            self._read()

    def _read(self) -> None:
        try:
            size: int = self._socket.recv_into(self._scratch, READ_BYTES if self.tls is None else _TLS_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        self.bytes_received += size
        if size == 0:
            self._end()
        elif self.receiver is not None:
            if self.tls is None:
                self.receiver.received(self._scratch[:size])
            else:
                self._decrypt(self.tls, size)
            self._budget.grew(size)

    def _end(self) -> None:
        self._at_end = True
        self._watch()
        if self.receiver is not None:
            self.receiver.ended()
        elif not self._unsent:
            self.abort()

    def _write(self) -> None:
        unsent = self._unsent
        try:
            while unsent or self._encrypt_some():
                parts = unsent if len(unsent) <= _PARTS_PER_SEND_MAX else unsent[:_PARTS_PER_SEND_MAX]
                sent: int = self._socket.send(parts[0]) if len(parts) == 1 else self._socket.sendmsg(parts)
                self.bytes_sent += sent
                self.queued_bytes -= sent
                if _drop_front(unsent, sent) < len(parts):
                    break
            if self.receiver is None and not unsent and not self._is_closed:
                self._socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._break()
            if not self._is_reading and not self._at_end:
                self._turns.soon(self._end)  # Otherwise reading finds the end, after whatever arrived before it.
        self._watch()
        if self.receiver is None:
            if self._at_end and not self._unsent:
                self.abort()
        elif self._was_congested and self.queued_bytes < CONGESTED_BYTES // 2:
            self._was_congested = False
            self.receiver.drained()

    def _break(self) -> None:
        # It counts as congested for good, so that nothing more is delivered to it.
        self._is_broken = True
        self._gathered, self._unencrypted, self._unsent = [], [], []
        self.queued_bytes = CONGESTED_BYTES

    def _watch(self) -> None:
        events = (_READ if self._is_reading and not self._at_end else 0) | (_WRITE if self._unsent else 0)
        if events == self._events:
            return
        if not events:
            self._selector.unregister(self._socket)
        elif self._events:
            self._selector.modify(self._socket, events, self)
        else:
            self._selector.register(self._socket, events, self)
        self._events = events

    def _encrypt_some(self) -> bool:
        """Return whether that gave anything to send."""
        if self.tls is None or not self._unencrypted:
            return False
        parts: list[Any] = []
        room = _ENCRYPT_BYTES
        for part in self._unencrypted:
            if len(part) >= room:
                parts.append(memoryview(part)[:room])
                break
            parts.append(part)
            room -= len(part)
        data = parts[0] if len(parts) == 1 else b"".join(parts)
        _drop_front(self._unencrypted, len(data))
        self.queued_bytes -= len(data)
        try:
            self.tls.write(data)
        except ssl.SSLError:
            self._break()
            return False
        return self._queue_tls_output()

    def _decrypt(self, tls: Any, size: int) -> None:
        assert self._tls_in is not None
        scratch = self._scratch
        self._tls_in.write(scratch[:size])
        filled = 0
        is_over = True
        try:
            while count := tls.read(_RECORD_BYTES, scratch[filled:]):
                filled += count
        except ssl.SSLWantReadError:
            is_over = False
        except ssl.SSLZeroReturnError:
            pass
        except ssl.SSLError as error:
            _logger.warning("TLS failed with %s:%d: %s", self.peer_address[0], self.peer_address[1], error.reason)
        if self._queue_tls_output():
            self._write()
        if filled and self.receiver is not None:
            self.receiver.received(scratch[:filled])
        if is_over:
            self._end()

    def _queue_tls_output(self) -> bool:
        assert self._tls_out is not None
        data = self._tls_out.read()
        if data and not self._is_broken:
            self._unsent.append(data)
            self.queued_bytes += len(data)
            if self.queued_bytes >= CONGESTED_BYTES:  # What TLS adds can take it there.
                self._was_congested = True
        return bool(data)


def _drop_front(parts: list[Any], size: int) -> int:
    """Remove the first `size` bytes, and return how many whole parts those were."""
    whole = 0
    while whole < len(parts) and len(parts[whole]) <= size:
        size -= len(parts[whole])
        whole += 1
    del parts[:whole]
    if size:
        parts[0] = memoryview(parts[0])[size:]
    return whole


def _note_server_name(tls: Any, name: str | None, context: object) -> None:
    tls.server_name = name
