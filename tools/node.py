"""Wires a node together: the data folder, the engine, the login backends and the listeners."""

import contextlib
import errno
import ipaddress
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from pathlib import Path

from ..amqp_bridge.bridge import Bridge
from ..amqp_bridge.fronts import amqp_front
from ..amqp_bridge.links.service import Links
from ..segments.disk import LocalDisk
from ..streams.access.user import Backend
from ..streams.broker import Broker
from ..streams.broker import open_broker as open_engine
from ..streams.listener import StreamConnection
from ..streams.network import Front, Listener, bind
from .addresses import Addresses, join_address
from .config.listeners import DEFAULT_PORTS, Endpoint, Overrides
from .config.load import Config, load_config
from .definitions.startup import StartupDefinitions
from .http import HttpApi
from .tls import Certificates

logger = logging.getLogger(__name__)


class ListenError(Exception):
    """An address cannot be listened on."""


class Node(Addresses):
    """A broker that runs in this process. `broker` is its engine, and `bridge` has its queues."""

    def __init__(self, http: HttpApi, data_dir: Path) -> None:
        broker = http.broker
        listeners, settings = broker.network.listeners, broker.settings
        ports = {_name(listener): listener.port for listener in reversed(listeners)}
        super().__init__(ports, settings.default_user, settings.default_pass, settings.default_vhost)
        self.broker = broker
        self.bridge = http.bridge
        self.http = http
        self.data_dir = data_dir
        self.listening = [f"{_name(at)}={join_address(at.host, at.port)}" for at in listeners]
        if listeners and not ipaddress.ip_address(listeners[0].host).is_unspecified:
            self.host = listeners[0].host


def open_broker(
    data_dir: str | Path | None = None,
    *,
    config: str | Path | Mapping[str, object] | None = None,
    bind: str | None = None,
    stream_port: int | None = 0,
    amqp_port: int | None = 0,
    http_port: int | None = 0,
) -> contextlib.AbstractAsyncContextManager[Node]:
    """Run a broker in the current trio run, for the length of an `async with` block.

    Args:
        data_dir: None for a temporary folder, which is removed afterwards.
        config: The path of a configuration file, or its keys and values.
        bind: The address to listen on; loopback unless this or `config` says otherwise.
        stream_port: 0 picks a free port, and None leaves it to `config` or the usual one. Likewise the other two.
    """
    overrides = Overrides(bind, dict(zip(DEFAULT_PORTS, (stream_port, amqp_port, http_port), strict=True)), 0)
    loaded = load_config(Path(config) if isinstance(config, str) else config, overrides)
    return run_node(None if data_dir is None else Path(data_dir), loaded)


@contextlib.asynccontextmanager
async def run_node(data_dir: Path | None, config: Config) -> AsyncIterator[Node]:
    """Yields once every listener accepts."""
    for notice in config.notices:
        logger.warning("%s", notice)
    with _ungrouped(), contextlib.ExitStack() as stack:
        # What can be refused comes first, so that a mistake leaves no data folder behind.
        certificates = {tls: Certificates(tls) for tls in {endpoint.tls for endpoint in config.endpoints} if tls}
        definitions = StartupDefinitions(*config.definitions) if config.definitions else None
        sockets = [stack.enter_context(_bind(endpoint)) for endpoint in config.endpoints]
        folder = Path(data_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        disk = stack.enter_context(contextlib.closing(LocalDisk(folder / "stores" / "0")))
        async with open_engine(disk, config.settings) as broker:
            _chain_backends(broker, config)
            services = _Services(broker)
            if definitions:
                await definitions.load(services.bridge)
            for endpoint, sock in zip(config.endpoints, sockets, strict=True):
                services.listen(endpoint.protocol, sock, certificates[endpoint.tls] if endpoint.tls else None)
            for watched in certificates.values():
                broker.commits.turns.spawn(watched.watch)
            yield Node(services.http, folder)


class _Services:
    """What runs on top of the engine."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.bridge = Bridge(broker)
        self._fronts: dict[str, Front] = {
            "stream": partial(StreamConnection, broker),
            "amqp": amqp_front(self.bridge),
        }
        self.links = Links(broker, self._fronts)
        self.http = HttpApi(self.bridge, self.links)

    def listen(self, protocol: str, sock: socket.socket, certificates: Certificates | None) -> None:
        network, context = self._broker.network, certificates.context if certificates else None
        if protocol in self._fronts:
            listener = network.listen(protocol, sock, self._fronts[protocol], context)
        else:
            listener = Listener(protocol, sock, context)
            network.listeners.append(listener)
            self.http.listen(listener)
        if protocol == "http":  # The plain one comes first.
            url = f"{'https' if context else 'http'}://{join_address(listener.host, listener.port)}"
            self._broker.http_url = self._broker.http_url or url
            self._broker.https_url = url if context else None
        if certificates:
            certificates.listeners.append(listener)


def _chain_backends(broker: Broker, config: Config) -> None:
    backends: dict[str, Backend] = {"internal": broker.access.accounts}
    if config.ldap:
        from ..streams.access.ldap.backend import LdapBackend  # Its library is optional.

        backends["ldap"] = ldap = LdapBackend(config.ldap, broker.access.changed)
        broker.commits.turns.spawn(ldap.run)
    broker.access.chain = [(backends[checks], backends[grants]) for checks, grants in config.chain]


def _name(listener: Listener) -> str:
    return listener.protocol + ("+tls" if listener.tls else "")


def _bind(endpoint: Endpoint) -> socket.socket:
    try:
        return bind(endpoint.host, endpoint.port)
    except (OSError, UnicodeError) as error:
        has_option = endpoint.protocol in DEFAULT_PORTS and not endpoint.tls
        options = f"Give another --{endpoint.protocol}-port or a --port-offset"
        move = options if has_option else "Choose another in the configuration"
        cause = {
            errno.EADDRINUSE: f"the port is in use. {move}, or stop what holds it",
            errno.EACCES: f"the port takes privileges. {move}",
        }.get(getattr(error, "errno", 0), "that is not an address of this machine. Check --bind and the configuration")
        where = join_address(endpoint.host, endpoint.port)
        raise ListenError(f"Cannot listen for {endpoint.protocol} on {where}: {cause}.") from None


@contextlib.contextmanager
def _ungrouped() -> Iterator[None]:
    """The engine's nurseries wrap an error in groups, which the caller's `except` would not match."""
    error: BaseException
    try:
        yield
        return
    except BaseExceptionGroup as group:
        error = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    raise error
