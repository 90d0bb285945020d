"""Writes a broker's definitions as RabbitMQ does, so that either can import them."""

import msgspec

from ... import __version__
from ...amqp_bridge.links.mirror import MIRROR
from ...amqp_bridge.queues.queue import Queue
from ...streams.access.accounts import Account
from ...streams.access.passwords import RABBITMQ_DEFAULT
from ...streams.broker import Broker
from ...streams.destination import Destination
from ...streams.identity import RABBITMQ_VERSION
from ...streams.parameters import GLOBAL
from ...streams.stream import Stream
from ...streams.vhost import VirtualHost
from .document import Json
from .importer import OPERATOR_POLICY

_HEADING = {
    "rabbit_version": RABBITMQ_VERSION,
    "rabbitmq_version": RABBITMQ_VERSION,
    "product_name": "Tailrace",
    "product_version": __version__,
}


def export_broker(broker: Broker) -> Json:
    users = [account for _, account in sorted(broker.access.accounts.users.items())]
    vhosts = [vhost for _, vhost in sorted(broker.vhosts.items())]
    exported: Json = {
        **_HEADING,
        "rabbitmq_definition_format": "cluster",
        "original_cluster_name": broker.cluster_name,
        "users": [_user(account) for account in users],
        "vhosts": [{"name": vhost.name, **(facts := _metadata(vhost)), "metadata": facts} for vhost in vhosts],
        "permissions": [row for account in users for row in show_permissions(account)],
        "topic_permissions": [row for account in users for row in show_topic_permissions(account)],
        "global_parameters": [
            {"name": name, "value": value} for name, value in sorted(broker.parameters.of(GLOBAL).items())
        ],
        **{section: [] for section in ("parameters", "policies", "queues", "exchanges", "bindings")},
    }
    for vhost in vhosts:
        for section, entries in _contents(vhost).items():
            exported[section] += [{"vhost": vhost.name, **entry} for entry in entries]
    if slow := [account.name for account in users if account.password.slow]:
        exported["tailrace_notices"] = [
            f"RabbitMQ cannot check the password of {', '.join(slow[:10])}{' and others' * (len(slow) > 10)}. "
            "Imported there, these users have none until one is set, even if they had one before."
        ]
    return exported


def export_vhost(vhost: VirtualHost) -> Json:
    return {
        **_HEADING,
        "rabbitmq_definition_format": "single_virtual_host",
        "original_vhost_name": vhost.name,
        "description": vhost.facts.description,
        "metadata": _metadata(vhost),
        "limits": vhost.parameters.limits,
        **_contents(vhost),
    }


def show_permissions(account: Account) -> list[Json]:
    return [
        {"user": account.name, "vhost": vhost, **msgspec.structs.asdict(permission)}
        for vhost, permission in sorted(account.permissions.items())
    ]


def show_topic_permissions(account: Account) -> list[Json]:
    return [
        {"user": account.name, "vhost": vhost, "exchange": exchange, **msgspec.structs.asdict(permission)}
        for (vhost, exchange), permission in sorted(account.topic_permissions.items())
    ]


def _user(account: Account) -> Json:
    password = account.password
    shown: Json = {"name": account.name, "password_hash": password.text, "hashing_algorithm": password.algorithm}
    if password.slow:
        shown |= {"password_hash": "", "hashing_algorithm": RABBITMQ_DEFAULT}
        shown |= {"tailrace_password_hash": password.text, "tailrace_hashing_algorithm": password.algorithm}
    return {**shown, "tags": account.tags, "limits": account.limits}


def _metadata(vhost: VirtualHost) -> Json:
    facts = vhost.facts
    queue_type = {"default_queue_type": facts.default_queue_type} if facts.default_queue_type else {}
    return {"description": facts.description, "tags": facts.tags, **queue_type}


def _contents(vhost: VirtualHost) -> dict[str, list[Json]]:
    """Nothing that a restart would lose is exported."""
    parameters = [
        {"component": component, "name": name, "value": value}
        for component in sorted(vhost.parameters.components)
        for name, value in sorted(vhost.parameters.of(component).items())
    ]
    parameters += [
        {"component": OPERATOR_POLICY, "name": name, "value": msgspec.to_builtins(policy)}
        for name, policy in sorted(vhost.policies.operator.policies.items())
    ]
    mirrors = vhost.parameters.of(MIRROR)  # Each makes its own stream, and nothing can be routed there.
    queues = [queue for name, queue in sorted(vhost.destinations.items()) if queue.durable and name not in mirrors]
    bindings = [
        binding
        for binding in vhost.router.bindings()
        if binding.stored and (binding.to_exchange or binding.destination not in mirrors)
    ]
    return {
        "parameters": parameters,
        "policies": [
            {"name": name, **msgspec.to_builtins(policy)}
            for name, policy in sorted(vhost.policies.regular.policies.items())
        ],
        "queues": [_queue(queue) for queue in queues],
        "exchanges": [
            {
                "name": name,
                "type": exchange.kind,
                "durable": True,
                "auto_delete": exchange.auto_delete,
                "internal": exchange.internal,
                "arguments": exchange.arguments,
            }
            for name, exchange in sorted(vhost.router.exchanges.items())
            if exchange.durable and name and not name.startswith("amq.")
        ],
        "bindings": [
            {
                "source": binding.source,
                "destination": binding.destination,
                "destination_type": "exchange" if binding.to_exchange else "queue",
                "routing_key": binding.key,
                "arguments": binding.arguments,
            }
            for binding in sorted(bindings, key=lambda each: (each.source, each.destination, each.key, each.id))
        ],
    }


def _queue(queue: Destination) -> Json:
    auto_delete = isinstance(queue, Queue) and queue.auto_delete
    shown: Json = {"name": queue.name, "durable": True, "auto_delete": auto_delete, "arguments": queue.arguments}
    if isinstance(queue, Stream) and (queue.row.age_ms_max, queue.row.bytes_max) != (None, None):
        shown["tailrace_retention"] = {"max_age_ms": queue.row.age_ms_max, "max_bytes": queue.row.bytes_max}
    return shown
