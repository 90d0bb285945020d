"""What a broker does on a timer: retention, compression of cold segments, and watching the disk."""

import contextlib
from typing import TYPE_CHECKING, Final

import trio

from ..segments.retention import start_for_age
from ..segments.rewrite import Rewrite, can_rewrite
from .errors import StreamDamageError
from .stream import Stream, streams_of

if TYPE_CHECKING:
    from .broker import Broker

_RETENTION_SECONDS: Final = 1.0
_COMPRESSION_SECONDS_MAX: Final = 30.0
_STREAMS_PER_TURN: Final = 500
_COMPRESS_BYTES_MIN: Final = 32 * 1024
_ROLL_BYTES_MIN: Final = 2**20


async def keep_up(broker: Broker) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(broker.scrubber.run)
        if (cold_seconds := broker.settings.compress_after_seconds) is not None:
            nursery.start_soon(_keep_compressing, broker, cold_seconds)
        while True:
            await trio.sleep(_RETENTION_SECONDS)
            broker.disk.measure()
            broker.memory.measure()
            for number, stream in enumerate(_streams(broker)):
                if not number % _STREAMS_PER_TURN:
                    await trio.lowlevel.checkpoint()
                stream.sequences.forget_abandoned()
                if stream.age_ms_max is not None or stream.bytes_max is not None or stream.blocked_by:
                    await apply_retention(stream)


async def apply_retention(stream: Stream) -> None:
    log, start, age = stream.log, stream.first_offset, stream.age_ms_max
    if age is not None:
        cutoff = stream.commits.clock() - age
        start = start_for_age(log, cutoff)
        # A segment that was written before the limit was set can span far more time than the limit allows for.
        for segment in log.segments[log.segment_number(start) :][:1]:
            if segment.first_timestamp < cutoff - log.segment_span_ms:
                with contextlib.suppress(StreamDamageError):
                    start = await stream.offset_at(cutoff)
    if not stream.is_deleted and age == stream.age_ms_max:
        stream.retain_from(start)


async def _keep_compressing(broker: Broker, cold_seconds: float) -> None:
    while True:
        await trio.sleep(min(max(cold_seconds, 0.5), _COMPRESSION_SECONDS_MAX))
        for number, stream in enumerate(_streams(broker)):
            if not number % _STREAMS_PER_TURN:
                await trio.lowlevel.checkpoint()
            if stream.log.size >= _COMPRESS_BYTES_MIN:
                await compress_cold(stream, broker.commits.clock() - int(cold_seconds * 1000))


async def compress_cold(stream: Stream, cutoff: int) -> None:
    """Compress the segments that have had no message since `cutoff`, or make them ready for the next time."""
    commits, log = stream.commits, stream.log
    for segment in list(log.segments):
        if segment.last_timestamp > cutoff:
            break
        if segment.packed is not None or segment.size < _COMPRESS_BYTES_MIN or segment.removed:
            continue
        if can_rewrite(segment):
            await commits.rewrite(log, segment, Rewrite.pack)
        elif segment.sealed or segment.size >= _ROLL_BYTES_MIN:
            if not segment.sealed:
                commits.roll(log)
            commits.checkpoint_soon()


def _streams(broker: Broker) -> list[Stream]:
    return [stream for vhost in broker.vhosts.values() for stream in streams_of(vhost)]
