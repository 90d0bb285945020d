"""One try at running a link: its connections and tasks, which all end together at the first failure."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from ...protocol.amqp091.tables import Table
from ...protocol.limits import HANDSHAKE_SECONDS
from ...protocol.stream import commands as c
from ...protocol.stream.extension import AMQP_PREFIX
from ...streams.client.connection import Connection
from ...streams.client.dialer import Dialer
from ...streams.client.duplex import Duplex
from ...streams.client.errors import ClientError, ConnectionLostError, StreamNotFoundError, check
from ...streams.client.tasks import Signal, background
from ...streams.errors import BrokerError
from .address import Address
from .amqp.connection import AmqpClient
from .dial import Dial
from .errors import LinkError

_logger = logging.getLogger(__name__)


class Attempt:
    def __init__(self, nursery: trio.Nursery, dial: Dial, name: str, setter: str | None, number: int) -> None:
        self.nursery = nursery
        self.changed = Signal()
        self.failure: ClientError | None = None
        self.clients: list[Duplex] = []
        self._dial = dial
        self._name = name
        self._setter = setter
        self._number = number

    def fail(self, error: ClientError | None) -> None:
        self.failure = self.failure or error
        self.nursery.cancel_scope.cancel()

    def pick(self, addresses: Sequence[Address]) -> Address:
        """Successive attempts go through a list of URIs in turn."""
        return addresses[self._number % len(addresses)]

    async def amqp(self, address: Address) -> AmqpClient:
        prefix = b"" if address.is_amqp or address.is_local else AMQP_PREFIX
        client = await self._open(address, "amqp", lambda stream: AmqpClient(address, stream, prefix))
        return self._watch(client)

    async def stream_leader(
        self, address: Address, stream: str, action: str, create: Table | None = None
    ) -> Connection:
        """Given `create`, a missing stream is made with those queue arguments."""
        dialer = _LinkDialer(self, address)
        try:
            return self._watch(await dialer.leader(stream, action))
        except StreamNotFoundError:
            if create is None:
                raise
        arguments = {key.removeprefix("x-"): str(value) for key, value in create.items() if key != "x-queue-type"}
        async with await dialer.any_broker() as connection:
            code = (await connection.ask(c.Create(0, stream, arguments), c.Status)).code
        if code != c.Code.STREAM_ALREADY_EXISTS:
            check(code, stream, "create")
        return self._watch(await dialer.leader(stream, action))

    async def stream_connection(self, address: Address) -> Connection:
        return await self._open(address, "stream", lambda stream: Connection(address.uri, stream))

    async def close(self) -> None:
        """Say goodbye, which also proves that the brokers have read all that was sent."""
        for client in self.clients:
            client.on_failure = None
        async with trio.open_nursery() as nursery:
            for client in self.clients:
                nursery.start_soon(client.aclose)

    async def _open[Client: (Connection, AmqpClient)](
        self, address: Address, protocol: str, make: Callable[[trio.abc.Stream], Client]
    ) -> Client:
        seconds = int(address.uri.options.get("connection_timeout", 0)) / 1000 or HANDSHAKE_SECONDS
        with trio.move_on_after(seconds):
            client = make(await self._dial.open(address, protocol, self._setter))
            self.nursery.start_soon(client.run)
            await client.log_in(self._name)
            return client
        raise ConnectionLostError(f"{address.title} did not answer within {seconds:g} seconds.")

    def _watch[Client: Duplex](self, client: Client) -> Client:
        if client.failure:
            raise client.failure
        client.on_failure = lambda: self.fail(client.failure)
        self.clients.append(client)
        return client


class _LinkDialer(Dialer):
    def __init__(self, attempt: Attempt, address: Address) -> None:
        super().__init__(attempt.nursery, address.uri, None, "", 0)
        self._attempt = attempt
        self._address = address

    async def _open(self, host: str, port: int) -> Connection:
        return await self._attempt.stream_connection(self._address.at(host, port))


async def run_attempt(
    dial: Dial, name: str, setter: str | None, number: int, work: Callable[[Attempt], Awaitable[object]]
) -> None:
    """Run `work`, and close its connections. Whatever ends it early is raised as a `ClientError`."""
    async with _worded(name), background() as nursery:
        attempt = Attempt(nursery, dial, name, setter, number)
        try:
            await work(attempt)
            await attempt.close()
        finally:
            for client in attempt.clients:
                client.on_failure = None
    if attempt.failure:
        raise attempt.failure


@asynccontextmanager
async def _worded(name: str) -> AsyncIterator[None]:
    try:
        yield
    except OSError as error:  # Out of descriptors, say.
        raise ConnectionLostError(f"Cannot open a connection: {error.strerror or error}.") from None
    except ClientError:
        raise
    except BrokerError as error:
        raise LinkError(str(error)) from None
    except Exception:  # What another broker sends must not be able to stop this one.
        _logger.exception("%s failed.", name)
        raise LinkError("An internal error; see the broker's log.") from None
