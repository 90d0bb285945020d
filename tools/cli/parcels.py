"""Turns `publish`'s lines into messages, sorted by partition."""

from collections.abc import Callable
from functools import lru_cache

from ...protocol.amqp10.message import Message
from ...protocol.amqp10.sections import wrap_body
from ...protocol.stream.bodies import FILTER_VALUE_KEY, wrap_bodies
from ...streams.client.producer import encode
from .options import check_filter_value
from .pipes import InputError
from .selectors import Selector
from .sending import Parcel


@lru_cache(maxsize=4096)
def _filter_section(value: str) -> bytes:
    return encode(b"", value).removesuffix(wrap_body(b""))


class Packer:
    def __init__(
        self,
        is_jsonl: bool,
        filter_of: Selector | None,
        key_of: Selector | None,
        partition_of: Callable[[str], int] | None,
        message_bytes_max: int,
    ) -> None:
        self._read: Callable[[bytes], tuple[bytes, bytes, Message | None]] = lambda line: (wrap_body(line), line, None)
        if is_jsonl:
            from .jsonl import read_line

            self._read = read_line
        self._is_jsonl = is_jsonl
        self._filter_of = filter_of
        self._key_of = key_of
        self._partition_of = partition_of
        self._message_bytes_max = message_bytes_max

    def pack(self, lines: list[bytes], first_number: int) -> tuple[list[Parcel], InputError | None]:
        """Return the messages of the lines up to the first bad one, and what is wrong with that."""
        if not (self._is_jsonl or self._filter_of or self._key_of):
            messages = wrap_bodies(lines)
            if max(map(len, messages)) <= self._message_bytes_max:
                return [Parcel(0, messages, None)], None
        found: dict[int, tuple[list[bytes], list[str | None]]] = {}
        problem = None
        for number, line in enumerate(lines, first_number):
            if self._is_jsonl and not line.strip():
                continue
            try:
                partition, data, value = self._pack_line(line)
            except ValueError as error:
                problem = InputError(f"Cannot publish line {number}: {str(error).rstrip('.')}.")
                break
            messages, values = found.get(partition) or found.setdefault(partition, ([], []))
            messages.append(data)
            values.append(value)
        return [Parcel(partition, *lists) for partition, lists in found.items()], problem

    def _pack_line(self, line: bytes) -> tuple[int, bytes, str | None]:
        data, body, parts = self._read(line)
        value = self._filter_of(body, parts) if self._filter_of else None
        if value and parts:
            data = encode(parts, value)
        elif value:
            if data is body:
                raise ValueError("a message whose body_type is raw has no place for a filter value")
            data = _filter_section(value) + data
        elif parts and isinstance(stated := parts.annotations.get(FILTER_VALUE_KEY), str):
            value = stated
        if len(data) + (len(check_filter_value(value).encode()) if value else 0) > self._message_bytes_max:
            raise ValueError(f"its message is larger than the {self._message_bytes_max:,} bytes that the broker takes")
        if not (self._key_of and self._partition_of):
            return 0, data, value
        if (key := self._key_of(body, parts)) is None:
            raise ValueError("--key-from finds no key in it")
        return self._partition_of(key), data, value
