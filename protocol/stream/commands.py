"""The Stream protocol's commands, apart from those that carry messages and credit.

Fields stand in wire order and their annotations give the wire type: `codec` needs nothing else.
"""

from enum import IntEnum
from typing import Annotated, Final

from msgspec import Struct

FRAME_BYTES_DEFAULT: Final = 2**20
HEARTBEAT_SECONDS_DEFAULT: Final = 60
RESPONSE: Final = 0x8000  # Set in the key of a response.
NO_LEADER: Final = 0xFFFF

# A publisher whose name starts like this wants deduplication only while it runs.
TEMPORARY_PUBLISHER_PREFIX: Final = "tailrace-temporary-"

# With this Subscribe property, Tailrace sends an empty chunk to say how far a filter has skipped.
PROGRESS_PROPERTY: Final = "tailrace-progress"


class Key(IntEnum):
    DECLARE_PUBLISHER = 1
    PUBLISH = 2
    PUBLISH_CONFIRM = 3
    PUBLISH_ERROR = 4
    QUERY_PUBLISHER_SEQUENCE = 5
    DELETE_PUBLISHER = 6
    SUBSCRIBE = 7
    DELIVER = 8
    CREDIT = 9
    STORE_OFFSET = 10
    QUERY_OFFSET = 11
    UNSUBSCRIBE = 12
    CREATE = 13
    DELETE = 14
    METADATA = 15
    METADATA_UPDATE = 16
    PEER_PROPERTIES = 17
    SASL_HANDSHAKE = 18
    SASL_AUTHENTICATE = 19
    TUNE = 20
    OPEN = 21
    CLOSE = 22
    HEARTBEAT = 23
    ROUTE = 24
    PARTITIONS = 25
    CONSUMER_UPDATE = 26
    EXCHANGE_COMMAND_VERSIONS = 27
    STREAM_STATS = 28
    CREATE_SUPER_STREAM = 29
    DELETE_SUPER_STREAM = 30
    RESOLVE_OFFSET_SPEC = 31


class Code(IntEnum):
    OK = 1
    STREAM_DOES_NOT_EXIST = 2
    SUBSCRIPTION_ID_IN_USE = 3
    SUBSCRIPTION_ID_UNKNOWN = 4
    STREAM_ALREADY_EXISTS = 5
    STREAM_NOT_AVAILABLE = 6
    SASL_MECHANISM_UNSUPPORTED = 7
    AUTHENTICATION_FAILURE = 8
    SASL_ERROR = 9
    SASL_CHALLENGE = 10
    LOOPBACK_ONLY = 11
    VHOST_ACCESS_FAILURE = 12
    UNKNOWN_FRAME = 13
    FRAME_TOO_LARGE = 14
    INTERNAL_ERROR = 15
    ACCESS_REFUSED = 16
    PRECONDITION_FAILED = 17
    PUBLISHER_DOES_NOT_EXIST = 18
    NO_OFFSET = 19
    CANNOT_CHANGE_MECHANISM = 20
    CANNOT_CHANGE_USERNAME = 21


class OffsetType(IntEnum):
    NONE = 0  # Only in a ConsumerUpdateResponse, where it means "as in Subscribe".
    FIRST = 1
    LAST = 2  # The last chunk, which may hold many messages.
    NEXT = 3
    OFFSET = 4
    TIMESTAMP = 5


class OffsetSpec(Struct, frozen=True):
    """Where a subscription starts. `value` is an offset, or milliseconds since 1970."""

    type: OffsetType
    value: int = 0


# The annotation is the `struct` format of the number.
U8 = Annotated[int, "B"]
U16 = Annotated[int, "H"]
U32 = Annotated[int, "I"]
U64 = Annotated[int, "Q"]
I64 = Annotated[int, "q"]

OMISSIBLE: Final = "omissible"  # The frame may end before this field.
TrailingMap = Annotated[dict[str, str], OMISSIBLE]


class Command(Struct):
    """Anything that travels in a frame."""


class Request(Command):
    """A command that is answered, by a response with the same correlation id."""

    correlation_id: U32


class Response(Command):
    """Fields after the code have defaults, because a refusal keeps the full shape."""

    correlation_id: U32
    code: U16 = Code.OK


class Status(Response):
    """The response to any request that is answered by a code alone. See `codec.respond`."""

    request_key: int = 0  # Travels in the frame's header.


# Opening and closing.


class PeerProperties(Request):
    properties: dict[str, str]


class PeerPropertiesResponse(Response):
    properties: TrailingMap = {}


class SaslHandshake(Request):
    pass


class SaslHandshakeResponse(Response):
    mechanisms: list[str] = []


class SaslAuthenticate(Request):
    mechanism: str
    data: bytes

    def __repr__(self) -> str:
        return f"SaslAuthenticate({self.correlation_id}, {self.mechanism!r}, <secret>)"


class SaslChallenge(Response):
    """Answers SaslAuthenticate with code 10. Any other answer is a `Status`."""

    data: bytes = b""


class Tune(Command):
    frame_bytes_max: U32
    heartbeat_seconds: U32


class Open(Request):
    vhost: str


class OpenResponse(Response):
    properties: TrailingMap = {}


class Close(Request):
    code: U16
    reason: str


class Heartbeat(Command):
    pass


class CommandVersion(Struct, frozen=True):
    key: U16
    lowest: U16
    highest: U16


class ExchangeCommandVersions(Request):
    versions: list[CommandVersion]


class ExchangeCommandVersionsResponse(Response):
    versions: list[CommandVersion] = []


# Streams.


class Create(Request):
    stream: str
    arguments: dict[str, str]


class Delete(Request):
    stream: str


class Metadata(Request):
    streams: list[str]


class BrokerAddress(Struct, frozen=True):
    reference: U16
    host: str
    port: U32


class StreamMetadata(Struct):
    stream: str
    code: U16
    leader: U16 = NO_LEADER
    replicas: list[U16] = []


class MetadataResponse(Command):
    """The one response with no code of its own."""

    correlation_id: U32
    brokers: list[BrokerAddress]
    streams: list[StreamMetadata]


class MetadataUpdate(Command):
    code: U16
    stream: str


class StreamStats(Request):
    stream: str


class StreamStatsResponse(Response):
    stats: dict[str, I64] = {}


class ResolveOffsetSpec(Request):
    stream: str
    offset: OffsetSpec
    properties: TrailingMap = {}


class ResolveOffsetSpecResponse(Response):
    offset: OffsetSpec = OffsetSpec(OffsetType.OFFSET)


# Super streams.


class CreateSuperStream(Request):
    name: str
    partitions: list[str]
    binding_keys: list[str]
    arguments: dict[str, str]


class DeleteSuperStream(Request):
    name: str


class Route(Request):
    routing_key: str
    super_stream: str


class RouteResponse(Response):
    streams: list[str] = []


class Partitions(Request):
    super_stream: str


class PartitionsResponse(Response):
    streams: list[str] = []


# Publishers.


class DeclarePublisher(Request):
    publisher_id: U8
    reference: str
    stream: str


class DeletePublisher(Request):
    publisher_id: U8


class QueryPublisherSequence(Request):
    reference: str
    stream: str


class QueryPublisherSequenceResponse(Response):
    sequence: U64 = 0


class PublishFailure(Struct, frozen=True):
    publishing_id: U64
    code: U16


class PublishError(Command):
    publisher_id: U8
    failures: list[PublishFailure]


# Subscriptions.


class Subscribe(Request):
    subscription_id: U8
    stream: str
    offset: OffsetSpec
    credit: U16
    properties: TrailingMap = {}


class Unsubscribe(Request):
    subscription_id: U8


class CreditResponse(Command):
    """Sent only when credit is refused, and with no correlation id."""

    code: U16
    subscription_id: U8


class StoreOffset(Command):
    reference: str
    stream: str
    offset: U64


class QueryOffset(Request):
    reference: str
    stream: str


class QueryOffsetResponse(Response):
    offset: U64 = 0


class ConsumerUpdate(Request):
    subscription_id: U8
    active: bool


class ConsumerUpdateResponse(Response):
    offset: Annotated[OffsetSpec, OMISSIBLE] = OffsetSpec(OffsetType.NONE)
