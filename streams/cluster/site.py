"""What the stores of one node share."""

import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from ...segments.disk import Disk
from ..broker import Broker
from ..machine import Machine
from ..replication import Relay
from ..settings import Settings
from .peers import Peers
from .registry import Registry
from .settings import ClusterSettings
from .transport import Transport

type Door = Callable[[str, socket.socket, ssl.SSLContext | None, Relay | None], object]
"""Serves a connection in the protocol that is named. It has TLS, or a relay, or neither."""


class Host(Protocol):
    """The program that runs the node."""

    def http_url(self, has_tls: bool) -> str | None:
        """Where a client with or without TLS finds this node's HTTP API."""

    def stores(self) -> list[int]:
        """Those that the data folder has."""

    def disk(self, number: int) -> Disk:
        """The folder of a store, the same object each time."""

    def serve(self, broker: Broker) -> AbstractAsyncContextManager[Door]:
        """Run what belongs on top of the home store's engine, for as long as this node leads it."""

    def refusal(self, protocol: str, reason: str) -> bytes:
        """What a client is sent if no leader can be found for it."""


@dataclass
class Site:
    cluster: ClusterSettings
    settings: Settings
    """Replaced when an operator changes a limit."""
    machine: Machine
    registry: Registry
    peers: Peers
    transport: Transport
    host: Host

    @property
    def memory_bytes_total(self) -> int:
        return self.settings.memory_bytes_total or self.machine.memory.total()

    @property
    def disk_floor_bytes(self) -> int:
        return self.settings.disk_floor_bytes(self.memory_bytes_total)
