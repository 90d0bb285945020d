"""The keys that become the engine's `Settings`."""

from typing import Final

from ...streams.settings import Settings
from .source import Fields, Source
from .values import boolean, header_value, integer, number, one_of, pattern, port, share, size, unless, url_path

KEYS: Final[Fields] = {
    "cluster_name": ("cluster_name", str),
    "default_user": ("default_user", str),
    "default_pass": ("default_pass", str),
    "default_permissions.configure": ("default_configure", pattern),
    "default_permissions.write": ("default_write", pattern),
    "default_permissions.read": ("default_read", pattern),
    "default_vhost": ("default_vhost", str),
    "anonymous_login_user": ("anonymous_login_user", str),
    "anonymous_login_pass": ("anonymous_login_pass", str),
    "ssl_cert_login_from": (
        "ssl_cert_login_from",
        one_of("distinguished_name", "common_name", "subject_alternative_name"),
    ),
    "ssl_cert_login_san_type": ("ssl_cert_login_san_type", one_of("dns", "ip", "email", "uri")),
    "ssl_cert_login_san_index": ("ssl_cert_login_san_index", integer()),
    "management.allowed_hosts": ("http_allowed_hosts", lambda text: tuple(text.lower().replace(",", " ").split())),
    "management.path_prefix": ("http_path_prefix", url_path),
    "management.hsts.policy": ("http_hsts_policy", header_value),
    "management.login_session_timeout": ("http_session_seconds", lambda text: 60 * integer(1, 10**7)(text)),
    "connection_max": ("connections_max", unless("infinity", integer())),
    "vhost_max": ("vhosts_max", unless("infinity", integer(1))),
    "max_message_size": ("message_bytes_max", integer(1, 512 * 2**20)),
    "scrub.rate": ("scrub_bytes_per_second", size),
    "disk_free_limit.absolute": ("disk_free_bytes_min", size),
    "disk_free_limit.relative": ("disk_free_memories_min", number),
    "vm_memory_high_watermark.absolute": ("memory_bytes_max", size),
    "vm_memory_high_watermark.relative": ("memory_share_max", share),
    "total_memory_available_override_value": ("memory_bytes_total", size),
    "frame_max": ("amqp_frame_bytes_max", integer(8192, 512 * 2**20)),
    "heartbeat": ("amqp_heartbeat_seconds", integer(0, 65535)),
    "channel_max": ("channel_max", integer(0, 65535)),
    "session_max_per_connection": ("sessions_per_connection_max", integer(1, 65535)),
    "link_max_per_session": ("links_per_session_max", integer(1, 2**32 - 1)),
    "consumer_timeout": ("consumer_timeout_ms", integer(1)),
    "default_queue_type": ("default_queue_type", one_of("classic", "quorum", "stream")),
    "prometheus.path": ("metrics_path", url_path),
    "prometheus.return_per_object_metrics": ("metrics_per_object", boolean),
    "prometheus.authentication.enabled": ("metrics_need_login", boolean),
    "stream.frame_max": ("stream_frame_bytes_max", integer(8192, 512 * 2**20)),
    "stream.heartbeat": ("stream_heartbeat_seconds", integer(1, 65535)),
    "stream.advertised_host": ("advertised_host", str),
    "stream.advertised_port": ("advertised_port", port),
    "stream.advertised_tls_host": ("advertised_tls_host", str),
    "stream.advertised_tls_port": ("advertised_tls_port", port),
    "stream.compress_after": ("compress_after_seconds", unless("never", number)),
}


def read_settings(source: Source) -> Settings:
    fields = source.fields(KEYS)
    if "disk_free_bytes_min" in fields:  # As in RabbitMQ, the absolute limit wins.
        fields.pop("disk_free_memories_min", None)
    if fields.get("default_user", "guest") != "guest" and "default_pass" not in fields:
        raise source.error("default_user", "give default_pass too, or this user's password would be guest")
    if tags := source.group("default_user_tags", boolean):
        fields["default_user_tags"] = tuple(tag for tag, is_given in tags.items() if is_given)
    if mechanisms := source.group("auth_mechanisms", one_of("PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL")):
        fields["auth_mechanisms"] = tuple(mechanisms.values())
    limited = {} if source.is_none("loopback_users") else dict.fromkeys(Settings.loopback_users, True)
    limited |= source.group("loopback_users", boolean)
    return Settings(**fields, loopback_users=tuple(user for user, is_limited in limited.items() if is_limited))
