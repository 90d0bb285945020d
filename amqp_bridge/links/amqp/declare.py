"""Finding and making queues and exchanges on a broker that is reached over AMQP."""

import re
from typing import Final

from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.replies import Reply
from ....protocol.amqp091.tables import Table
from ..errors import AmqpRefusedError
from .connection import AmqpClient

LOOK_SECONDS: Final = 2.0
"""Deleting an exchange cuts off a link that is bound to it without a word, so the link looks for it this often."""
_OTHER_TYPE: Final = re.compile(r"inequivalent arg 'type' .* but current is '+([^']+)'")
_STREAM_ARGUMENT: Final = re.compile(r"inequivalent arg '(x-max-age|x-stream-|x-queue-type' .* current is .*'stream')")


def rebind_seconds(client: AmqpClient) -> float:
    """How often a link binds again, in case its exchange was made anew between two looks. RabbitMQ pays for each."""
    return LOOK_SECONDS if "tailrace_version" in client.properties else 30.0


async def queue_depth(client: AmqpClient, name: str) -> int | None:
    """The number of ready messages, or None if there is no such queue."""
    try:
        return (await client.once(m.QueueDeclare(queue=name, passive=True), m.QueueDeclareOk)).message_count
    except AmqpRefusedError as refusal:
        if refusal.code != Reply.NOT_FOUND:
            raise
        return None


async def ensure_queue(client: AmqpClient, name: str, arguments: Table, create: bool = True) -> int:
    """Return its depth. A queue that exists is taken as it is, whatever its arguments."""
    if (depth := await queue_depth(client, name)) is not None:
        return depth
    request = m.QueueDeclare(queue=name, passive=not create, durable=True, arguments=arguments)
    return (await client.once(request, m.QueueDeclareOk)).message_count


async def is_stream(client: AmqpClient, name: str) -> bool:
    """Whether a queue that exists is a stream, as far as the refusal of a declare shows that."""
    request = m.QueueDeclare(queue=name, durable=True, arguments={"x-queue-type": "classic"})
    try:
        await client.once(request, m.QueueDeclareOk)
    except AmqpRefusedError as refusal:
        return bool(_STREAM_ARGUMENT.search(refusal.text))
    return False


async def has_exchange(client: AmqpClient, name: str) -> bool:
    try:
        await client.once(m.ExchangeDeclare(exchange=name, passive=True), m.ExchangeDeclareOk)
    except AmqpRefusedError as refusal:
        if refusal.code != Reply.NOT_FOUND:
            raise
        return False
    return True


async def exchange_type(client: AmqpClient, name: str) -> str | None:
    """The type of an exchange that exists, or None if this user may not learn it.

    AMQP cannot ask. But the refusal of a declare names the first thing that differs, and the type comes first.
    """
    try:
        await client.once(m.ExchangeDeclare(exchange=name, type="direct", durable=True), m.ExchangeDeclareOk)
    except AmqpRefusedError as refusal:
        if found := _OTHER_TYPE.search(refusal.text):
            return found[1]
        if refusal.code != Reply.PRECONDITION_FAILED or "'type'" in refusal.text or refusal.text.endswith("..."):
            return None
    return "direct"


async def is_same_place(one: AmqpClient, other: AmqpClient) -> bool:
    """Whether two connections are to one virtual host. Unrelated brokers can share a name, so it is put to a test."""
    if (one.cluster_name, one.address.uri.vhost) != (other.cluster_name, other.address.uri.vhost):
        return False
    if one.address.place == other.address.place:
        return True
    try:
        marker = await one.once(m.QueueDeclare(exclusive=True), m.QueueDeclareOk)
    except AmqpRefusedError:
        return True
    try:
        return await queue_depth(other, marker.queue) is not None
    except AmqpRefusedError:
        return True
    finally:
        if one.failure is None:
            await one.once(m.QueueDelete(queue=marker.queue), m.QueueDeleteOk)
