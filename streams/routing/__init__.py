"""Exchanges and bindings: which queues and streams a message goes to."""

from .binding import Binding
from .exchange import Exchange, Route
from .matchers import EXCHANGE_TYPES, Properties
from .router import Router

__all__ = ["EXCHANGE_TYPES", "Binding", "Exchange", "Properties", "Route", "Router"]
