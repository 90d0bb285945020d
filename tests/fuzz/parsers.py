"""Every parser as a function of bytes, with the errors that are its own and some inputs that it accepts.

A function also checks what must hold for any input that is accepted.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from crc32c import crc32c
from librt.strings import BytesWriter

from support.faulty_disk import FaultyDisk
from support.stream_client import CODECS, sub_batch
from support.stream_peer import FIRST, publish_frame
from tailrace.amqp_bridge import formats
from tailrace.amqp_bridge.amqp10.arrivals import Arrivals
from tailrace.amqp_bridge.amqp10.termini import read_filters
from tailrace.amqp_bridge.links.address import parse_address
from tailrace.amqp_bridge.message import DIED, Message, join_address
from tailrace.amqp_bridge.queues.deaths import dead_letter
from tailrace.protocol.amqp091 import frames, methods, parcels, tables
from tailrace.protocol.amqp091.codec import decode_method, encode_method
from tailrace.protocol.amqp091.properties import Properties, decode_properties, encode_properties
from tailrace.protocol.amqp091.scan import PropertyScan
from tailrace.protocol.amqp10 import codec as amqp10
from tailrace.protocol.amqp10 import frames as amqp10_framing
from tailrace.protocol.amqp10 import message as amqp10_message
from tailrace.protocol.amqp10 import performatives, types
from tailrace.protocol.amqp10.addresses import parse_address as parse_amqp10_address
from tailrace.protocol.amqp10.envelope import Envelope
from tailrace.protocol.amqp10.filters import PropertyFilter
from tailrace.protocol.amqp10.sections import Sections, body_of
from tailrace.protocol.convert.to_amqp091 import ToAmqp091
from tailrace.protocol.convert.to_amqp10 import ToAmqp10
from tailrace.protocol.errors import PeerError
from tailrace.protocol.stream import bodies, chunk, entries, outgoing, pieces, transfer
from tailrace.protocol.stream import codec as stream_codec
from tailrace.protocol.stream import commands as c
from tailrace.segments.errors import FormatError, StoreDamageError
from tailrace.segments.record import build_record, split_records
from tailrace.segments.recovery import open_store
from tailrace.segments.repair import Repair
from tailrace.segments.salvage import Salvage
from tailrace.segments.segment import Segment
from tailrace.streams.access.ldap.queries import read_query
from tailrace.streams.access.mechanisms import read_amqplain, read_plain
from tailrace.streams.access.passwords import parse_hash
from tailrace.streams.ages import parse_max_age
from tailrace.streams.client.errors import UriError
from tailrace.streams.client.uri import parse_uri
from tailrace.streams.errors import PreconditionFailedError
from tailrace.streams.position import parse_position
from tailrace.tools.cli.jsonl import read_line
from tailrace.tools.config.listeners import Overrides
from tailrace.tools.config.load import load_config
from tailrace.tools.config.syntax import ConfigError
from tailrace.tools.definitions.document import DefinitionsError, Document
from tailrace.tools.http import dump


class Parser(NamedTuple):
    parse: Callable[[bytes], object]
    errors: type | tuple
    samples: list

    def accepts(self, data):
        try:
            self.parse(data)
        except self.errors:
            return False
        return True


PARSERS = {}


def parser(errors, *samples):
    def add(parse):
        PARSERS[parse.__name__] = Parser(parse, errors, samples)

    return add


def accepted(parse, *arguments):
    """For a step that must take whatever an earlier one let through."""
    try:
        return parse(*arguments)
    except PeerError as error:
        raise AssertionError(f"{parse.__qualname__} refused what was accepted before: {error}") from error


TABLE = {"text": "é", "n": 1, "small": tables.Int8(-1), "list": [1.5, None, b"\xff", {"t": tables.Timestamp(9)}]}
DEATH = {"queue": "q", "reason": "expired", "count": 1, "time": tables.Timestamp(1), "routing-keys": ["k"]}
PROPERTIES = [
    encode_properties(Properties(content_type="a/b", headers=TABLE, priority=3, expiration="10", message_id="id")),
    encode_properties(Properties(headers={"x-death": [DEATH], "CC": ["k"], "x-stream-filter-value": "v"})),
]
MESSAGES = [
    amqp10_message.encode_message(amqp10_message.Message([b"body"])),
    *(ToAmqp10().convert(join_address("x", "k"), properties, b"body") for properties in PROPERTIES),
]
ENTRIES = [entries.join(MESSAGES), *(sub_batch([b"one", b"two" * 30], codec) for codec in CODECS)]

# Frames.


@parser(
    PeerError,
    encode_method(1, methods.QueueDeclare(queue="q", arguments=TABLE)),
    encode_method(0, methods.ConnectionStartOk(TABLE, "PLAIN", b"\0a\0b")) + frames.HEARTBEAT_FRAME,
    encode_method(1, methods.BasicPublish(exchange="x", routing_key="k")),
)
def amqp091_frames(data):
    position = 0
    while (end := frames.frame_end(data, position, 4096)) >= 0:
        if data[position] == frames.METHOD:
            encode_method(1, decode_method(data[position + frames.PAYLOAD_AT : end - 1]))
        position = end


@parser(PeerError, tables.encode_table(TABLE))
def amqp091_table(data):
    encoded = tables.encode_table(tables.decode_table(data))
    assert tables.encode_table(accepted(tables.decode_table, encoded)) == encoded


@parser((), b"\0guest\0guest", tables.encode_table({"LOGIN": "guest", "PASSWORD": "guest"})[4:])
def logins(data):
    read_plain(data)
    read_amqplain(data)


@parser(
    PeerError,
    *(
        stream_codec.encode(command)[4:]
        for command in (
            c.Create(1, "s", {"k": "v"}),
            c.Subscribe(1, 0, "s", FIRST, 1, {"k": "v"}),
            c.Metadata(1, ["s"]),
        )
    ),
)
def stream_request(data):
    stream_codec.decode_from_client(data)


@parser(
    PeerError,
    stream_codec.encode(c.MetadataUpdate(6, "s"))[4:],
    stream_codec.encode(c.StreamStatsResponse(1, 1, {"first_chunk_id": 1}))[4:],
)
def stream_response(data):
    stream_codec.decode_from_server(data)


@parser(PeerError, b"".join(outgoing.confirm_frames(0, bytes(16)))[4:])
def stream_confirm(data):
    transfer.highest_confirmed(data)


@parser(PeerError, outgoing.deliver_prefix(0, 0, -1)[4:] + outgoing.chunk_of(0, 3, 0, 0, 3, ENTRIES[0]))
def stream_delivery(data):
    transfer.read_delivery(data)


@parser(
    PeerError,
    publish_frame(0, [1, 2], [b"one", b"two"])[7:],
    publish_frame(0, [1, 2], [b"one", b"two"], [b"a", b""])[7:],
    b"\1\0\0\0\0\1" + bytes(8) + ENTRIES[2],
)
def stream_publish(data):
    """Whatever passes the check is stored and filtered without a second one."""
    has_values, count = data[:1] == b"\2", int.from_bytes(data[2:6])
    chunk.check_publish(data := data.ljust(6, b"\0"), 6, len(data), count, has_values)
    builder = chunk.ChunkBuilder()
    accepted(builder.add_published, data, 6, len(data), has_values, chunk.Sequence(None), BytesWriter())
    for _, parts in builder.take():
        accepted(chunk.matching, b"".join(parts), 0, {b"a", b""})


@parser(PeerError, *ENTRIES)
def stream_entries(data):
    count = 0
    for run, messages in entries.runs(data, 0, len(data)):
        count += messages
        accepted(bodies.bodies_of, run)
        accepted(bodies.matching_ranges, run, {b"v"})
    entries.select(data, count // 2, count)


@parser(PeerError, *(pieces.join_pieces(pieces.from_entries(5, 0, each)) for each in ENTRIES[:3]))
def mirror_pieces(data):
    for piece in pieces.split_pieces(data, 0, len(data)):
        pieces.check_piece(piece)
        accepted(chunk.matching, piece.payload, 0, {b"a"})
        pieces.cut(piece, piece.first_offset + 1, piece.first_offset + piece.count)


@parser(PeerError, pieces.delivery_head(0, 7, b"marks", 0)[4:])
def mirror_delivery(data):
    pieces.read_delivery_head(data)


@parser(
    PeerError,
    encode_method(1, methods.BasicDeliver("tag", 1, False, "x", "k"))
    + frames.encode_frame(frames.HEADER, 1, b"\0\x3c\0\0" + (4).to_bytes(8) + PROPERTIES[0])
    + frames.encode_frame(frames.BODY, 1, b"body"),
)
def amqp091_from_broker(data):
    """What a link receives."""
    inbound = parcels.Inbound(4096)
    inbound.feed(data[: len(data) // 2])
    inbound.feed(data[len(data) // 2 :])
    for parcel in inbound.deliveries:
        parcels.headers_span(parcels.persistent(parcel.properties))


@parser(
    PeerError,
    performatives.encode_frame(0, performatives.Open("id", "host", 512, properties={"product": "p"})),
    performatives.encode_frame(0, performatives.SaslInit("PLAIN", b"\0a\0b")) + amqp10_framing.EMPTY_FRAME,
    performatives.encode_frame(1, performatives.Attach("a", 0, True, source=performatives.Source("/queues/q"))),
    performatives.encode_frame(1, performatives.Transfer(0, 1, b"tag", 0, True), MESSAGES[0]),
    performatives.encode_frame(1, performatives.Disposition(True, 1, 2, True, performatives.Accepted())),
)
def amqp10_frames(data):
    position, fields = 0, amqp10_framing.Fields()
    while 0 <= (end := amqp10_framing.frame_end(data, position, 4096)) <= len(data):
        if (start := amqp10_framing.body_start(data, position)) < end:
            code = fields.open_body(data, start, end)
            for read in (fields.number, fields.flag, fields.encoded) * 4:
                with suppress(PeerError):
                    read()
            body, payload = performatives.decode_body(data[start:end])
            assert code in (0, body.descriptor[0])
            assert payload == data[fields.end : end]
            accepted(performatives.encode, body)
        position = end


@parser(PeerError, b"/queues/a%2Fb", b"/exchanges/x/key", b"/exchange/x/k", b"/amq/queue/q", b"name")
def amqp10_address(data):
    parse_amqp10_address(data.decode(errors="replace"))


# Messages.


@parser(PeerError, amqp10.encode([1, "text", b"x", {types.Symbol("k"): [1.5, None, types.Timestamp(1)]}]))
def amqp10_value(data):
    encoded = amqp10.encode(amqp10.decode(data))
    assert amqp10.encode(accepted(amqp10.decode, encoded)) == encoded


@parser(PeerError, *MESSAGES)
def amqp10_sections(data):
    accepted(body_of, data)
    sections = Sections()
    if accepted(sections.scan, data, 0, len(data)):
        sections.annotation(b"x-routing-key")
        sections.value_at(sections.find(sections.application_properties, b"text"))
    amqp10_message.decode_message(data)


@parser((), *MESSAGES)
def amqp10_envelope(data):
    """Any bytes are filtered, stored and delivered, and what is delivered is a message."""
    wanted, envelope = PropertyFilter(), Envelope()
    wanted.add(types.Described(0x173, {"message-id": "&p:i"}))
    wanted.add(types.Described(0x174, {"text": "é"}))
    wanted.passes(data)
    envelope.open(data, frozenset([b"x-exchange"]))
    envelope.open(envelope.stored(), frozenset())
    delivered = envelope.delivered(False, 1)
    assert Sections().scan(delivered, 0, len(delivered))


@parser(
    PeerError,
    *MESSAGES,
    amqp10_message.encode_message(
        amqp10_message.Message([b"body"], header={"ttl": 5}, annotations={"x-cc": ["k"]}, footer={"x-sum": 1})
    ),
)
def amqp10_published(data):
    """A publish only scans the sections. Whatever passes must later be delivered, convert and die without an error."""
    arrivals, writer, found = Arrivals(len), formats.Amqp10Writer(), Sections()
    message = arrivals.message(data, join_address("x", "k"), True)
    dead = accepted(dead_letter, message, "q", "expired", "dead", None, 0)
    dead.would_cycle("q")
    found.scan(data, 0, len(data))
    for each in (message, accepted(formats.with_annotations, message, {"x-why": 1}), dead.message):
        accepted(formats.properties_of, each)
        for sent in (accepted(writer.entry, each), accepted(writer.delivery, each, True, 1)):
            assert sent.endswith(data[found.bare_start :]) or not found.is_bare_last
    arrivals.message(data, b"\1x", False)
    with suppress(PeerError):
        arrivals.message(data, b"", False)


@parser(
    PeerError,
    amqp10.encode({"offset": types.Described(types.Symbol("rabbitmq:stream-offset-spec"), "first")}) + MESSAGES[0],
    amqp10.encode({"a": types.Described(0x173, {"message-id": "&p:i"}), "b": types.Described(0x174, {"n": 1})})
    + MESSAGES[1],
)
def amqp10_filters(data):
    """A link's filters, and then a stream's entry."""
    given, end = amqp10.decode_at(data, 0, len(data))
    if isinstance(given, dict):
        tables.encode_table(read_filters(given, wanted := PropertyFilter())[0])
        accepted(wanted.passes, data[end:])


@parser((), *MESSAGES)
def to_amqp091(data):
    """A stream can hold any bytes, and an AMQP consumer must get a valid message for them."""
    converted = ToAmqp091(b"key")
    converted.convert(data, 0, len(data), 7)
    decode_properties(converted.properties)


@parser(PeerError, *PROPERTIES)
def amqp091_properties(data):
    """A publish only scans the properties. Whatever passes must later decode, convert and die without an error."""
    PropertyScan().scan(data)
    accepted(encode_properties, accepted(decode_properties, data))
    address = join_address("x", "k")
    accepted(amqp10_message.decode_message, accepted(ToAmqp10().convert, address, data, b"body"))
    message = Message(address, data, b"")
    message.flags |= DIED
    accepted(dead_letter, message, "q", "expired", "dead", None, 0).would_cycle("q")


@parser(ValueError, b'{"body": "a", "headers": {"n": 1, "l": [1.5]}, "properties": {"message_id": "x"}}')
def jsonl_line(data):
    read_line(data)


@parser(
    ValueError,
    b'{"body": "a", "routing_key": "k", "properties": {"timestamp": 9, "message_id": {"$string": "/w=="}}}',
    b'{"body_base64": "YQ==", "headers": {"n": {"$int8": 1}, "d": {"$decimal": [1, 2]}, "f": [{"$float32": 1.5}]}}',
)
def dump_line(data):
    address, properties, body = dump.from_line(data, "q")
    accepted(dump.to_line, Message(address, properties, body))


# Files, and what an operator types.

RECORDS = [build_record(1, 1, 1, offset, 1, 0, [b"message %d" % offset]) for offset in range(4)]


@parser((), b"".join(record.data for record in RECORDS))
def records(data):
    disk, segment = FaultyDisk(), Segment(1, 0, 0)
    disk.make_folder("logs")
    disk.make_folder("logs/1")
    disk.put(segment.path, data)
    segment.next_offset, segment.flushed = len(RECORDS), len(data)
    for found in (split_records(1, data), Salvage(disk, segment).records()):
        for record in found:  # atheris learns checksums from comparisons, so it can forge a record.
            assert record.data in data
            assert crc32c(record.data[4:], 1) == int.from_bytes(record.data[:4], "little")


@cache
def small_store():
    disk = FaultyDisk()
    store = open_store(disk, Random(0))
    log = store.create_log()
    for record in RECORDS[:2]:
        store.append(log, 1, 1, 0, [record.data])
        store.commit()
    return {path: data[:16384] for path, data in disk.contents().items() if path != "reserve"}


@parser((StoreDamageError, FormatError), b"\0\0\0\0", b"\1\0\x10\0junk", b"\2\0\0\0\xff")
def store_files(data):
    """The first byte picks a file, the next three a position, and the rest is written there."""
    files, disk = small_store(), FaultyDisk()
    for path, content in files.items():
        disk.put(path, content)
    path = sorted(files)[sum(data[:1]) % len(files)]
    disk.write(path, int.from_bytes(data[1:4]) % len(files[path]), [data[4:]])
    Repair(disk, Random(0))


@cache
def scratch_folder():
    return tempfile.TemporaryDirectory()


@parser(
    ConfigError,
    b"listeners.tcp.1 = 127.0.0.1:5672\ndisk_free_limit.absolute = 1GB # room\r\ndefault_pass = 'a b'\n",
    b"\xef\xbb\xbfauth_mechanisms.1 = PLAIN\nvm_memory_high_watermark.relative = 0.4\nloopback_users.guest = false\n",
    b"stream.compress_after = 1.5\nmax_message_size = 100\nlog.console.level = debug\nscrub.rate = 1MiB\n",
)
def config(data):
    if b"include" not in data and b"definitions" not in data:  # Those would read whatever file the input names.
        path = Path(scratch_folder().name, "tailrace.conf")
        path.write_bytes(data)
        load_config(path, Overrides(None, dict.fromkeys(("stream", "amqp", "http")), 0))


@parser(
    DefinitionsError,
    b'{"rabbit_version": "3.5.0", "users": [{"name": "u", "password_hash": ""}], "vhosts": [{"name": "/"}]}',
    b'{"queues": [{"name": "q", "vhost": "/", "durable": true, "arguments": {"x-max-length": 1}}], "bindings": []}',
    b'{"policies": [{"name": "p", "vhost": "/", "pattern": "^a", "definition": {"max-age": "1D"}, "priority": 1}]}',
)
def definitions(data):
    Document().add(data)
    Document("/").add(data)


def text(data):
    return data.decode(errors="surrogateescape")


@parser(UriError, b"rabbitmq-stream+tls://user:p%40ss@[::1]:5551/v%2Fh?heartbeat=5", b"localhost:5552")
def uri(data):
    str(parse_uri(text(data)))


@parser((PreconditionFailedError, UriError), b"amqp://user:secret@localhost:5672/%2F?heartbeat=5", b"amqp://")
def link_address(data):
    parse_address(text(data), "/")


@parser(PreconditionFailedError, b"first", b"12", b"90s", b"2027-01-05T10:00:00+01:00", b"2027-01-05")
def position(data):
    parse_position(text(data), 0)


@parser(PreconditionFailedError, b"7D", b"100s")
def age(data):
    parse_max_age(text(data))


@parser(PreconditionFailedError, b"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR")
def password_hash(data):
    parse_hash(text(data))


@parser(ValueError, b"{'or', [{in_group, \"cn=${username}\"}, {constant, true}]}")
def ldap_query(data):
    read_query(text(data), ("username",))
