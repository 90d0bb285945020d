"""The server side of the RabbitMQ Stream protocol."""

from .connection import StreamConnection

__all__ = ["StreamConnection"]
