"""`tailrace publish`."""

import os
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, Final

import click
import trio

from ...streams.client import Client, SuperProducer, connect
from ...streams.client.tasks import background
from .manners import tell
from .options import check_filter_value, retry_option, uri_option
from .parcels import Packer
from .pipes import InputError, LineReader
from .progress import show_progress
from .selectors import Selector, choose_selector
from .sending import ResumingSender, Sender

_SPOOL_MEMORY_BYTES: Final = 16 * 2**20
_JSON_GROWTH_MAX: Final = 8  # An escape such as \u0000 takes six bytes for one.


@click.command()
@click.argument("stream")
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["raw", "jsonl"]),
    default="raw",
    help="raw (the default): each line is a body. jsonl: what replay writes.",
)
@click.option("--name", metavar="PRODUCER", help="Remember what was sent, so that a later run sends only the rest.")
@click.option(
    "--filter", "filter_", type=check_filter_value, metavar="VALUE", help="The filter value of every message."
)
@click.option("--filter-from", metavar="SOURCE", help="Where each message has its filter value.")
@click.option("--key", metavar="KEY", help="For a super stream: the key of every message.")
@click.option("--key-from", metavar="SOURCE", help="For a super stream: where each message has its key.")
@retry_option
@uri_option
def publish(
    stream: str,
    file: BinaryIO,
    format_: str,
    name: str | None,
    filter_: str | None,
    filter_from: str | None,
    key: str | None,
    key_from: str | None,
    retry_seconds: float,
    uri: str,
) -> None:
    """Publish each line of FILE, or of standard input, to STREAM.

    A missing stream is created. The status is 0 only once every message is confirmed.

    \b
    A SOURCE is one of:
      field:NAME      a field of a JSON body, such as user.id
      regex:PATTERN   the first group of a match in the body
      header:NAME     with --format jsonl
      property:NAME   with --format jsonl
    """
    is_jsonl = format_ == "jsonl"
    filter_of = choose_selector("filter", filter_, filter_from, is_jsonl)
    job = _Job(stream, file.fileno(), is_jsonl, name, filter_of, choose_selector("key", key, key_from, is_jsonl))
    try:
        trio.run(job.run, uri, retry_seconds)
    except BaseException as error:
        if job.sender:
            outcome = f"{_messages(job.sender.confirmed)} confirmed before that."
            if isinstance(error, Exception):
                error.add_note(outcome)
            else:
                tell(f"Interrupted. {outcome}")
        raise
    assert job.sender is not None
    earlier = f"; {_messages(job.sender.skipped)} there already" if job.sender.skipped else ""
    tell(f"{_messages(job.sender.confirmed)} published to {stream!r}{earlier}.")


def _messages(count: int) -> str:
    return "1 message was" if count == 1 else f"{count} messages were"


@dataclass
class _Job:
    stream: str
    descriptor: int
    is_jsonl: bool
    name: str | None
    filter_of: Selector | None
    key_of: Selector | None
    sender: Sender | None = None

    async def run(self, uri: str, retry_seconds: float) -> None:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(connect(uri, retry_seconds=retry_seconds))
            spread: SuperProducer | None = None
            if await self._prepare_stream(client):
                opening = client.super_producer(self.stream, name=self.name, exclusive=True)
                spread = await stack.enter_async_context(opening)
                producers = spread.partitions
            else:
                producers = [
                    await stack.enter_async_context(client.producer(self.stream, name=self.name, exclusive=True))
                ]
            if self.name is None:
                sender = Sender(producers)
            else:
                sender = ResumingSender(producers, stack.enter_context(SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)))  # noqa: SIM115
            self.sender = sender
            room = min(producer.message_bytes_max for producer in producers)
            packer = Packer(
                self.is_jsonl, self.filter_of, self.key_of, spread.partition_index if spread else None, room
            )
            reader = LineReader(self.descriptor, room * _JSON_GROWTH_MAX if self.is_jsonl else room)
            async with background() as nursery:
                if sys.stderr.isatty() and not os.isatty(self.descriptor):
                    size = os.fstat(self.descriptor).st_size
                    nursery.start_soon(
                        show_progress,
                        "Publishing",
                        lambda: (sender.confirmed, reader.bytes_read / size if size else None),
                    )
                problem = await _copy(reader, packer, sender)
                for producer in producers:
                    await producer.flush()
        if problem:
            raise problem

    async def _prepare_stream(self, client: Client) -> bool:
        """Create the stream if need be, and return whether it is a super stream."""
        is_super = bool(await client.partitions(self.stream))
        if is_super and not self.key_of:
            raise click.UsageError(
                f"{self.stream!r} is a super stream: give each message's key with --key-from or --key."
            )
        if self.key_of and not is_super:
            raise click.UsageError(
                f"A key chooses a partition, but {self.stream!r} is not a super stream: "
                "make one with `tailrace streams create NAME --partitions N`."
            )
        if not is_super and not await client.stream_exists(self.stream):
            await client.create_stream(self.stream)
        return is_super


async def _copy(reader: LineReader, packer: Packer, sender: Sender) -> InputError | None:
    """Send every line up to the first bad one, and return what is wrong with that."""
    async with background() as nursery:
        for producer in sender.producers:
            nursery.start_soon(producer.wait_failed)  # While the input is idle, nothing else would notice.
        try:
            while lines := await reader.read():
                parcels, problem = packer.pack(lines, reader.lines_read - len(lines) + 1)
                for parcel in parcels:
                    await sender.send(parcel)
                if problem:
                    return problem
            sender.check_complete()
        except InputError as error:
            return error
    return None
