from contextlib import suppress
from uuid import UUID

import pytest
import rstream
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.protocol.amqp10 import sections
from tailrace.protocol.amqp10 import types as t
from tailrace.protocol.amqp10.codec import decode, encode, value_end
from tailrace.protocol.amqp10.message import Message, decode_message, encode_message
from tailrace.protocol.errors import PeerError

WIRE = [
    (None, "40"),
    (True, "41"),
    (False, "42"),
    (t.Uint(0), "43"),
    (t.Ulong(0), "44"),
    ([], "45"),
    (t.Ubyte(255), "50ff"),
    (t.Byte(-1), "51ff"),
    (t.Uint(255), "52ff"),
    (t.Ulong(255), "53ff"),
    (t.Int(-128), "5480"),
    (127, "557f"),
    (t.Ushort(1), "600001"),
    (t.Short(-2), "61fffe"),
    (t.Uint(256), "7000000100"),
    (t.Int(128), "7100000080"),
    (t.Float(1.5), "723fc00000"),
    (t.Char(0x1F600), "730001f600"),
    (t.Decimal32(b"abcd"), "7461626364"),
    (t.Ulong(2**64 - 1), "80" + "ff" * 8),
    (-(2**63), "8180" + "00" * 7),
    (1.5, "823ff8" + "00" * 6),
    (t.Timestamp(1311704463521), "830000013167adb8a1"),
    (t.Decimal64(bytes(8)), "84" + "00" * 8),
    (t.Decimal128(bytes(16)), "94" + "00" * 16),
    (UUID(int=1), "98" + "00" * 15 + "01"),
    (b"\xff", "a001ff"),
    ("é", "a102c3a9"),
    (t.Symbol("a"), "a30161"),
    (bytes(256), "b000000100" + "00" * 256),
    ([None] * 255, "d000000103000000ff" + "40" * 255),
    ({t.Symbol("a"): 1}, "c10602a301615501"),
    (t.Array(t.Int, [t.Int(1)]), "e006017100000001"),
    (t.Array(t.Symbol, [t.Symbol("a")]), "e00701b30000000161"),
    (t.Array(list, [[True]], (t.Ulong(9),)), "e00e01005309d0000000050000000141"),
    (t.Described(t.Ulong(1), "x"), "005301a10178"),
]


@pytest.mark.parametrize(("value", "wire"), WIRE, ids=[wire[:12] for _, wire in WIRE])
def test_each_type_has_the_bytes_of_the_specification(value, wire):
    data = bytes.fromhex(wire)
    assert encode(value) == data
    assert decode(data) == value
    assert encode(decode(data)) == data
    assert value_end(data + b"more", 0, len(data) + 4) == len(data)
    for size in range(len(data)):
        assert value_end(data, 0, size) == -1
        with pytest.raises(PeerError):
            decode(data[:size])


@pytest.mark.parametrize(
    "wire",
    [
        "00" * 100_000,
        "f000000005ffffffff40",
        "d000000004ffffffff",
        "a101ff",
        "c1020140",
        "c1050440404040",
        "c103024540",
        "c003014040",
        "c000",
        "46",
        "4040",
    ],
    ids=lambda wire: wire[:20],
)
def test_malformed_values_are_refused(wire):
    with pytest.raises(PeerError):
        decode(bytes.fromhex(wire))


@pytest.mark.parametrize("value", [2**63, t.Ubyte(256), t.Uint(-1), t.Float(1e300), t.Decimal32(b"a"), {1}, "\ud800"])
def test_a_value_that_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match=r"AMQP 1\.0|surrogates"):
        encode(value)


FULL = Message(
    body=[b"one", b"two"],
    header={"durable": True, "ttl": 5},
    delivery_annotations={"x-hop": 1},
    annotations={"x-all": [value for value, _ in WIRE], "x-key": "k"},
    properties={"message_id": "id", "content_type": "text/plain", "creation_time": 7},
    application_properties={"n": t.Short(3)},
    footer={"x-sum": b"s"},
)


def test_a_message_survives_a_round_trip_and_parts_are_found_alone():
    data = encode_message(FULL)
    decoded = decode_message(data)
    assert decoded == FULL
    assert type(decoded.properties["content_type"]) is t.Symbol
    found = sections.Sections()
    assert found.scan(b"ab" + data + b"cd", 2, 2 + len(data))
    assert (found.body(), found.annotation(b"x-key")) == (b"onetwo", "k")
    assert found.value_at(found.find(found.application_properties, b"n")) == 3
    assert found.annotation(b"n") is None


@pytest.mark.parametrize(
    ("entry", "body"),
    [
        (sections.wrap_body(b""), b""),
        (sections.wrap_body(b"x" * 300), b"x" * 300),
        (b"\x00\xa3\x10amqp:data:binary\xa0\x01x", b"x"),
        (b"\x00\x80" + bytes(7) + b"\x75\xa0\x01x", b"x"),
        (b"\x00\x53\x77\xa1\x02hi", b"hi"),
        (b"\x00\x53\x77\x55\x01", b"\x00\x53\x77\x55\x01"),
        (b"", b""),
        (b"plain text", b"plain text"),
        (b"\x00\x53\x75\xa0\x01xy", b"\x00\x53\x75\xa0\x01xy"),
    ],
    ids=range(9),
)
def test_the_body_of_an_entry(entry, body):
    assert sections.body_of(entry) == body


def test_another_codec_agrees():
    theirs = rstream.AMQPMessage(
        body=b"hello", properties=rstream.Properties(message_id="m"), application_properties={"a": "b"}
    )
    ours = decode_message(bytes(theirs))
    assert (ours.body, ours.properties["message_id"], ours.application_properties) == ([b"hello"], "m", {"a": "b"})
    back = rstream.amqp_decoder(encode_message(ours))
    assert (back.body, back.application_properties) == (b"hello", {b"a": b"b"})


@settings(max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, len(encode_message(FULL)) - 1), st.integers(0, 255)), max_size=4))
def test_damaged_messages_raise_only_peer_error(changes):
    damaged = bytearray(encode_message(FULL))
    for position, byte in changes:
        damaged[position] = byte
    assert len(sections.body_of(bytes(damaged))) <= len(damaged)
    with suppress(PeerError):
        once = encode_message(decode_message(bytes(damaged)))
        assert encode_message(decode_message(once)) == once
