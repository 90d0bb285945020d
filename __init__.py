"""Tailrace, a log-first message broker."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .streams.client import *  # noqa: F403
    from .tools.node import Node as Node
    from .tools.node import open_broker as open_broker
    from .tools.process import BrokerProcess as BrokerProcess

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that the command line starts fast.
_EXPORTS: dict[str, str] = {
    "Batch": ".streams.client",
    "Bounds": ".streams.client",
    "BrokerProcess": ".tools.process",
    "Client": ".streams.client",
    "ClientError": ".streams.client",
    "ConnectionLostError": ".streams.client",
    "Consumer": ".streams.client",
    "DamagedError": ".streams.client",
    "Message": ".streams.client",
    "MessageTooLargeError": ".streams.client",
    "Node": ".tools.node",
    "OffsetGapError": ".streams.client",
    "PositionError": ".streams.client",
    "Producer": ".streams.client",
    "RefusedError": ".streams.client",
    "StreamChangedError": ".streams.client",
    "StreamNotFoundError": ".streams.client",
    "SuperProducer": ".streams.client",
    "Uri": ".streams.client",
    "UriError": ".streams.client",
    "connect": ".streams.client",
    "open_broker": ".tools.node",
    "parse_uri": ".streams.client",
}


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]
