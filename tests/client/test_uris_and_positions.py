import time

import pytest

from tailrace import PositionError, Uri, UriError, parse_uri
from tailrace.streams.position import Position, parse_position


@pytest.mark.parametrize(
    ("text", "uri"),
    [
        ("example:1", Uri("example", 1)),
        ("[::1]", Uri("::1")),
        ("rabbitmq-stream://a%40b:p%2F@h/v%2Fw", Uri("h", 5552, "a@b", "p/", "v/w")),
        ("rabbitmq-stream+tls://h/?cacertfile=/ca", Uri("h", 5551, tls=True, options={"cacertfile": "/ca"})),
    ],
)
def test_uri(text, uri):
    assert parse_uri(text) == uri


@pytest.mark.parametrize(
    "text",
    [
        "u:secret/x@h",
        "u:12/secret@h",
        "u:1#secret@h",
        "u:1?secret@h",
        "u:secret",
        "amqp://u:secret@h",
        "u:secret@h?x=1",
        "u:secret@h?verify=verify_none",
        "rabbitmq-stream+tls://u:secret@h?verify=no",
        "u:secret@a..b",
    ],
)
def test_a_bad_uri_is_refused_without_its_password(text):
    with pytest.raises(UriError) as raised:
        parse_uri(text)
    assert "secret" not in str(raised.value)


def test_a_uri_does_not_show_its_password():
    uri = parse_uri("u:secret@h:1/v")
    assert str(uri) == "rabbitmq-stream://u@h:1/v"
    assert "secret" not in repr(uri)


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("last", Position("last")),
        ("20240501", Position("offset", 20240501)),
        ("90s", Position("time", 10**12 - 90_000)),
        ("7d", Position("time", 10**12 - 7 * 86_400_000)),
        ("2024-03-31T00:00:00.001Z", Position("time", 1711843200001)),
        ("2024-03-31 01:00", Position("time", 1711843200000)),
        ("2024-03-31", Position("time", 1711839600000, 23 * 3_600_000)),
    ],
)
def test_position(in_berlin, text, position):
    assert parse_position(text, now_ms=10**12) == position


@pytest.mark.parametrize("given", ["", "-1", -1, "1.5h", "01/02/2024", "2024-13-01", "9" * 30, "5M"])
def test_a_bad_position_lists_the_forms(given):
    with pytest.raises(PositionError, match="first, last, next"):
        parse_position(given)
