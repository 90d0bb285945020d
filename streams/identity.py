"""What a broker tells a client about itself, on any protocol."""

import platform
import socket
from typing import Final

from .. import __version__

RABBITMQ_VERSION: Final = "4.2.5"
"""Clients decide from `version` what they may ask for, so it names the RabbitMQ release whose behaviour we follow."""


def node_name() -> str:
    return f"tailrace@{socket.gethostname()}"


def server_properties(cluster_name: str) -> dict[str, str]:
    return {
        "product": "Tailrace",
        "version": RABBITMQ_VERSION,
        "tailrace_version": __version__,
        "cluster_name": cluster_name,
        "platform": f"Python {platform.python_version()}",
    }
