"""`tailrace replay`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import click
import trio

from ...protocol.stream.bodies import bodies_of, first_with_line_break
from ...streams.client import Batch, ClientError, Consumer, connect
from ...streams.client.producer import TURN_NOTICE_SECONDS
from ...streams.client.tasks import background
from ...streams.position import Position
from .manners import tell
from .options import POSITION, check_filter_value, retry_option, uri_option
from .pipes import linger, watch_pipe, write_all
from .progress import show_progress

_WRITE_BYTES: Final = 2**20
_CONTROLS: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class LineBreakError(Exception):
    """A body would read as two messages."""


@click.command()
@click.argument("stream")
@click.option("--from", "start", type=POSITION, default="first", help="Where to start. By default, first.")
@click.option("--to", "end", type=POSITION, help="The last position to print.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Stop after N messages.")
@click.option("--follow", "-f", is_flag=True, help="Wait for new messages at the end.")
@click.option(
    "--group", metavar="NAME", help="Resume after this group's position, and store it. --from places a new group."
)
@click.option(
    "--filter",
    "filters",
    type=check_filter_value,
    multiple=True,
    metavar="VALUE",
    help="Only messages with this filter value. May be repeated.",
)
@click.option(
    "--format",
    "format_",
    type=click.Choice(["raw", "jsonl"]),
    help="raw (the default): one body a line. jsonl: one object a line, with everything in the message.",
)
@retry_option
@uri_option
def replay(
    stream: str,
    start: Position,
    end: Position | None,
    limit: int | None,
    follow: bool,
    group: str | None,
    filters: tuple[str, ...],
    format_: str | None,
    retry_seconds: float,
    uri: str,
) -> None:
    """Print the messages of STREAM, up to the end that it has now.

    A POSITION is first, last, next, an offset, an ISO 8601 date or time (local unless it has a zone), or an age such
    as 90s, 10m, 2h or 7d.
    """
    if end and start.kind == end.kind and start.value >= end.value + end.span_ms:
        raise click.UsageError("--to comes before --from.")

    async def run() -> None:
        async with (
            connect(uri, retry_seconds=retry_seconds) as client,
            client.consumer(stream, start, end=end, follow=follow, group=group, filter_values=filters) as consumer,
        ):
            job = _Job(consumer, group, filters, format_, consumer.streams != [stream], limit, sys.stdout.isatty())
            try:
                await job.run()
            except BrokenPipeError:
                # What was written may have been lost in the pipe, unread.
                await consumer.rewind()
                raise

    trio.run(run)


@dataclass
class _Job:
    consumer: Consumer
    group: str | None
    filters: tuple[str, ...]
    format: str | None
    is_super: bool
    limit: int | None
    on_terminal: bool
    count: int = 0

    def _measure(self) -> tuple[int, float | None]:
        total = None if self.filters else self.consumer.span
        if self.limit is not None:
            total = min(total or self.limit, self.limit)
        return self.count, self.count / total if total else None

    async def run(self) -> None:
        async with background() as nursery:
            nursery.start_soon(watch_pipe, sys.stdout.fileno())
            nursery.start_soon(self._announce_wait)
            if sys.stderr.isatty() and not self.on_terminal:
                nursery.start_soon(show_progress, "Replaying", self._measure)
            await self._copy()
            if self.group is not None and self.count:
                await linger(sys.stdout.fileno())

    async def _announce_wait(self) -> None:
        await trio.sleep(TURN_NOTICE_SECONDS)
        if self.consumer.waiting:
            tell(f"Waiting for a turn: group {self.group!r} has another reader.")
        elif self.group is not None and self.consumer.span and not self.count and not self.filters:
            tell(f"Waiting for messages: group {self.group!r} may be paused. See `tailrace groups list`.")

    async def _copy(self) -> None:
        while self.count != self.limit and (batches := await self.consumer.receive()):
            output: list[bytes] = []
            covered: list[Batch] = []
            size = 0
            try:
                for text, part in self._render(batches):
                    output.append(text)
                    covered.append(part)
                    size += len(text)
                    if size > _WRITE_BYTES:  # Sub-batches can unpack to far more than arrived.
                        await self._write(output, covered)
                        size = 0
            except LineBreakError, ClientError:
                await self._write(output, covered)
                raise
            await self._write(output, covered)
            if self.consumer.exhausted:
                return  # Asking for more would pass the group on, while a closed pipe may yet put it back.

    async def _write(self, output: list[bytes], covered: list[Batch]) -> None:
        await write_all(sys.stdout.fileno(), b"".join(output))
        if self.group is not None:
            for part in covered:
                self.consumer.mark(part)
        output.clear()
        covered.clear()

    def _render(self, batches: list[Batch]) -> Iterator[tuple[bytes, Batch]]:
        """Yield output, each piece with the messages that are dealt with once it is written."""
        must_filter = self.filters and not self.consumer.filters_exactly
        for batch in batches:
            for part in batch.matching(self.filters) if must_filter else batch.unpacked():
                if self.limit is not None:
                    part = part.between(part.first_offset, part.first_offset + self.limit - self.count)
                if part.count:
                    yield from self._lines(part)
                    self.count += part.count
                if self.count == self.limit:
                    return
            if must_filter:
                yield b"", batch

    def _lines(self, part: Batch) -> Iterator[tuple[bytes, Batch]]:
        if self.format == "jsonl":
            from .jsonl import write_lines

            yield write_lines(part, self.is_super), part
            return
        bodies = bodies_of(part.entries)
        text = b"\n".join([*bodies, b""])
        if self.format is None and self.on_terminal:
            text = _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text.decode(errors="backslashreplace")).encode()
        elif self.format is None and (index := first_with_line_break(bodies)) >= 0:
            offset = part.first_offset + index
            if index:
                yield from self._lines(part.between(0, offset))
            raise LineBreakError(
                f"The message at offset {offset} of stream {part.stream!r} holds a line break, so it would read as "
                "several: use --format jsonl to keep messages apart, or --format raw to write it as it is."
            )
        yield text, part
