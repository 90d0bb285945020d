"""What an operator can set about the engine. tools/config maps the config file onto it."""

from dataclasses import dataclass
from typing import Any

type Limits = dict[str, Any]
"""New values for the fields of `Settings` that raise the memory and disk alarms."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    cluster_name: str | None = None
    """None for the name that the data folder was given when it was created."""

    default_user: str = "guest"
    default_pass: str = "guest"
    default_user_tags: tuple[str, ...] = ("administrator",)
    default_configure: str = ".*"
    default_write: str = ".*"
    default_read: str = ".*"
    default_vhost: str = "/"
    seeds_defaults: bool = True
    """Whether a new data folder gets that user and virtual host. Definitions that are loaded take their place."""
    loopback_users: tuple[str, ...] = ("guest",)
    auth_mechanisms: tuple[str, ...] = ("PLAIN", "AMQPLAIN", "ANONYMOUS")
    anonymous_login_user: str = "guest"
    anonymous_login_pass: str = "guest"
    ssl_cert_login_from: str = "distinguished_name"
    ssl_cert_login_san_type: str = "dns"
    ssl_cert_login_san_index: int = 0
    connections_max: int | None = None
    vhosts_max: int | None = None

    http_allowed_hosts: tuple[str, ...] = ()
    http_path_prefix: str = ""
    http_hsts_policy: str | None = None
    http_session_seconds: int = 8 * 3600

    message_bytes_max: int = 16 * 2**20
    scrub_bytes_per_second: int = 4_000_000
    """How fast stored data is checked in the background. 0 never does."""
    disk_free_bytes_min: int = 50_000_000
    disk_free_memories_min: float | None = None
    """In place of the above: a multiple of the total memory."""
    memory_bytes_max: int | None = None
    memory_share_max: float = 0.6
    """Of the total memory, unless the above is set."""
    memory_bytes_total: int | None = None
    """None for what the machine or its container has."""

    amqp_frame_bytes_max: int = 131072
    amqp_heartbeat_seconds: int = 60
    channel_max: int = 2047
    sessions_per_connection_max: int = 64
    links_per_session_max: int = 256
    consumer_timeout_ms: int = 1_800_000
    default_queue_type: str = "classic"

    stream_frame_bytes_max: int = 2**20
    stream_heartbeat_seconds: int = 60
    advertised_host: str | None = None
    """None for the address that each client dialled; likewise the next three."""
    advertised_port: int | None = None
    advertised_tls_host: str | None = None
    advertised_tls_port: int | None = None

    metrics_per_object: bool = False
    metrics_need_login: bool = False
    """On the listener that serves only metrics; likewise the next."""
    metrics_path: str = "/metrics"

    compress_after_seconds: float | None = 600
    """How long after its last message a stream's segment counts as cold. None never compresses."""

    def disk_floor_bytes(self, memory_bytes_total: int) -> int:
        memories = self.disk_free_memories_min
        return self.disk_free_bytes_min if memories is None else int(memories * memory_bytes_total)
