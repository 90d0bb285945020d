import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.protocol.amqp091 import methods, tables
from tailrace.protocol.amqp091.codec import decode_method, encode_method
from tailrace.protocol.amqp091.frames import frame_end
from tailrace.protocol.amqp091.properties import Properties, decode_properties, encode_properties
from tailrace.protocol.amqp091.scan import PropertyScan
from tailrace.protocol.errors import PeerError

HEADERS = {"n": tables.Int16(-2), "list": [1.5, None, {"CC": b"x"}], "text": "é"}
ENCODED = encode_properties(Properties(headers=HEADERS, priority=3, expiration="5", timestamp=7, user_id="u"))


def test_wire_types_survive_and_compare_by_value():
    fields = b"\x01ab\xff\x01bu\x01\x00\x01cf\x3f\xc0\x00\x00\x01dS\x00\x00\x00\x01\xff\x01eL" + bytes(8)
    encoded = tables.encode_long_string(fields)
    table = tables.decode_table(encoded)
    assert table == {"a": -1, "b": 256, "c": 1.5, "d": b"\xff", "e": 0}
    assert tables.encode_table(table) == encoded


def test_method_layout():
    method = methods.QueueDeclare(queue="q", durable=True, no_wait=True)
    frame = b"\x01\x00\x02\x00\x00\x00\x0d" + b"\x00\x32\x00\x0a\x00\x00\x01q\x12\x00\x00\x00\x00" + b"\xce"
    assert encode_method(2, method) == frame
    assert decode_method(frame[7:-1]) == method
    assert [frame_end(frame[:size], 0, 100) for size in range(len(frame) + 1)] == [-1] * len(frame) + [len(frame)]


def test_every_method_round_trips_and_is_refused_when_cut():
    for kind in methods.Method.__subclasses__():
        payload = encode_method(1, kind())[7:-1]
        assert decode_method(payload) == kind()
        for size in range(len(payload)):
            with pytest.raises(PeerError):
                decode_method(payload[:size])


def test_scan_finds_what_the_broker_acts_on():
    scan = PropertyScan()
    scan.scan(ENCODED)
    assert (scan.priority, scan.expiration, scan.user_id, scan.reply_to) == (3, b"5", b"u", None)
    assert not scan.has_copies


@given(st.integers(0, len(ENCODED) - 1), st.binary(max_size=3), st.integers(0, 3))
def test_scan_passes_exactly_what_decodes(position, inserted, removed):
    changed = ENCODED[:position] + inserted + ENCODED[position + removed :]
    passed = []
    for read in (PropertyScan().scan, decode_properties):
        with contextlib.suppress(PeerError):
            read(changed)
            passed.append(read)
    assert len(passed) != 1
