"""Where a log's size and age limits put its start."""

from typing import Final

from .log import SEGMENT_BYTES_DEFAULT, Log

_SLACK_MS_MIN: Final = 30_000
_SEGMENT_BYTES_MIN: Final = 64 * 1024


def start_for_size(log: Log, bytes_max: int) -> int:
    """The first offset after dropping whole segments until the rest fit. The newest segment always stays."""
    size, offset = log.size, log.first_offset
    for segment in log.segments[:-1]:
        if size <= bytes_max:
            break
        size -= segment.size
        offset = segment.next_offset
    return offset


def start_for_age(log: Log, cutoff: int) -> int:
    """The first offset after dropping the segments whose newest record is older than `cutoff`."""
    offset = log.first_offset
    for segment in log.segments:
        if segment.last_timestamp >= cutoff:
            break
        offset = segment.next_offset
    return offset


def segment_span_for(age_ms_max: int) -> int:
    """How much time a segment may span, which is how long a message may outlive an age limit."""
    return max(_SLACK_MS_MIN, age_ms_max // 20)


def segment_bytes_for(bytes_max: int | None) -> int:
    """A segment size that keeps a log within an eighth of its size limit."""
    if bytes_max is None:
        return SEGMENT_BYTES_DEFAULT
    return min(SEGMENT_BYTES_DEFAULT, max(_SEGMENT_BYTES_MIN, bytes_max // 8))
