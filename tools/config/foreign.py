"""Keys of RabbitMQ that have nothing to act on here, as glob patterns."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Final

_WEB_SERVER: Final = ("backlog", "compress", "max_keepalive", "*_timeout")

# These draw a notice, so that RabbitMQ's files load as they are. A key that grants, limits or promises something does
# not belong here: passing over it would not be safe.
HARMLESS: Final = {
    "it only tunes Erlang": (
        "*num_acceptors.*",
        "*tcp_listen_options*",
        "*delegate_count",
        "background_gc_*",
        "credentials_obfuscation.*",
        "default_worker_pool_size",
        "distribution.*",
        "erlang.*",
        "hipe_compile",
        "log.error_logger_format_depth",
        "log.summarize_process_state",
        "memory_monitor_interval",
        "net_ticktime",
        "socket_writer.*",
        "sysmon_handler.*",
        "vhost_restart_strategy",
        "vm_memory_calculation_strategy",
        "vm_memory_high_watermark_paging_ratio",
        "auth_cache.cache_module",
        "auth_cache.cache_refusals",
        "auth_ldap.connection_pool_size",
        "auth_ldap.idle_timeout",
        "auth_ldap.log",
    ),
    "it only tunes Erlang's TLS library": tuple(
        f"*ssl*.{name}"
        for name in (
            "bypass_pem_cache",
            "client_renegotiation",
            "depth",
            "dh",
            "dhfile",
            "hostname_verification",
            "honor_ecc_order",
            "log_alert",
            "log_level",
            "reuse_sessions",
            "secure_renegotiate",
            "sni",
        )
    ),
    "it only tunes RabbitMQ's web server": (
        *(f"{plugin}.*.{name}" for plugin in ("management", "prometheus") for name in _WEB_SERVER),
        "management.cors.max_age",
    ),
    "it only tunes RabbitMQ's storage or its Erlang cluster": (
        "classic_queue.default_version",
        "cluster_keepalive_interval",
        "cluster_partition_handling*",
        "federation.*.connection_close_timeout",
        "federation.*.shutdown.*",
        "message_store_shutdown_timeout",
        "metadata_store.*",
        "mirroring_sync_*",
        "mnesia_table_loading_*",
        "queue_index_embed_msgs_below",
        "queue_leader_locator",
        "queue_master_locator",
        "quorum_queue.commands_soft_limit",
        "quorum_queue.compute_checksums",
        "quorum_queue.continuous_membership_reconciliation.*",
        "raft.*",
        "shovel.local.max_credit",
        "stream.credits_required_for_unblocking",
        "stream.initial_credits",
        "stream.read_ahead",
        "stream.replication.*",
    ),
    "nodes find each other in etcd, and wait for it as long as it takes": (
        "cluster_formation.discovery_retry_*",
        "cluster_formation.etcd.lock_*",
        "cluster_formation.internal_lock_retries",
        "cluster_formation.randomized_startup_delay_range.*",
        "cluster_formation.target_cluster_size_hint",
    ),
    "only `tailrace cluster remove` takes a node out": ("cluster_formation.node_cleanup.*",),
    "the time for a handshake is fixed": ("handshake_timeout", "ssl_handshake_timeout"),
    "new passwords always get a slow hash": ("password_hashing_module",),
    "a digest of the definitions is always SHA-256": ("definitions.hashing.algorithm",),
    "Tailrace deprecates nothing": ("deprecated_features.permit.*",),
    "the HTTP API sets these headers itself": ("management.csp.policy", "management.headers.*"),
    "it only changes what RabbitMQ displays": (
        "cluster_tags.*",
        "motd_file",
        "node_tags.*",
        "product.*",
        "reverse_dns_lookups",
    ),
    "counts here are always current": (
        "collect_statistics*",
        "management.db_cache_multiplier",
        "management.disable_stats",
        "management.enable_queue_totals",
        "management.rates_mode",
        "management.sample_retention_policies.*",
        "management_agent.disable_metrics_collector",
    ),
    "the one log goes to standard error": (
        "log.console",
        "log.console.color_esc_seqs.*",
        "log.console.formatter.*",
        "log.console.stdio",
        "log.console.use_colors",
        "log.dir",
        "log.exchange*",
        "log.file*",
        "log.journald*",
        "log.syslog*",
        "log.*.file",
        "log.*.level",
        "log.*.rotation.*",
        "management.http_log_dir",
    ),
}

# These stop the start, unless they are set to `false` or `none`.
MISSING: Final = {
    "a cluster is formed with --etcd": ("cluster_formation.*",),
    "Tailrace speaks AMQP and the Stream protocol only": ("mqtt.*", "stomp.*", "web_mqtt.*", "web_stomp.*"),
    "logins are checked by the broker itself or by LDAP": ("auth_http.*", "auth_oauth2.*", "management.oauth_*"),
    "the HTTP API refuses cross-site requests": ("management.cors.allow_origins*",),
    "users, limits and policies are given in a definitions file": (
        "default_limits.*",
        "default_policies.*",
        "default_users.*",
    ),
    "definitions are loaded from a file": ("definitions.https.*", "definitions.tls.*"),
    "revocation lists are appended to cacertfile": ("ssl_options.crl_sources.*",),
    "limits are set on users and virtual hosts": (
        "channel_max_per_node",
        "cluster_*_limit",
        "consumer_max_per_channel",
    ),
    "the broker's data is all in --data-dir": ("stream.data_dir",),
    "Tailrace has no such feature": (
        "*proxy_protocol",
        "credential_validator.*",
        "management.disable_basic_auth",
        "management.restrictions.operator_policy_changes.disabled",
        "message_interceptors.*",
    ),
}


def reason_for(key: str, table: Mapping[str, Sequence[str]]) -> str | None:
    return next((why for why, keys in table.items() if any(fnmatch.fnmatchcase(key, each) for each in keys)), None)
