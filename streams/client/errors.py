"""What the Stream client raises. Each text is a sentence for the user, and none holds a password."""

from ...protocol.stream.commands import Code
from ..position import PositionError


class ClientError(Exception):
    """The base of the client's errors."""


class UriError(ClientError):
    """The URI, or a file that it names, cannot be used."""


class ConnectionLostError(ClientError):
    """The broker cannot be reached, or went away for longer than `retry_seconds`. Trying again later may work."""


class RefusedError(ClientError):
    """The broker refused a request. `code` is the protocol's response code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class StreamNotFoundError(RefusedError):
    """The stream does not exist, or no longer does."""


class StreamChangedError(ClientError):
    """The stream was recreated or rewound, so offsets and publishing ids no longer mean what they did."""


class NotInStreamError(ClientError, PositionError):
    """The position is well formed, but this stream has no such place."""


class OffsetGapError(ClientError):
    """Messages were removed before the consumer had read them. The stream goes on at `resume_offset`."""

    def __init__(self, stream: str, missed_offset: int, resume_offset: int) -> None:
        super().__init__(
            f"Offsets {missed_offset} to {resume_offset - 1} of stream {stream!r} were removed before they were read: "
            f"start again at offset {resume_offset}."
        )
        self.resume_offset = resume_offset


class DamagedError(ClientError):
    """The broker reported damage, or sent messages that cannot be read."""


class MessageTooLargeError(ClientError):
    """A message does not fit the broker's largest frame."""


def refusal(code: int, stream: str, action: str) -> ClientError:
    """Return the error for a response `code` to the attempt to `action` (such as "read") `stream`."""
    start = f"Cannot {action} stream {stream!r}"
    match code:
        case Code.STREAM_DOES_NOT_EXIST:
            return StreamNotFoundError(f"{start}: it does not exist. Check the name and the virtual host.", code)
        case Code.STREAM_NOT_AVAILABLE:
            return ConnectionLostError(f"{start}: it is not available at the moment.")
        case Code.ACCESS_REFUSED:
            return RefusedError(f"{start}: this user lacks the permission.", code)
        case Code.PRECONDITION_FAILED:
            return RefusedError(
                f"{start}: a name or argument is invalid or conflicts with what exists, the stream is a mirror, "
                "or the broker is short of disk space. Its log says which.",
                code,
            )
    name = next((known.name.lower().replace("_", " ") for known in Code if known == code), "unknown")
    return RefusedError(f"{start}: the broker answered with code {code} ({name}).", code)


def check(code: int, stream: str, action: str) -> None:
    if code != Code.OK:
        raise refusal(code, stream, action)
