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
from .backups import require_data_folder
from .config.listeners import DEFAULT_PORTS, Endpoint, Overrides
from .config.load import Config, load_config
from .config.syntax import ConfigError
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
        ports = {listener_name(listener): listener.port for listener in reversed(listeners)}
        super().__init__(ports, settings.default_user, settings.default_pass, settings.default_vhost)
        self.broker = broker
        self.bridge = http.bridge
        self.http = http
        self.data_dir = data_dir
        self.listening = listening(listeners)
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
    if config.cluster is not None:
        raise ConfigError("A member of a cluster runs in a process of its own: use `tailrace serve`.")
    with ungrouped(), contextlib.ExitStack() as stack:
        premises = Premises(data_dir, config, stack)
        disk = stack.enter_context(contextlib.closing(LocalDisk(premises.folder / "stores" / "0")))
        async with open_engine(disk, config.settings) as broker:
            services = Services(broker, config)
            if premises.definitions:
                await premises.definitions.load(services.bridge)
            broker.http_url, broker.https_url = (http_url_of(premises.listeners, tls) for tls in (False, True))
            for listener in premises.listeners:
                services.listen(listener)
            for watched in premises.certificates.values():
                broker.commits.turns.spawn(watched.watch)
            yield Node(services.http, premises.folder)


class Premises:
    """What a node takes hold of before it touches its data, so that a mistake leaves no data folder behind."""

    def __init__(self, data_dir: Path | None, config: Config, stack: contextlib.ExitStack) -> None:
        if data_dir is not None:
            require_data_folder(data_dir)
        for notice in config.notices:
            logger.warning("%s", notice)
        self.certificates = {tls: Certificates(tls) for tls in {endpoint.tls for endpoint in config.endpoints} if tls}
        self.definitions = StartupDefinitions(*config.definitions) if config.definitions else None
        self.listeners: list[Listener] = []
        for endpoint in config.endpoints:
            self.listeners.append(listener := Listener(endpoint.protocol, stack.enter_context(bind_endpoint(endpoint))))
            if endpoint.tls:
                self.certificates[endpoint.tls].serve(listener)
        self.folder = Path(data_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))


class Services:
    """What runs on top of the engine."""

    def __init__(self, broker: Broker, config: Config) -> None:
        _chain_backends(broker, config)
        self._network = broker.network
        self.bridge = Bridge(broker)
        self.fronts: dict[str, Front] = {"stream": partial(StreamConnection, broker), "amqp": amqp_front(self.bridge)}
        self.links = Links(broker, self.fronts)
        self.http = HttpApi(self.bridge, self.links)

    def listen(self, listener: Listener) -> None:
        if listener.protocol in self.fronts:
            self._network.listen(listener, self.fronts[listener.protocol])
        else:
            self._network.listeners.append(listener)
            self.http.listen(listener)


def http_url_of(listeners: list[Listener], wants_tls: bool = False) -> str | None:
    """For a client with or without TLS: of a listener that is alike, if there is one."""
    http = (each for each in listeners if each.protocol == "http")
    found = min(http, key=lambda each: bool(each.tls) != wants_tls, default=None)
    return f"{'https' if found.tls else 'http'}://{join_address(found.host, found.port)}" if found else None


def listening(listeners: list[Listener]) -> list[str]:
    return [f"{listener_name(each)}={join_address(each.host, each.port)}" for each in listeners]


def _chain_backends(broker: Broker, config: Config) -> None:
    backends: dict[str, Backend] = {"internal": broker.access.accounts}
    if config.ldap:
        from ..streams.access.ldap.backend import LdapBackend  # Its library is optional.

        backends["ldap"] = ldap = LdapBackend(config.ldap, broker.access.changed)
        broker.commits.turns.spawn(ldap.run)
    broker.access.chain = [(backends[checks], backends[grants]) for checks, grants in config.chain]


def listener_name(listener: Listener) -> str:
    return listener.protocol + ("+tls" if listener.tls else "")


def bind_endpoint(endpoint: Endpoint) -> socket.socket:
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
def ungrouped() -> Iterator[None]:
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
