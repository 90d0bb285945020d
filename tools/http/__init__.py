"""The HTTP API. Importing this package does not load the web libraries."""

from .server import HttpApi

__all__ = ["HttpApi"]
