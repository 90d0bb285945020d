"""Reading and writing bulk data without stalling the event loop, which has heartbeats to send."""

import codecs
import fcntl
import os
import select
import stat
import termios
from typing import Final

import trio

_READ_BYTES: Final = 2**19
_POLL_SECONDS: Final = 0.01
_DRAIN_SECONDS: Final = 2.0
_LINGER_SECONDS: Final = 0.1


class InputError(Exception):
    """The input cannot be published."""


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            select.select([descriptor], [], [])


def _write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


async def write_all(descriptor: int, data: bytes) -> None:
    if data:
        await trio.to_thread.run_sync(_write, descriptor, data, abandon_on_cancel=True)


def _is_pipe(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode)


async def watch_pipe(descriptor: int) -> None:
    """Raise BrokenPipeError as soon as a pipe's reader leaves, even if nothing is being written."""
    if _is_pipe(descriptor):
        poller = select.poll()
        poller.register(descriptor, select.POLLERR | select.POLLHUP)
        await trio.to_thread.run_sync(poller.poll, abandon_on_cancel=True)
        raise BrokenPipeError


async def linger(descriptor: int) -> None:
    """Give a pipe's reader time to leave early. Output that fits in the pipe is written whether or not it is read."""
    if _is_pipe(descriptor):
        with trio.move_on_after(_DRAIN_SECONDS):
            while any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))):  # noqa: ASYNC110
                await trio.sleep(_POLL_SECONDS)
        await trio.sleep(_LINGER_SECONDS)


class LineReader:
    """Gives lines in blocks, as they arrive, less their LF or CRLF and a leading byte-order mark."""

    def __init__(self, descriptor: int, line_bytes_max: int) -> None:
        self.bytes_read = 0
        self.lines_read = 0
        self._descriptor = descriptor
        self._line_bytes_max = line_bytes_max
        self._partial = bytearray()
        self._ended = False

    async def read(self) -> list[bytes]:
        """Return at least one line, or none at the end."""
        while not self._ended:
            if len(self._partial) > self._line_bytes_max:
                raise InputError(
                    f"Line {self.lines_read + 1} is longer than {self._line_bytes_max:,} bytes, "
                    "so its message is larger than the broker takes."
                )
            block = await trio.to_thread.run_sync(_read, self._descriptor, abandon_on_cancel=True)
            self.bytes_read += len(block)
            self._ended = not block
            if block and b"\n" not in block:
                self._partial += block
                continue
            data = bytes(self._partial) + block
            if not self.lines_read:
                data = _without_mark(data)
            lines = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).split(b"\n")
            if block or not data:
                self._partial[:] = lines.pop()
            self.lines_read += len(lines)
            return lines
        return []


def _without_mark(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise InputError("The input is UTF-16 or UTF-32, whose lines cannot be split as bytes: convert it to UTF-8.")
    return data.removeprefix(codecs.BOM_UTF8)
