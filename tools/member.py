"""Wires a member of a cluster together. A single node does not import this."""

import contextlib
import ipaddress
import json
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import trio

from .. import __version__
from ..segments.disk import LocalDisk
from ..streams.broker import Broker
from ..streams.cluster import steering
from ..streams.cluster.errors import PeerLostError
from ..streams.cluster.etcd import Etcd
from ..streams.cluster.membership import Membership, open_membership
from ..streams.cluster.messages import Enquire, Report
from ..streams.cluster.peers import Channel
from ..streams.cluster.settings import ClusterSettings
from ..streams.cluster.site import Door
from ..streams.cluster.transport import TcpTransport
from ..streams.cluster.view import HOME, Member
from ..streams.listener.handshake import advertise
from ..streams.machine import Machine
from ..streams.network import Listener
from ..streams.replication import Relay
from ..streams.settings import Limits
from .config.cluster import ClusterConfig, EtcdConfig
from .config.load import Config
from .config.syntax import ConfigError
from .node import ListenError, Premises, Services, bind_endpoint, http_url_of, listener_name, listening, ungrouped
from .tls import Certificates

logger = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def open_etcd(config: EtcdConfig, seconds: float) -> AsyncIterator[Etcd]:
    context = None
    try:
        if config.tls:
            context = ssl.create_default_context(cafile=config.tls.get("cacertfile"))
        if context and "certfile" in config.tls:
            context.load_cert_chain(config.tls["certfile"], config.tls.get("keyfile"), config.tls.get("password", ""))
    except OSError as error:
        raise ConfigError(f"Cannot use cluster_formation.etcd.ssl_options: {error.strerror or error}.") from None
    async with contextlib.aclosing(Etcd(config.urls, config.prefix, seconds, context, config.login)) as etcd:
        yield etcd


@contextlib.asynccontextmanager
async def run_member(data_dir: Path | None, config: Config, cluster: ClusterConfig) -> AsyncIterator[MemberNode]:
    """Yields once the node has joined and every listener accepts. A client waits until its store has a leader."""
    settings = ClusterSettings(**cluster.settings)
    with ungrouped(), contextlib.ExitStack() as stack:
        tls = cluster.endpoint.tls
        serving, calling = (Certificates(tls), Certificates(tls, is_client=True)) if tls else (None, None)
        port = Listener("cluster", stack.enter_context(_bind_port(cluster)))
        premises = Premises(data_dir, config, stack)
        node = MemberNode(premises, config, port, stack)
        watched = [*premises.certificates.values(), *filter(None, (serving, calling))]
        if serving:
            serving.serve(port)
        host = cluster.advertised_host or _reachable(port.host)
        if _is_loopback(host) and not all(_is_loopback(urlsplit(url).hostname or "") for url in cluster.etcd.urls):
            logger.warning(
                "Nodes on other machines cannot reach this one at %s. Give --bind or cluster.listener.ip.", host
            )
        member = Member("", host, port.port, release=__version__, clients=node.addresses(host))
        transport = TcpTransport(port, (lambda: calling.context) if calling else None)
        async with (
            open_etcd(cluster.etcd, settings.lease_seconds / 3) as etcd,
            open_membership(settings, config.settings, member, etcd, transport, node, node.machine) as membership,
        ):
            node.membership = membership
            membership.handlers[Enquire] = node.answer
            await membership.registry.until(lambda: membership.registry.is_connected)
            for listener in premises.listeners:
                membership.gateway.listen(listener)
            for certificates in watched:
                membership.gateway.turns.spawn(certificates.watch)
            yield node


class MemberNode:
    """The `Host` of a membership."""

    membership: Membership

    def __init__(self, premises: Premises, config: Config, port: Listener, stack: contextlib.ExitStack) -> None:
        self.data_dir = premises.folder
        self.listening = listening([*premises.listeners, port])
        self.machine = Machine()
        self.request_stop: Callable[[], object] = lambda: None
        self._premises = premises
        self._config = config
        self._port = port
        self._stack = stack
        self._disks: dict[int, LocalDisk] = {}
        self._started_at = self.machine.clock()

    def addresses(self, host: str) -> dict[str, tuple[str, int]]:
        """Where clients reach each kind of listener."""
        found = {}
        for listener in reversed(self._premises.listeners):
            dialled = _reachable(listener.host, host), listener.port
            is_stream, has_tls = listener.protocol == "stream", listener.tls is not None
            found[listener_name(listener)] = (
                advertise(self._config.settings, dialled, has_tls, host) if is_stream else dialled
            )
        return dict(sorted(found.items()))

    def brokers(self) -> list[Broker]:
        return [keeper.broker for keeper in self.membership.keepers.values() if keeper.broker]

    def describe(self) -> dict[str, Any]:
        """While this node leads the home store, which hears of the other stores' alarms."""
        found = steering.describe(self.membership.registry.view, self.membership.site.cluster.quorum)
        tenders = directory.tenders if (directory := self.membership.keepers[HOME].directory) else {}
        for store in found["stores"]:
            store["alarm"] = tender.alarm if (tender := tenders.get(store["store"])) and tender.is_connected else None
        return found

    def http_url(self, has_tls: bool) -> str | None:
        return http_url_of(self._premises.listeners, has_tls)

    def stores(self) -> list[int]:
        return [int(path.name) for path in (self.data_dir / "stores").glob("*") if path.name.isdecimal()]

    def disk(self, number: int) -> LocalDisk:
        if number not in self._disks:
            disk = LocalDisk(self.data_dir / "stores" / str(number))
            self._disks[number] = self._stack.enter_context(contextlib.closing(disk))
        return self._disks[number]

    @contextlib.asynccontextmanager
    async def serve(self, broker: Broker) -> AsyncIterator[Door]:
        services, network = Services(broker, self._config), broker.network
        services.http.member, services.http.node_name = self, self.membership.name
        network.fronts.update(services.fronts)
        for listener in self._premises.listeners:
            network.listeners.append(Listener(listener.protocol, listener.socket.dup(), listener.tls))
            services.http.note(listener)
        if self._premises.definitions:  # Loading them again at each failover would undo what has changed since.
            await self._premises.definitions.load(services.bridge, only_if_changed=True)

        def door(protocol: str, sock: socket.socket, tls: ssl.SSLContext | None, relay: Relay | None) -> None:
            if not network.takes(sock.fileno()):
                sock.close()
            elif protocol not in services.fronts:
                services.http.adopt(protocol, sock, tls, relay)
            elif relay is None:
                network.adopt(sock, services.fronts[protocol], tls)
            else:
                network.adopt_relayed(sock, services.fronts[protocol], relay)

        yield door

    def refusal(self, protocol: str, reason: str) -> bytes:
        if protocol not in ("http", "prometheus"):
            return b""
        body = json.dumps({"error": "service_unavailable", "status": "failed", "reason": reason}).encode()
        head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close\r\n"
        return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body

    # What nodes ask each other on an operator's behalf.

    async def enquire(self, name: str, request: Enquire) -> Report | None:
        """None if the node cannot be reached."""
        site = self.membership.site
        if name == site.cluster.node:
            return self._report(request)
        if name in site.registry.view.alive:
            with contextlib.suppress(PeerLostError):
                async with site.peers.call(name, site.registry.view.members[name]) as channel:
                    await channel.send(request)
                    return await channel.expect(Report)
        return None

    async def reports(self) -> dict[str, Report | None]:
        found: dict[str, Report | None] = dict.fromkeys(self.membership.registry.view.members)

        async def ask(name: str) -> None:
            found[name] = await self.enquire(name, Enquire())

        async with trio.open_nursery() as nursery:
            for name in found:
                nursery.start_soon(ask, name)
        return found

    async def answer(self, channel: Channel, request: Enquire) -> None:
        await channel.send(self._report(request))

    def _report(self, request: Enquire) -> Report:
        site = self.membership.site
        if request.stop:
            self.request_stop()
        if limits := cast(Limits, request.limits):
            site.settings = replace(site.settings, **limits)
            for broker in self.brokers():
                broker.set_limits(limits)
        settings, memory, total_bytes = site.settings, self.machine.memory, site.memory_bytes_total
        stores = [keeper.replica.store for keeper in self.membership.keepers.values()]
        return Report(
            os.getpid(),
            self.machine.clock() - self._started_at,
            str(self.data_dir),
            memory.used(),
            min(settings.memory_bytes_max or int(total_bytes * settings.memory_share_max), total_bytes),
            self.disk(HOME).free_bytes(),
            site.disk_floor_bytes,
            sum(len(store.damage) for store in stores if store),
            {resource: reason for broker in self.brokers() for resource, reason in broker.alarms.active.items()},
            [(each.protocol, each.tls is not None, each.host, each.port) for each in self._premises.listeners],
        )


def _bind_port(cluster: ClusterConfig) -> socket.socket:
    """Other nodes learn the port from etcd, so any will do unless the operator has named one."""
    try:
        return bind_endpoint(cluster.endpoint)
    except ListenError:
        if cluster.is_port_fixed:
            raise
        return bind_endpoint(cluster.endpoint._replace(port=0))


def _reachable(host: str, otherwise: str | None = None) -> str:
    return (otherwise or socket.gethostname()) if ipaddress.ip_address(host).is_unspecified else host


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
