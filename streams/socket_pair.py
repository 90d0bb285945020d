"""A connection inside this process, which the listeners' fronts serve like any other."""

import socket
from typing import Any, Final

import trio

_BUFFER_BYTES: Final = 2**20


class InnerSocket(socket.socket):
    """One of a pair, which passes for a TCP socket. `number` stands for the port, to keep connections' names apart."""

    number = 0

    def getpeername(self) -> tuple[str, int]:
        return "127.0.0.1", self.number

    def getsockname(self) -> tuple[str, int]:
        return "127.0.0.1", 0

    def setsockopt(self, level: int, *rest: Any) -> None:
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *rest)


def socket_pair() -> tuple[InnerSocket, InnerSocket]:
    ours, theirs = (InnerSocket(fileno=each.detach()) for each in socket.socketpair())
    for each in (ours, theirs):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    return ours, theirs


def as_stream(sock: socket.socket) -> trio.SocketStream:
    return trio.SocketStream(trio.socket.socket(fileno=sock.detach()))
