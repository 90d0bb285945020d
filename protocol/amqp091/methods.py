"""Every method, in both directions. A class's fields are its wire layout, which `codec` reads from the annotations.

`str` is a short string, `bytes` a long one and `bool` a bit.
"""

from typing import Annotated, ClassVar

import msgspec

from .tables import Table

Octet = Annotated[int, 1]
Short = Annotated[int, 2]
Long = Annotated[int, 4]
LongLong = Annotated[int, 8]


class Method(msgspec.Struct):
    ids: ClassVar[tuple[int, int]]


class ConnectionStart(Method):
    ids = 10, 10
    version_major: Octet = 0
    version_minor: Octet = 9
    server_properties: Table = msgspec.field(default_factory=dict)
    mechanisms: bytes = b""
    locales: bytes = b""


class ConnectionStartOk(Method):
    ids = 10, 11
    client_properties: Table = msgspec.field(default_factory=dict)
    mechanism: str = ""
    response: bytes = b""
    locale: str = ""


class ConnectionSecure(Method):
    ids = 10, 20
    challenge: bytes = b""


class ConnectionSecureOk(Method):
    ids = 10, 21
    response: bytes = b""


class ConnectionTune(Method):
    ids = 10, 30
    channel_max: Short = 0
    frame_max: Long = 0
    heartbeat: Short = 0


class ConnectionTuneOk(Method):
    ids = 10, 31
    channel_max: Short = 0
    frame_max: Long = 0
    heartbeat: Short = 0


class ConnectionOpen(Method):
    ids = 10, 40
    virtual_host: str = ""
    reserved: str = ""
    insist: bool = False


class ConnectionOpenOk(Method):
    ids = 10, 41
    reserved: str = ""


class ConnectionClose(Method):
    ids = 10, 50
    reply_code: Short = 0
    reply_text: str = ""
    class_id: Short = 0
    method_id: Short = 0


class ConnectionCloseOk(Method):
    ids = 10, 51


class ConnectionBlocked(Method):
    ids = 10, 60
    reason: str = ""


class ConnectionUnblocked(Method):
    ids = 10, 61


class ConnectionUpdateSecret(Method):
    ids = 10, 70
    new_secret: bytes = b""
    reason: str = ""


class ConnectionUpdateSecretOk(Method):
    ids = 10, 71


class ChannelOpen(Method):
    ids = 20, 10
    reserved: str = ""


class ChannelOpenOk(Method):
    ids = 20, 11
    reserved: bytes = b""


class ChannelFlow(Method):
    ids = 20, 20
    active: bool = False


class ChannelFlowOk(Method):
    ids = 20, 21
    active: bool = False


class ChannelClose(Method):
    ids = 20, 40
    reply_code: Short = 0
    reply_text: str = ""
    class_id: Short = 0
    method_id: Short = 0


class ChannelCloseOk(Method):
    ids = 20, 41


class AccessRequest(Method):
    ids = 30, 10
    realm: str = ""
    exclusive: bool = False
    passive: bool = False
    active: bool = False
    write: bool = False
    read: bool = False


class AccessRequestOk(Method):
    ids = 30, 11
    ticket: Short = 0


class ExchangeDeclare(Method):
    ids = 40, 10
    ticket: Short = 0
    exchange: str = ""
    type: str = ""
    passive: bool = False
    durable: bool = False
    auto_delete: bool = False
    internal: bool = False
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class ExchangeDeclareOk(Method):
    ids = 40, 11


class ExchangeDelete(Method):
    ids = 40, 20
    ticket: Short = 0
    exchange: str = ""
    if_unused: bool = False
    no_wait: bool = False


class ExchangeDeleteOk(Method):
    ids = 40, 21


class ExchangeBind(Method):
    ids = 40, 30
    ticket: Short = 0
    destination: str = ""
    source: str = ""
    routing_key: str = ""
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class ExchangeBindOk(Method):
    ids = 40, 31


class ExchangeUnbind(Method):
    ids = 40, 40
    ticket: Short = 0
    destination: str = ""
    source: str = ""
    routing_key: str = ""
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class ExchangeUnbindOk(Method):
    ids = 40, 51


class QueueDeclare(Method):
    ids = 50, 10
    ticket: Short = 0
    queue: str = ""
    passive: bool = False
    durable: bool = False
    exclusive: bool = False
    auto_delete: bool = False
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class QueueDeclareOk(Method):
    ids = 50, 11
    queue: str = ""
    message_count: Long = 0
    consumer_count: Long = 0


class QueueBind(Method):
    ids = 50, 20
    ticket: Short = 0
    queue: str = ""
    exchange: str = ""
    routing_key: str = ""
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class QueueBindOk(Method):
    ids = 50, 21


class QueuePurge(Method):
    ids = 50, 30
    ticket: Short = 0
    queue: str = ""
    no_wait: bool = False


class QueuePurgeOk(Method):
    ids = 50, 31
    message_count: Long = 0


class QueueDelete(Method):
    ids = 50, 40
    ticket: Short = 0
    queue: str = ""
    if_unused: bool = False
    if_empty: bool = False
    no_wait: bool = False


class QueueDeleteOk(Method):
    ids = 50, 41
    message_count: Long = 0


class QueueUnbind(Method):
    ids = 50, 50
    ticket: Short = 0
    queue: str = ""
    exchange: str = ""
    routing_key: str = ""
    arguments: Table = msgspec.field(default_factory=dict)


class QueueUnbindOk(Method):
    ids = 50, 51


class BasicQos(Method):
    ids = 60, 10
    prefetch_size: Long = 0
    prefetch_count: Short = 0
    whole_channel: bool = False


class BasicQosOk(Method):
    ids = 60, 11


class BasicConsume(Method):
    ids = 60, 20
    ticket: Short = 0
    queue: str = ""
    consumer_tag: str = ""
    no_local: bool = False
    no_ack: bool = False
    exclusive: bool = False
    no_wait: bool = False
    arguments: Table = msgspec.field(default_factory=dict)


class BasicConsumeOk(Method):
    ids = 60, 21
    consumer_tag: str = ""


class BasicCancel(Method):
    ids = 60, 30
    consumer_tag: str = ""
    no_wait: bool = False


class BasicCancelOk(Method):
    ids = 60, 31
    consumer_tag: str = ""


class BasicPublish(Method):
    ids = 60, 40
    ticket: Short = 0
    exchange: str = ""
    routing_key: str = ""
    mandatory: bool = False
    immediate: bool = False


class BasicReturn(Method):
    ids = 60, 50
    reply_code: Short = 0
    reply_text: str = ""
    exchange: str = ""
    routing_key: str = ""


class BasicDeliver(Method):
    ids = 60, 60
    consumer_tag: str = ""
    delivery_tag: LongLong = 0
    redelivered: bool = False
    exchange: str = ""
    routing_key: str = ""


class BasicGet(Method):
    ids = 60, 70
    ticket: Short = 0
    queue: str = ""
    no_ack: bool = False


class BasicGetOk(Method):
    ids = 60, 71
    delivery_tag: LongLong = 0
    redelivered: bool = False
    exchange: str = ""
    routing_key: str = ""
    message_count: Long = 0


class BasicGetEmpty(Method):
    ids = 60, 72
    reserved: str = ""


class BasicAck(Method):
    ids = 60, 80
    delivery_tag: LongLong = 0
    multiple: bool = False


class BasicReject(Method):
    ids = 60, 90
    delivery_tag: LongLong = 0
    requeue: bool = False


class BasicRecoverAsync(Method):
    ids = 60, 100
    requeue: bool = False


class BasicRecover(Method):
    ids = 60, 110
    requeue: bool = False


class BasicRecoverOk(Method):
    ids = 60, 111


class BasicNack(Method):
    ids = 60, 120
    delivery_tag: LongLong = 0
    multiple: bool = False
    requeue: bool = False


class ConfirmSelect(Method):
    ids = 85, 10
    no_wait: bool = False


class ConfirmSelectOk(Method):
    ids = 85, 11


class TxSelect(Method):
    ids = 90, 10


class TxSelectOk(Method):
    ids = 90, 11


class TxCommit(Method):
    ids = 90, 20


class TxCommitOk(Method):
    ids = 90, 21


class TxRollback(Method):
    ids = 90, 30


class TxRollbackOk(Method):
    ids = 90, 31
