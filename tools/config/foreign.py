"""Keys of RabbitMQ that have nothing to act on here. They draw a notice, so that its files load as they are.

A key that grants, limits or promises something does not belong here: passing over it would not be safe.
"""

from typing import Final

FOREIGN_KEYS: Final = {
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
        "memory_monitor_interval",
        "net_ticktime",
        "socket_writer.*",
        "sysmon_handler.*",
        "vhost_restart_strategy",
        "vm_memory_calculation_strategy",
        "vm_memory_high_watermark_paging_ratio",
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
            "honor_ecc_order",
            "log_alert",
            "log_level",
            "reuse_sessions",
            "secure_renegotiate",
        )
    ),
    "it only tunes RabbitMQ's storage or its Erlang cluster": (
        "classic_queue.default_version",
        "cluster_keepalive_interval",
        "cluster_partition_handling*",
        "message_store_shutdown_timeout",
        "metadata_store.*",
        "mirroring_sync_*",
        "mnesia_table_loading_*",
        "queue_index_embed_msgs_below",
        "queue_leader_locator",
        "queue_master_locator",
        "quorum_queue.commands_soft_limit",
        "quorum_queue.compute_checksums",
        "raft.*",
        "stream.credits_required_for_unblocking",
        "stream.initial_credits",
        "stream.read_ahead",
        "stream.replication.*",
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
    ),
}
