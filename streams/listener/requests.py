"""The requests of an open Stream connection. Each checks its right, asks the engine, and replies."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final

from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX
from ...protocol.stream import commands as c
from ...protocol.stream.codec import encode, respond
from ...protocol.stream.commands import TEMPORARY_PUBLISHER_PREFIX, Code, Key, OffsetSpec, OffsetType
from .. import super_streams
from ..access import Right
from ..errors import (
    AccessRefusedError,
    AlreadyExistsError,
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
    StreamDamageError,
)
from ..single_active import Election
from ..stream import Stream, declare_stream, find_stream
from ..stream_arguments import from_stream_protocol
from ..vhost import VirtualHost
from .handshake import advertised_address
from .links import COMMANDS as LINK_COMMANDS
from .publisher import Publisher
from .subscription import Subscription, resolve

if TYPE_CHECKING:
    from .connection import StreamConnection

_CODES: Final = {
    NotFoundError: Code.STREAM_DOES_NOT_EXIST,
    AlreadyExistsError: Code.STREAM_ALREADY_EXISTS,
    AccessRefusedError: Code.ACCESS_REFUSED,
    StreamDamageError: Code.INTERNAL_ERROR,
}
# In RabbitMQ's order, because rstream takes the second item to be Publish.
_SERVED: Final = (1, 2, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 22, 23, 24, 25, 28, 29, 30, 31)


def serve(connection: StreamConnection, command: c.Command) -> None:
    directory = connection.commits.directory
    if directory is None or not directory.intercept(connection, command):
        serve_here(connection, command)


def serve_here(connection: StreamConnection, command: c.Command) -> None:
    handler = _HANDLERS.get(type(command))
    if handler is None:
        raise PeerError("unknown frame", Code.UNKNOWN_FRAME)
    try:
        handler(connection, command)
    except BrokerError as error:
        assert isinstance(command, c.Request)
        _finish(connection, command, _CODES.get(type(error), Code.PRECONDITION_FAILED))


def _finish(connection: StreamConnection, request: c.Request, code: Code = Code.OK) -> None:
    """Reply once the state that the reply speaks of is on disk, whoever made it so."""
    connection.send_after_commit(encode(respond(request, code)))


def _vhost(connection: StreamConnection) -> VirtualHost:
    assert connection.vhost is not None
    return connection.vhost


def _stream(connection: StreamConnection, right: Right, name: str) -> Stream:
    connection.require(right, name)
    return find_stream(_vhost(connection), name)


def _clean(name: str) -> str:
    return name.replace("\r", "").replace("\n", "")


def _answer_later(connection: StreamConnection, ask: Callable[[], Awaitable[c.Command]]) -> None:
    async def answer() -> None:
        try:
            connection.reply(await ask())
        except StreamDamageError as error:
            connection.fail(Code.INTERNAL_ERROR, str(error))

    connection.suspend(answer)


# Streams.


def _create(connection: StreamConnection, request: c.Create) -> None:
    name, vhost = _clean(request.stream), _vhost(connection)
    if name.startswith("amq."):
        raise PreconditionFailedError("the prefix is reserved")
    connection.require("configure", name)
    existed = name in vhost.destinations
    declare_stream(vhost, name, from_stream_protocol(request.arguments))
    _finish(connection, request, Code.STREAM_ALREADY_EXISTS if existed else Code.OK)


def _delete(connection: StreamConnection, request: c.Delete) -> None:
    _stream(connection, "configure", request.stream).delete()
    _finish(connection, request)


def _metadata(connection: StreamConnection, request: c.Metadata) -> None:
    destinations = _vhost(connection).destinations
    streams = [
        c.StreamMetadata(name, Code.OK, 0)
        if isinstance(destinations.get(name), Stream)
        else c.StreamMetadata(name, Code.STREAM_DOES_NOT_EXIST)
        for name in request.streams
    ]
    brokers = [c.BrokerAddress(0, *advertised_address(connection))] * any(each.code == Code.OK for each in streams)
    connection.reply(c.MetadataResponse(request.correlation_id, brokers, streams))


def _stats(connection: StreamConnection, request: c.StreamStats) -> None:
    stream = _stream(connection, "read", request.stream)

    async def ask() -> c.Command:
        last_chunk = stream.next_offset - 1
        with contextlib.suppress(StreamDamageError):  # A reader needs these numbers to get at what is undamaged.
            last_chunk = await stream.last_chunk()
        stats = {
            "first_chunk_id": stream.first_offset,
            "last_chunk_id": last_chunk,
            "committed_chunk_id": last_chunk,
            "committed_offset": stream.next_offset - 1,
        }
        is_empty = stream.first_offset == stream.next_offset
        return c.StreamStatsResponse(request.correlation_id, Code.OK, dict.fromkeys(stats, -1) if is_empty else stats)

    _answer_later(connection, ask)


def _resolve(connection: StreamConnection, request: c.ResolveOffsetSpec) -> None:
    stream = _stream(connection, "read", request.stream)

    async def ask() -> c.Command:
        offset = await resolve(stream, request.offset)
        return c.ResolveOffsetSpecResponse(request.correlation_id, Code.OK, OffsetSpec(OffsetType.OFFSET, offset))

    _answer_later(connection, ask)


# Super streams.


def _create_super_stream(connection: StreamConnection, request: c.CreateSuperStream) -> None:
    assert connection.user is not None
    vhost, name, streams = _vhost(connection), _clean(request.name), [_clean(each) for each in request.partitions]
    super_streams.check_super_stream_rights(connection.broker.access, connection.user, vhost, name, streams)
    arguments = from_stream_protocol(request.arguments)
    super_streams.create_super_stream(vhost, name, streams, request.binding_keys, arguments)
    _finish(connection, request)


def _delete_super_stream(connection: StreamConnection, request: c.DeleteSuperStream) -> None:
    assert connection.user is not None
    vhost, name = _vhost(connection), request.name
    streams = super_streams.partitions(vhost, name) if name in vhost.router.exchanges else []
    super_streams.check_super_stream_rights(connection.broker.access, connection.user, vhost, name, streams)
    super_streams.delete_super_stream(vhost, name)
    _finish(connection, request)


def _route(connection: StreamConnection, request: c.Route) -> None:
    streams = super_streams.route(_vhost(connection), request.super_stream, request.routing_key)
    connection.reply(c.RouteResponse(request.correlation_id, Code.OK, streams))


def _partitions(connection: StreamConnection, request: c.Partitions) -> None:
    streams = super_streams.partitions(_vhost(connection), request.super_stream)
    connection.reply(c.PartitionsResponse(request.correlation_id, Code.OK, streams))


# Publishers.


def _declare_publisher(connection: StreamConnection, request: c.DeclarePublisher) -> None:
    stream, name = _stream(connection, "write", request.stream), request.reference
    stream.require_writable()
    is_taken = name and any(each.name == name and each.stream is stream for each in connection.publishers.values())
    if request.publisher_id in connection.publishers or is_taken or len(name.encode()) > NAME_BYTES_MAX:
        raise PreconditionFailedError("the id or the name is in use, or the name is too long")
    Publisher(connection, request.publisher_id, stream, name)
    connection.reply(respond(request))


def _delete_publisher(connection: StreamConnection, request: c.DeletePublisher) -> None:
    publisher = connection.publishers.get(request.publisher_id)
    if publisher is not None:
        publisher.close(True)
    _finish(connection, request, Code.PUBLISHER_DOES_NOT_EXIST if publisher is None else Code.OK)


def _query_sequence(connection: StreamConnection, request: c.QueryPublisherSequence) -> None:
    sequence = _stream(connection, "read", request.stream).sequences.last(request.reference) or 0
    connection.send_after_commit(encode(c.QueryPublisherSequenceResponse(request.correlation_id, Code.OK, sequence)))


# Subscriptions.


def _subscribe(connection: StreamConnection, request: c.Subscribe) -> None:
    stream, properties = _stream(connection, "read", request.stream), request.properties
    if request.subscription_id in connection.subscriptions:
        return connection.reply(respond(request, Code.SUBSCRIPTION_ID_IN_USE))
    name, election = properties.get("name", ""), None
    if properties.get("single-active-consumer") == "true":
        super_stream = properties.get("super-stream")
        index = None if super_stream is None else super_streams.partition_index(stream, super_stream)
        election = stream.elections.get(name) or Election(index)
        if not name or election.partition_index != index:
            raise PreconditionFailedError("the group has no name, or another partition index")
    # A temporary name serves as a lock among publishers, and is no group of readers.
    cursor = stream.cursors.open(name) if name and not name.startswith(TEMPORARY_PUBLISHER_PREFIX) else None
    connection.reply(respond(request))
    subscription = Subscription(connection, request, stream)
    if cursor is not None:
        subscription.cursor = cursor
        cursor.join(subscription)
    if election is None:
        return subscription.start(request.offset)
    subscription.election = stream.elections[name] = election
    subscription.is_chosen = False
    return election.join(subscription)


def _unsubscribe(connection: StreamConnection, request: c.Unsubscribe) -> None:
    subscription = connection.subscriptions.get(request.subscription_id)
    if subscription is not None:
        subscription.close()
    connection.reply(respond(request, Code.SUBSCRIPTION_ID_UNKNOWN if subscription is None else Code.OK))


def _consumer_updated(connection: StreamConnection, response: c.ConsumerUpdateResponse) -> None:
    for subscription in connection.subscriptions.values():
        if subscription.question == response.correlation_id:
            return subscription.answer(response.offset)
    return None


def _query_offset(connection: StreamConnection, request: c.QueryOffset) -> None:
    response = connection.memberships.query(request, _stream(connection, "read", request.stream))
    connection.send_after_commit(encode(response))


# The connection.


def _exchange_versions(connection: StreamConnection, request: c.ExchangeCommandVersions) -> None:
    if any(each.key == Key.DELIVER and each.highest >= 2 for each in request.versions):
        connection.deliver_version = 2
    versions = [c.CommandVersion(key, 1, 2 if key == Key.PUBLISH else 1) for key in _SERVED]
    connection.reply(c.ExchangeCommandVersionsResponse(request.correlation_id, Code.OK, versions))


def _close(connection: StreamConnection, request: c.Close) -> None:
    _finish(connection, request)
    connection.commits.after_commit(connection.finish)


_HANDLERS: Final[dict[type[c.Command], Callable[[StreamConnection, Any], None]]] = {
    c.Create: _create,
    c.Delete: _delete,
    c.Metadata: _metadata,
    c.StreamStats: _stats,
    c.ResolveOffsetSpec: _resolve,
    c.CreateSuperStream: _create_super_stream,
    c.DeleteSuperStream: _delete_super_stream,
    c.Route: _route,
    c.Partitions: _partitions,
    c.DeclarePublisher: _declare_publisher,
    c.DeletePublisher: _delete_publisher,
    c.QueryPublisherSequence: _query_sequence,
    c.Subscribe: _subscribe,
    c.Unsubscribe: _unsubscribe,
    c.ConsumerUpdateResponse: _consumer_updated,
    c.QueryOffset: _query_offset,
    c.ExchangeCommandVersions: _exchange_versions,
    c.Close: _close,
    **dict.fromkeys(LINK_COMMANDS, lambda connection, command: connection.link.serve(command)),
}
