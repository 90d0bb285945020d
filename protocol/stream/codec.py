"""Turns the Stream protocol's commands into frames and back.

    u32 size (not counting itself) | u16 key | u16 version | body

Publish, PublishConfirm, Deliver and Credit never come here: see `chunk`, `outgoing` and `transfer`.
"""

import struct
from typing import Final

from ..errors import PeerError
from . import commands as c
from . import extension
from .commands import RESPONSE, Code, Command, Key
from .fields import Source, field_for, malformed

_HEADER: Final = struct.Struct(">IHH")

# What a client may ask, and the shape of the answer.
_REQUESTS: Final[dict[int, tuple[type[Command], type[Command]]]] = {
    Key.DECLARE_PUBLISHER: (c.DeclarePublisher, c.Status),
    Key.QUERY_PUBLISHER_SEQUENCE: (c.QueryPublisherSequence, c.QueryPublisherSequenceResponse),
    Key.DELETE_PUBLISHER: (c.DeletePublisher, c.Status),
    Key.SUBSCRIBE: (c.Subscribe, c.Status),
    Key.QUERY_OFFSET: (c.QueryOffset, c.QueryOffsetResponse),
    Key.UNSUBSCRIBE: (c.Unsubscribe, c.Status),
    Key.CREATE: (c.Create, c.Status),
    Key.DELETE: (c.Delete, c.Status),
    Key.METADATA: (c.Metadata, c.MetadataResponse),
    Key.PEER_PROPERTIES: (c.PeerProperties, c.PeerPropertiesResponse),
    Key.SASL_HANDSHAKE: (c.SaslHandshake, c.SaslHandshakeResponse),
    Key.SASL_AUTHENTICATE: (c.SaslAuthenticate, c.Status),
    Key.OPEN: (c.Open, c.OpenResponse),
    Key.CLOSE: (c.Close, c.Status),
    Key.ROUTE: (c.Route, c.RouteResponse),
    Key.PARTITIONS: (c.Partitions, c.PartitionsResponse),
    Key.EXCHANGE_COMMAND_VERSIONS: (c.ExchangeCommandVersions, c.ExchangeCommandVersionsResponse),
    Key.STREAM_STATS: (c.StreamStats, c.StreamStatsResponse),
    Key.CREATE_SUPER_STREAM: (c.CreateSuperStream, c.Status),
    Key.DELETE_SUPER_STREAM: (c.DeleteSuperStream, c.Status),
    Key.RESOLVE_OFFSET_SPEC: (c.ResolveOffsetSpec, c.ResolveOffsetSpecResponse),
    **extension.REQUESTS,
}

FROM_CLIENT: Final[dict[int, type[Command]]] = {
    **{key: request for key, (request, _) in _REQUESTS.items()},
    Key.STORE_OFFSET: c.StoreOffset,
    Key.HEARTBEAT: c.Heartbeat,
    Key.TUNE: c.Tune,
    RESPONSE | Key.TUNE: c.Tune,  # Java and Go answer Tune with the response bit set.
    RESPONSE | Key.CLOSE: c.Status,
    RESPONSE | Key.CONSUMER_UPDATE: c.ConsumerUpdateResponse,
    **extension.FROM_CLIENT,
}

FROM_SERVER: Final[dict[int, type[Command]]] = {
    **{RESPONSE | key: response for key, (_, response) in _REQUESTS.items()},
    Key.PUBLISH_ERROR: c.PublishError,
    Key.METADATA_UPDATE: c.MetadataUpdate,
    Key.TUNE: c.Tune,
    Key.CLOSE: c.Close,
    Key.HEARTBEAT: c.Heartbeat,
    Key.CONSUMER_UPDATE: c.ConsumerUpdate,
    RESPONSE | Key.CREDIT: c.CreditResponse,
    **extension.FROM_SERVER,
}

_KEYS: Final[dict[type[Command], int]] = {
    **{kind: key for key, kind in (*FROM_CLIENT.items(), *FROM_SERVER.items())},
    c.Tune: Key.TUNE,
    c.SaslChallenge: RESPONSE | Key.SASL_AUTHENTICATE,
}


def encode(command: Command) -> bytes:
    """Return the whole frame, size included.

    Raises:
        ValueError: A number or a string does not fit its field.
    """
    kind = type(command)
    key = RESPONSE | command.request_key if isinstance(command, c.Status) else _KEYS[kind]
    try:
        body = field_for(kind).write(command)
    except struct.error as error:
        raise ValueError(f"A number in {kind.__name__} is out of range: {error}.") from None
    return _HEADER.pack(len(body) + 4, key, 1) + body


def respond(request: c.Request, code: int = Code.OK) -> c.Response:
    """Return the response to `request` that holds `code`, with any further fields empty.

    Raises:
        TypeError: The request is Metadata, whose response has no code.
    """
    key = _KEYS[type(request)]
    kind = FROM_SERVER.get(RESPONSE | key) or FROM_CLIENT[RESPONSE | key]
    if kind is c.Status:
        return c.Status(request.correlation_id, code, key)
    if not issubclass(kind, c.Response):
        raise TypeError(f"{kind.__name__} has no response code.")
    return kind(request.correlation_id, code)


def decode_from_client(frame: bytes) -> Command:
    """Decode one frame, from its key to its end (so without the size).

    Raises:
        PeerError: The frame is unknown or malformed. The code is UNKNOWN_FRAME.
    """
    return _decode(FROM_CLIENT, frame)


def decode_from_server(frame: bytes) -> Command:
    """As `decode_from_client`, for the other direction."""
    return _decode(FROM_SERVER, frame)


def _decode(kinds: dict[int, type[Command]], frame: bytes) -> Command:
    source = Source(frame)
    key, version = struct.unpack(">HH", source.take(4))
    kind = kinds.get(key)
    if kind is None or version != 1:
        raise PeerError("unknown frame", Code.UNKNOWN_FRAME)
    if key == _KEYS[c.SaslChallenge] and frame[8:10] == Code.SASL_CHALLENGE.to_bytes(2):
        kind = c.SaslChallenge
    command: Command = field_for(kind).read(source)
    if isinstance(command, c.ConsumerUpdateResponse):
        return command  # rstream appends a value even to the offset types that have none.
    if source.left:
        # Some clients count a string in characters. Going on would act on a shortened name.
        raise malformed(f"bytes are left over after {kind.__name__}")
    if isinstance(command, c.Status):
        command.request_key = key & ~RESPONSE
    elif isinstance(command, c.Subscribe | c.ResolveOffsetSpec) and command.offset.type is c.OffsetType.NONE:
        raise malformed("unknown offset type")
    return command
