import json
from uuid import UUID

import pytest

from tailrace import Batch, Message
from tailrace.protocol.amqp10 import sections
from tailrace.protocol.amqp10 import types as t
from tailrace.protocol.amqp10.message import encode_message
from tailrace.protocol.stream import entries
from tailrace.tools.cli.jsonl import read_line, write_lines

VALUES = [
    *(None, True, -(2**63), 1.0, float("inf"), "é", b"\xff", UUID(int=5), [1, [t.Byte(-1)]], {}, {"$int": 1}, {1: 2}),
    *(t.Ubyte(1), t.Ushort(1), t.Uint(1), t.Ulong(2**64 - 1), t.Short(1), t.Int(1), t.Timestamp(1), t.Char(65)),
    *(t.Float(0.5), t.Symbol("s"), t.Decimal32(b"1234"), {t.Symbol("k"): 1}, t.Described(t.Symbol("d"), [1])),
    t.Array(t.Int, [t.Int(1)], (t.Ulong(3),)),
]


def line_of(data):
    return write_lines(Batch("s", 7, 1, 1500, entries.join([data])), name_partition=False)


@pytest.mark.parametrize(
    "message",
    [
        Message([b"\xff\n"]),
        Message([b""], application_properties={str(index): value for index, value in enumerate(VALUES)}),
        Message([b""], application_properties={"$int": 1}),
        Message(
            [b""], properties={"message_id": 5, "correlation_id": UUID(int=1), "user_id": b"u", "creation_time": 9}
        ),
        Message([b""], header={"durable": True, "priority": 4}, footer={"f": 1}, delivery_annotations={7: 1}),
        Message([b""], annotations={"x-other": t.Int(1), "x-stream-filter-value": "a"}),
        Message(
            [b""], annotations={"x-stream-filter-value": "a"}, application_properties={"x-stream-filter-value": "b"}
        ),
        *(Message([value], sections.VALUE) for value in ("text", b"bytes", t.Symbol("s"), {"a": 1}, None)),
        Message([[1], ["two"]], sections.SEQUENCE),
    ],
)
def test_a_message_comes_back_byte_for_byte(message):
    data = encode_message(message)
    assert read_line(line_of(data))[0] == data


def test_bytes_that_are_not_amqp_come_back():
    assert read_line(line_of(b"plain"))[0] == b"plain"


def test_common_values_are_plain_json():
    message = Message(
        [b"hi"], properties={"content_type": "text/plain"}, application_properties={"n": 1, "u": t.Uint(2)}
    )
    assert json.loads(line_of(encode_message(message))) == {
        "offset": 7,
        "timestamp": "1970-01-01T00:00:01.500Z",
        "body": "hi",
        "properties": {"content_type": "text/plain"},
        "headers": {"n": 1, "u": {"$uint": 2}},
    }


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("hello", "--format raw"),
        ('{"level": "info", "body": "x"}', "`level`.*--format raw"),
        ('{"body": {"a": 1}}', "--format raw"),
        ("{}", "either body or body_base64"),
        ('{"body": "", "body_base64": ""}', "either body or body_base64"),
        ('{"body_base64": "a b"}', "not valid base64"),
        ('{"body": "", "properties": {"colour": 1}}', "no property 'colour'"),
        ('{"body": "", "properties": {"creation_time": "today"}}', "must be of type timestamp"),
        ('{"body": "", "headers": {"a": {"$ubyte": 300}}}', "300"),
        ('{"body": "", "headers": {"a": {"$uuid": 1}}}', r"\$uuid value is malformed"),
        ('{"body": "", "headers": {"a": {"$array": ["int", ["x"]]}}}', "."),
        ('{"body": "", "headers": {"a": ' + "[" * 100 + "]" * 100 + "}}", "deep"),
    ],
)
def test_a_bad_line_says_why(line, reason):
    with pytest.raises(ValueError, match=reason):
        read_line(line.encode())
