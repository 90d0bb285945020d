import contextlib
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.stream_client import CODECS, numbered, sub_batch
from tailrace import Batch, DamagedError
from tailrace.protocol.errors import PeerError
from tailrace.protocol.limits import UNPACKED_BYTES_MAX
from tailrace.protocol.stream import codec, entries, transfer
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.bodies import wrap_bodies

FIRST = c.OffsetSpec(c.OffsetType.FIRST)


@pytest.mark.parametrize(
    ("command", "wire"),
    [
        (c.Delete(7, "é"), "000e 0001 00000007 0002c3a9"),
        (c.Subscribe(1, 2, "s", FIRST, 3), "0007 0001 00000001 02 000173 0001 0003 00000000"),
        (c.StoreOffset("g", "s", 2**64 - 1), "000a 0001 000167 000173 ffffffffffffffff"),
        (c.Tune(1, 2), "0014 0001 00000001 00000002"),
        (codec.respond(c.Close(5, 1, "")), "8016 0001 00000005 0001"),
    ],
)
def test_frames_from_a_client(command, wire):
    frame = bytes.fromhex(wire)
    assert codec.encode(command) == len(frame).to_bytes(4) + frame
    assert codec.decode_from_client(frame) == command


@pytest.mark.parametrize(
    ("wire", "command"),
    [
        ("8014 0001 00000001 00000002", c.Tune(1, 2)),
        ("0007 0001 00000001 02 000173 0001 0003", c.Subscribe(1, 2, "s", FIRST, 3)),
        ("801a 0001 00000001 0001 0001 0000000000000000", c.ConsumerUpdateResponse(1, 1, FIRST)),
        ("0013 0001 00000001 000158 ffffffff", c.SaslAuthenticate(1, "X", b"")),
    ],
)
def test_what_some_clients_send_instead(wire, command):
    assert codec.decode_from_client(bytes.fromhex(wire)) == command


def test_a_refusal_keeps_the_full_shape():
    refusal = codec.respond(c.QueryOffset(9, "g", "s"), c.Code.NO_OFFSET)
    assert codec.encode(refusal)[4:] == bytes.fromhex("800b 0001 00000009 0013 0000000000000000")


def test_a_name_counted_in_characters_is_not_shortened():
    with pytest.raises(PeerError, match="left over"):
        codec.decode_from_client(bytes.fromhex("000e 0001 00000007 0003") + "éab".encode())


@given(st.sampled_from([*codec.FROM_CLIENT, *codec.FROM_SERVER]), st.lists(st.sampled_from([0, 0, 0, 1, 4, 255])))
def test_any_frame_decodes_to_what_encodes_again_or_is_a_peer_error(key, body):
    for decode in (codec.decode_from_client, codec.decode_from_server):
        with contextlib.suppress(PeerError):
            command = decode(struct.pack(">HH", key, 1) + bytes(body))
            assert decode(codec.encode(command)[4:]) == command


@pytest.mark.parametrize("name", CODECS)
def test_any_range_of_mixed_entries(name):
    data = entries.join(wrap_bodies(numbered(0, 2))) + sub_batch(numbered(2, 5), name) + sub_batch([b"5"], name)
    batch = Batch("s", 10, 6, 0, data)
    for start in range(7):
        for stop in range(start, 7):
            assert list(batch.between(10 + start, 10 + stop).bodies()) == numbered(start, stop)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (sub_batch([b"x"], "zstd", size=UNPACKED_BYTES_MAX + 1), "over the limit"),
        (sub_batch([bytes(10**6)], "gzip", size=100), "cannot be unpacked"),
        (sub_batch([b"x"], "lz4", count=2), "does not hold"),
        (sub_batch([b"x"], "snappy")[:-1], "past the end"),
        (b"\xf0" + sub_batch([b"x"], "none")[1:], "unknown codec"),
        (sub_batch([b"x", b"y"], "none"), "does not hold"),
    ],
    ids=range(6),
)
def test_a_bad_sub_batch_is_named(data, reason):
    with pytest.raises(DamagedError, match=f"of stream 's'.*{reason}"):
        list(Batch("s", 0, 1, 0, data).bodies())


def test_a_delivery_is_checked():
    run = entries.join([b"x"])
    frame = struct.pack(">HHBBBHIqQQII8x", 8, 1, 0, 0x50, 0, 1, 1, 77, 1, 5, zlib.crc32(run), len(run)) + run
    assert transfer.read_delivery(frame) == (5, 1, 77, run)
    with pytest.raises(PeerError, match="offsets 5 to 5 fails its checksum"):
        transfer.read_delivery(frame[:-1] + b"y")
