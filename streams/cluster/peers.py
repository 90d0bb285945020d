"""Connections between nodes, on which each side has proved that it knows the cluster's secret."""

import contextlib
import hmac
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from random import Random
from typing import Final

import msgspec
import trio

from .errors import PeerLostError, PeerSilentError
from .messages import PREFIX, Beat, Greeting, Message, Proof, Refusal, checksum, decode_head, frame
from .view import VERSIONS, Member

_STRANGER_BYTES_MAX: Final = 1024
_READ_BYTES_MIN: Final = 64 * 1024
_READ_BYTES_MAX: Final = 2**20
_BEAT: Final = frame(Beat())
STREAM_ERRORS: Final = (trio.BrokenResourceError, trio.ClosedResourceError)

Dial = Callable[[Member], Awaitable[trio.abc.Stream]]
"""Raises `PeerLostError`."""


class Channel:
    """Messages to and from one peer. Every failure, and silence for `patience_seconds`, is a `PeerLostError`."""

    def __init__(self, stream: trio.abc.Stream, patience_seconds: float) -> None:
        self.stream = stream
        self.patience_seconds = patience_seconds
        self.peer = ""
        """Its name, once it has proved itself."""
        self.version = 0
        self._input = b""
        self._position = 0
        self._is_sending = False
        self._beat_sent: trio.Event | None = None

    async def send(self, message: Message, *parts: bytes) -> None:
        await self.send_frames(frame(message, [[part] for part in parts]))

    async def send_frames(self, data: bytes) -> None:
        """One task sends at a time, besides `keep_beating`."""
        self._is_sending = True
        if self._beat_sent is not None:
            await self._beat_sent.wait()
        await self._send(data)
        self._is_sending = False

    async def keep_beating(self) -> None:
        while True:
            await trio.sleep(self.patience_seconds / 6)
            if not self._is_sending:
                self._beat_sent = sent = trio.Event()
                await self._send(_BEAT)
                self._beat_sent = None
                sent.set()

    async def receive(self) -> tuple[Message, list[bytes]]:
        """The next message but a `Beat`, and its parts."""
        while True:
            head_size, crc = PREFIX.unpack(await self._read(PREFIX.size))
            head = await self._read(head_size)
            try:
                message, sizes = decode_head(head)
            except msgspec.DecodeError:
                raise PeerLostError("it sent something other than a node's message") from None
            if sizes and not self.peer:
                raise PeerLostError("it sent data before it proved itself")
            parts = [await self._read(size) for size in sizes]
            if checksum([head, *parts]) != crc:
                raise PeerLostError("a message fails its checksum")
            if isinstance(message, Refusal):
                raise PeerLostError(message.reason)
            if not isinstance(message, Beat):
                return message, parts

    async def expect[M: Message](self, kind: type[M]) -> M:
        message, _ = await self.receive()
        if not isinstance(message, kind):
            raise PeerLostError(f"it sent {type(message).__name__} in place of {kind.__name__}")
        return message

    async def _send(self, data: bytes) -> None:
        try:
            await self.stream.send_all(data)
        except STREAM_ERRORS as error:
            raise PeerLostError(f"the connection broke ({error.__cause__ or error})") from None

    async def _read(self, size: int) -> bytes:
        if size > _STRANGER_BYTES_MAX and not self.peer:
            raise PeerLostError("it sent something other than a node's message")
        pieces = []
        while (held := len(self._input) - self._position) < size:
            if held:
                pieces.append(self._input[self._position :])
                size -= held
            self._input, self._position = await self._receive_some(size), 0
        self._position += size
        pieces.append(self._input[self._position - size : self._position])
        return b"".join(pieces)

    async def _receive_some(self, wanted: int) -> bytes:
        try:
            with trio.move_on_after(self.patience_seconds):
                if data := await self.stream.receive_some(min(max(wanted, _READ_BYTES_MIN), _READ_BYTES_MAX)):
                    return bytes(data)
                raise PeerLostError("it closed the connection")
        except STREAM_ERRORS as error:
            raise PeerLostError(f"the connection broke ({error.__cause__ or error})") from None
        raise PeerSilentError(f"it was silent for {self.patience_seconds:.1f} s")


class Peers:
    def __init__(self, node: str, cluster: str, secret: str, dial: Dial, random: Random, patience: float) -> None:
        self.silences: Counter[str] = Counter()
        """How often each node has fallen silent while this one followed it."""
        self._node = node
        self._cluster = cluster
        self._secret = secret.encode()
        self._dial = dial
        self._random = random
        self._patience = patience

    async def connect(self, name: str, member: Member) -> Channel:
        """The caller closes the channel's stream."""
        with trio.move_on_after(self._patience):
            stream = await self._dial(member)
            try:
                channel = await self.greet(stream, is_caller=True)
                if channel.peer != name:
                    raise PeerLostError(f"node {channel.peer} answers at the address of {name}")
                return channel
            except BaseException:
                await trio.aclose_forcefully(stream)
                raise
        raise PeerSilentError(f"it did not answer within {self._patience:.1f} s")

    @contextlib.asynccontextmanager
    async def call(self, name: str, member: Member) -> AsyncIterator[Channel]:
        channel = await self.connect(name, member)
        try:
            yield channel
        finally:
            await trio.aclose_forcefully(channel.stream)

    async def greet(self, stream: trio.abc.Stream, is_caller: bool) -> Channel:
        """Each proof covers both greetings and the side that gives it, so none can be replayed or sent back.

        The caller proves itself first, so a stranger who calls gets nothing to guess the secret from.
        """
        channel = Channel(stream, math.inf)
        ours = Greeting(self._cluster, self._node, VERSIONS, self._random.randbytes(16))
        with trio.move_on_after(self._patience):
            await channel.send(ours)
            theirs = await channel.expect(Greeting)
            if theirs.cluster != self._cluster:
                raise PeerLostError("it belongs to another cluster")
            channel.version = min(VERSIONS[1], theirs.versions[1])
            if channel.version < max(VERSIONS[0], theirs.versions[0]):
                raise PeerLostError(f"it speaks replication versions {theirs.versions}, and this node {VERSIONS}")
            pair = (ours, theirs) if is_caller else (theirs, ours)
            if is_caller:
                await channel.send(Proof(self._digest(True, *pair)))
            if not hmac.compare_digest((await channel.expect(Proof)).digest, self._digest(not is_caller, *pair)):
                await channel.send(Refusal("the two nodes have different values of cluster.secret"))
                raise PeerLostError("it does not know the cluster's secret")
            if not is_caller:
                await channel.send(Proof(self._digest(False, *pair)))
            channel.peer, channel.patience_seconds = theirs.node, self._patience
            return channel
        raise PeerLostError(f"it did not prove itself within {self._patience:.1f} s")

    def _digest(self, is_caller: bool, *greetings: Greeting) -> bytes:
        said = [(each.cluster, each.node, each.versions, each.nonce) for each in greetings]
        return hmac.digest(self._secret, msgspec.msgpack.encode((is_caller, said)), "sha256")


def cause_of(group: BaseException) -> BaseException:
    """The first error in what an `except*` caught."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group
