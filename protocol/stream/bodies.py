"""Goes between bodies and stream messages, many at a time."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from ..amqp10.codec import BINARY8, STRING8, WIDE, content_start, value_end
from ..amqp10.message import Message, encode_message
from ..amqp10.sections import DATA, Sections, write_data
from ..errors import PeerError
from .entries import entry_end, entry_messages, join, unpack

# Where a message repeats its filter value, which the Stream protocol does not deliver.
FILTER_VALUE_KEY: Final = "x-stream-filter-value"


def wrap_bodies(bodies: list[bytes]) -> list[bytes]:
    """Return a message of one data section for each body."""
    out = BytesWriter()
    messages: list[bytes] = []
    for body in bodies:
        out.truncate(0)
        write_data(out, body)
        messages.append(out.getvalue())
    return messages


def unpack_or_mark(data: bytes, start: i64, end: i64) -> bytes:
    """Return the run inside the sub-batch `data[start:end]`.

    Sub-batches are stored unchecked. A bad one must neither vanish nor stop every reader, so it becomes one marked
    message for each of its offsets, and the first holds its bytes.
    """
    try:
        return unpack(data, start, end)
    except PeerError as error:
        mark: dict[object, object] = {"x-unreadable": str(error)}
        first, rest = [encode_message(Message([body], annotations=mark)) for body in (data[start:end], b"")]
        return join([first] + [rest] * (entry_messages(data, start) - 1))


def plain_body_start(data: bytes, start: i64, end: i64) -> i64:
    """Return where the body starts if `data[start:end]` is a short-form data section and no more, or else -1."""
    if (
        end - start >= 5
        and data[start] == 0
        and data[start + 1] == 0x53
        and data[start + 2] == DATA
        and data[start + 3] & ~WIDE == BINARY8
        and value_end(data, start + 3, end) == end
    ):
        return content_start(data, start + 3)
    return -1


def bodies_of(run: bytes) -> list[bytes]:
    """Return the body of each message in a run of simple entries."""
    sections = Sections()
    bodies: list[bytes] = []
    position: i64 = 0
    end: i64 = len(run)
    while position < end:
        stop = entry_end(run, position, end)
        start = plain_body_start(run, position + 4, stop)
        if start >= 0:
            bodies.append(run[start:stop])
        else:
            sections.scan(run, position + 4, stop)
            bodies.append(sections.body())
        position = stop
    return bodies


def matching_ranges(run: bytes, wanted: set[bytes]) -> list[tuple[int, bytes, int]]:
    """Return each stretch of a run whose messages state a wanted filter value: first index, entries, count."""
    key = FILTER_VALUE_KEY.encode()
    sections = Sections()
    found: list[tuple[int, bytes, int]] = []
    position: i64 = 0
    end: i64 = len(run)
    index = 0
    stretch: i64 = 0
    count = 0
    while position < end:
        stop = entry_end(run, position, end)
        sections.scan(run, position + 4, stop)
        value = sections.find(sections.annotations, key)
        if value < 0:
            value = sections.find(sections.application_properties, key)
        if (
            value >= 0
            and run[value] & ~WIDE == STRING8
            and run[content_start(run, value) : value_end(run, value, stop)] in wanted
        ):
            count += 1
        else:
            if count:
                found.append((index - count, run[stretch:position], count))
            stretch, count = stop, 0
        position = stop
        index += 1
    if count:
        found.append((index - count, run[stretch:], count))
    return found


def first_with_line_break(bodies: list[bytes]) -> int:
    """Return the index of the first body that holds a line feed, or -1."""
    for index, body in enumerate(bodies):
        if 0x0A in body:
            return index
    return -1
