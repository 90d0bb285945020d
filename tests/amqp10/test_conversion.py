from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.protocol.amqp091 import tables
from tailrace.protocol.amqp091.properties import Properties, decode_properties, encode_properties
from tailrace.protocol.amqp10 import sections
from tailrace.protocol.amqp10 import types as t
from tailrace.protocol.amqp10.message import Message, decode_message, encode_message
from tailrace.protocol.convert.to_amqp091 import ToAmqp091
from tailrace.protocol.convert.to_amqp10 import ToAmqp10

ADDRESS = b"\x02ex\x03key"
NULLS_BY_THE_THOUSAND = b"\xa1\x01k" + bytes.fromhex("f00000000500000fa040")
ID = UUID(int=0xABC)
DEATH = {
    "count": 2,
    "reason": "expired",
    "queue": "q",
    "exchange": "",
    "routing-keys": ["q"],
    "time": tables.Timestamp(9),
    "original-expiration": "5",
}
# Shared, as on a connection, so that anything left over from one message shows in the next.
FORTH, BACK = ToAmqp10(), ToAmqp091(b"stream")


def forth(properties, body=b"body"):
    return FORTH.convert(ADDRESS, encode_properties(properties), body)


def back(entry, offset=-1):
    BACK.convert(b"<" + entry + b">", 1, 1 + len(entry), offset)
    return BACK.address, decode_properties(BACK.properties), BACK.body


def exact(properties):
    """Bytes that tell types apart, whatever the order of the headers."""
    properties.headers = dict(sorted((properties.headers or {}).items()))
    return encode_properties(properties)


def test_properties_go_where_the_table_says():
    sent = Properties(
        content_type="text/plain",
        content_encoding="gzip",
        headers={"a": tables.Int16(1), "x-b": "c", "x-stream-filter-value": "eu", "t": tables.Timestamp(2)},
        delivery_mode=2,
        priority=3,
        correlation_id=ID.urn,
        reply_to="a/b c",
        expiration="60",
        message_id="m",
        timestamp=7,
        type="order",
        user_id="guest",
        app_id="shop",
    )
    assert decode_message(forth(sent)) == Message(
        body=[b"body"],
        header={"durable": True, "priority": 3, "ttl": 60},
        annotations={
            "x-exchange": "ex",
            "x-routing-key": "key",
            "x-b": "c",
            "x-stream-filter-value": "eu",
            "x-basic-type": "order",
        },
        properties={
            "message_id": "m",
            "user_id": b"guest",
            "reply_to": "/queues/a%2Fb%20c",
            "correlation_id": ID,
            "content_type": "text/plain",
            "content_encoding": "gzip",
            "creation_time": 7000,
            "group_id": "shop",
        },
        application_properties={"a": 1, "t": 2000},
    )
    assert FORTH.filter_value == b"eu"


def test_nested_headers_and_deaths_reach_amqp10_readers_as_annotations():
    message = decode_message(forth(Properties(headers={"x-n": {"a": [1]}, "CC": ["k"], "n": [1], "x-death": [DEATH]})))
    assert (message.annotations["x-n"], message.annotations["x-cc"]) == ({"a": [1]}, ["k"])
    assert message.application_properties == {}
    assert message.annotations["x-opt-deaths"].items[0]["first-time"] == 9000
    del message.annotations["x-basic-kept"]
    assert back(encode_message(message))[1].headers == {"x-n": {"a": [1]}, "CC": ["k"], "x-death": [DEATH]}


short = st.one_of(
    st.text(max_size=8),
    st.binary(max_size=4).map(lambda raw: raw.decode("utf-8", "surrogateescape")),
    st.sampled_from(
        [ID.urn, ID.urn.replace("abc", "ABC"), "amqp-1.0", "007", "60", "4294967296", "/queues/%", "x" * 255]
    ),
)
keys = short | st.sampled_from(
    ["CC", "x-cc", "x-a", "x-death", "x-opt-deaths", "x-exchange", "x-basic-kept", "x-stream-offset", "x-message-id"]
)
small = st.integers(0, 127)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    short,
    st.binary(max_size=4),
    st.floats(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1).map(tables.Timestamp),
    st.sampled_from([tables.Float32(1.5), tables.Decimal(1, 15), "y" * 5000, [DEATH]]),
    *(small.map(kind) for kind in tables.TaggedInt.__subclasses__()),
)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2))
NUMBERS = {"delivery_mode": st.integers(0, 3), "priority": small, "timestamp": st.integers(0, 2**64 - 1)}
any_properties = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(Properties.__struct_fields__, short)
    | NUMBERS
    | {"headers": st.dictionaries(keys, values, max_size=5)},
).map(lambda fields: Properties(**fields))


@settings(max_examples=300, deadline=None)
@given(any_properties, st.sampled_from([b"", b"body", b"\x00\x53\x77\x41", sections.wrap_body(b"x")]))
def test_nothing_is_lost_on_a_round_trip(sent, body):
    entry = forth(sent, body)
    decode_message(entry)
    address, received, received_body = back(entry)
    assert (address, exact(received), received_body) == (ADDRESS, exact(sent), body)
    assert back(entry, 5)[1].headers["x-stream-offset"] == 5


def test_the_last_value_of_a_repeated_header_wins():
    entry = FORTH.convert(ADDRESS, b"\x20\x00" + tables.encode_long_string(b"\x01at\x00\x01at\x01"), b"")
    decode_message(entry)
    assert back(entry)[1].headers == {"a": True}


FOREIGN = Message(
    body=[b"a", b"b"],
    header={"durable": False, "ttl": 0},
    annotations={"x-list": t.Array(t.Int, [t.Int(1)]), "plain": 1, "x-death": 1, "x-map": {1: t.Symbol("s")}},
    properties={"message_id": 7, "correlation_id": b"\xff", "reply_to": "elsewhere", "subject": "s", "user_id": b"\0"},
    application_properties={"u": t.Ulong(1), "big": t.Ulong(2**63), "id": ID, "bin": b"b", "k" * 256: 1, "no": None},
)


def test_a_message_from_an_amqp10_publisher():
    headers = {
        "x-list": [tables.Int32(1)],
        "x-map": {"1": "s"},
        "u": 1,
        "big": str(2**63),
        "id": ID.urn,
        "bin": "b",
        "no": None,
        "x-correlation-id": tables.LongString(b"\xff"),
    }
    expected = Properties(headers=headers, delivery_mode=1, expiration="0", message_id="7", reply_to="elsewhere")
    address, received, body = back(encode_message(FOREIGN))
    assert (address, exact(received), body) == (b"\x00\x06stream", exact(expected), b"ab")


def test_a_value_body_stays_encoded_and_is_taken_as_such_again():
    _, properties, body = back(encode_message(Message(body=["text"], body_kind=sections.VALUE, footer={"x-f": 1})))
    assert properties.type == "amqp-1.0"
    again = decode_message(forth(properties, body))
    assert (again.body, again.footer) == (["text"], {"x-f": 1})


@pytest.mark.parametrize(
    "entry",
    [
        b"",
        b"raw bytes",
        b"\x00\x53\x74\xc1\x03\x02\xa1\x09",
        encode_message(Message(annotations={"x-basic-kept": b"\x20\x00junk"})),
        encode_message(Message(application_properties={"huge": bytes(2**20)})),
        b"\x00\x53\x74\xd1" + tables.encode_long_string(b"\0\0\0\xc8" + NULLS_BY_THE_THOUSAND * 100),
    ],
    ids=["empty", "raw", "malformed", "forged", "huge", "swelling"],
)
def test_what_is_not_a_message_is_delivered_as_a_body(entry):
    assert back(entry, 3) == (b"\x00\x06stream", Properties(headers={"x-stream-offset": 3}), entry)


@settings(max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), max_size=3))
def test_any_entry_gives_well_formed_properties(changes):
    damaged = bytearray(encode_message(FOREIGN))
    for position, byte in changes:
        damaged[position] = byte
    assert back(bytes(damaged), 1)[1].headers["x-stream-offset"] == 1
